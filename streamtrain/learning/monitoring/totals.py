"""A window's predictions, summed by score, label and action into a table of bounded size.

A label that changes takes its row out of one cell and adds it to another. So figures are restated
without reading the window's other rows.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.decisions.contract import SEPARATOR
from streamtrain.records.tables import labels, weights_of, with_column

# The kinds of group. A row is in one of the first two, and in any number of the others.
SCORED, UNSCORED = "scored", "unscored"
INCUMBENT, SHADOW, BESIDE_SHADOW = "incumbent", "shadow", "beside shadow"
SEGMENT, RULE = "segment", "rule"
UNKNOWN = -1
MOST_SCORES, MOST_SEGMENT_SCORES = 2**14, 2**10
"""A group with more distinct scores has them rounded. Counts and money are always exact."""

_KEYS = {
    "group": pa.string(),
    "score": pa.float32(),
    "dropped_bits": pa.int8(),
    "label": pa.int8(),
    "age": pa.int32(),
    "action": pa.int8(),
    "pass_chance": pa.float64(),
    "lacks_served_score": pa.bool_(),
    "has_incumbent": pa.bool_(),
}
_SUMS = {
    "rows": pa.int64(),
    "weight": pa.float64(),
    "squared_weight": pa.float64(),
    "amount": pa.float64(),
}
TOTALS = pa.schema(_KEYS | _SUMS)


def totals_of(predictions: pa.Table) -> pa.Table:
    rows = predictions.filter(predictions["is_counted"])
    is_scored = ~np.isnan(np.asarray(rows["score"]))
    unscored, rows = rows.filter(~is_scored), rows.filter(is_scored)
    rival = rows.filter(~np.isnan(np.asarray(rows["incumbent_score"])))
    shadowed = rows.filter(~np.isnan(np.asarray(rows["shadow_score"])))
    in_segments, segments = _for_each(rows, "segments", SEGMENT)
    matches, rules = _for_each(rows, "rules", RULE)
    # A rule's counts are of payments as they are, and beside what the model alone would have done.
    matches = with_column(matches, "weight", np.ones(len(matches)))
    matches = with_column(matches, "action", matches["by_the_model"])
    return summed(
        [
            _cells(rows, SCORED, np.asarray(rows["score"])),
            _cells(unscored, UNSCORED, 0),
            _cells(rival, INCUMBENT, np.asarray(rival["incumbent_score"])),
            _cells(shadowed, SHADOW, np.asarray(shadowed["shadow_score"])),
            _cells(shadowed, BESIDE_SHADOW, np.asarray(shadowed["score"])),
            _cells(in_segments, segments, np.asarray(in_segments["score"])),
            _cells(matches, rules, 0),
        ]
    )


def negated(totals: pa.Table) -> pa.Table:
    for name in _SUMS:
        totals = with_column(totals, name, pc.negate(totals[name]))
    return totals


def summed(parts: Iterable[pa.Table]) -> pa.Table:
    cells = _rounded(pa.concat_tables([TOTALS.empty_table(), *parts]))
    grouped = cells.group_by(list(_KEYS), use_threads=False)
    sums = grouped.aggregate([(name, "sum") for name in _SUMS])
    columns = [*(sums[name] for name in _KEYS), *(sums[f"{name}_sum"] for name in _SUMS)]
    totals = pa.table(columns, schema=TOTALS)
    return totals.filter(pc.not_equal(totals["rows"], 0)).combine_chunks()


def group(totals: pa.Table, kind: str) -> pa.Table:
    return totals.filter(pc.equal(totals["group"], kind))


def groups(totals: pa.Table, kind: str) -> Iterator[tuple[list[str], pa.Table]]:
    """Each segment's field and value, or each rule's identity and outcome, with its cells."""
    own = totals.filter(pc.starts_with(totals["group"], kind + SEPARATOR))
    for name in sorted(own["group"].unique().to_pylist()):
        yield name.split(SEPARATOR, 2)[1:], group(own, name)


def middle_scores(cells: pa.Table) -> NDArray[np.float32]:
    """The middle of the scores that each cell may have had."""
    half = (np.uint32(1) << np.asarray(cells["dropped_bits"]).astype(np.uint32)) >> np.uint32(1)
    return np.asarray((np.asarray(cells["score"]).view(np.uint32) | half).view(np.float32))


def _for_each(rows: pa.Table, column: str, kind: str) -> tuple[pa.Table, pa.Array]:
    """Each row once for each name in its list, and those names' groups."""
    lists = rows[column].combine_chunks()
    repeated = rows.drop_columns(["segments", "rules"]).take(pc.list_parent_indices(lists))
    return repeated, pc.binary_join_element_wise(kind, lists.flatten(), SEPARATOR)


def _cells(rows: pa.Table, name: str | pa.Array, scores: object) -> pa.Table:
    count, weights = len(rows), weights_of(rows)
    columns = {
        "group": pa.repeat(name, count) if isinstance(name, str) else name,
        "score": np.zeros(count, np.float32) + np.asarray(scores, np.float32),
        "dropped_bits": np.zeros(count, np.int8),
        "label": np.nan_to_num(labels(rows), nan=UNKNOWN).astype(np.int8),
        "age": rows["age"],
        "action": rows["action"],
        "pass_chance": rows["pass_chance"],
        "lacks_served_score": rows["lacks_served_score"],
        "has_incumbent": ~np.isnan(np.asarray(rows["incumbent_score"])),
        "rows": np.ones(count, np.int64),
        "weight": weights,
        "squared_weight": weights**2,
        "amount": weights * np.asarray(rows["amount"]),
    }
    return pa.table(columns, schema=TOTALS)


def _rounded(cells: pa.Table) -> pa.Table:
    """Drops the last bits of each group's scores, until it has few enough."""
    names = cells["group"].combine_chunks().dictionary_encode()
    codes = np.asarray(names.indices)
    bits = np.array(cells["score"], np.float32).view(np.uint32)
    dropped = np.array(cells["dropped_bits"], np.int8)
    for code, name in enumerate(names.dictionary.to_pylist()):
        own = np.flatnonzero(codes == code)
        most = MOST_SEGMENT_SCORES if name.startswith(SEGMENT) else MOST_SCORES
        shift = int(dropped[own].max())
        in_order = np.sort(bits[own]) if len(own) > most else bits[:0]
        while np.count_nonzero(np.diff(in_order >> np.uint32(shift))) >= most:
            shift += 1
        bits[own] = bits[own] >> np.uint32(shift) << np.uint32(shift)
        dropped[own] = shift
    return with_column(with_column(cells, "score", bits.view(np.float32)), "dropped_bits", dropped)
