"""What labelled rows add to their entities' histories. These only add up, so they can be undone."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.labels.rules import Labels
from streamtrain.records.hashing import NO_KEY
from streamtrain.records.keys import Keys

AMOUNT_UNITS = 2**10
"""Amounts are summed as whole numbers of these, so that no sum depends on the shards."""
_MOST_AMOUNT = 2.0**32
_SUMS = ("frauds", "rows", "amount", "amounts")
_LAYOUT = pa.schema({"key": pa.uint64(), "window": pa.int64()} | dict.fromkeys(_SUMS, pa.int64()))

Additions: TypeAlias = pa.Table
"""For a key and a window: frauds, labelled rows, and good rows' amounts and their number."""


def additions_of(
    keys: Keys, starts: NDArray[np.int64], known: Labels, amounts: Labels
) -> Additions:
    counts = (known == 0) & (amounts > 0)
    units = np.minimum(np.where(counts, amounts, 0), _MOST_AMOUNT).astype(float) * AMOUNT_UNITS
    sums = (known == 1, np.ones(len(keys)), units.round(), counts)
    table = pa.table([keys, starts, *(each.astype(np.int64) for each in sums)], schema=_LAYOUT)
    return table.filter((keys != NO_KEY) & ~np.isnan(known))


def total(parts: Iterable[Additions]) -> Additions:
    """One row for each key and window that has any, in their order."""
    groups = pa.concat_tables([_LAYOUT.empty_table(), *parts]).group_by(
        ["key", "window"], use_threads=False
    )
    summed = groups.aggregate([(name, "sum") for name in _SUMS])
    summed = pa.table(
        [summed[n if n in summed.column_names else f"{n}_sum"] for n in _LAYOUT.names],
        schema=_LAYOUT,
    )
    is_any = np.any([np.asarray(summed[name]) for name in _SUMS], axis=0)
    return summed.filter(is_any).sort_by([("key", "ascending"), ("window", "ascending")])


def negated(additions: Additions) -> Additions:
    return pa.table(
        [pc.negate(additions[n]) if n in _SUMS else additions[n] for n in _LAYOUT.names],
        schema=_LAYOUT,
    )
