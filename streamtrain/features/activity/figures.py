"""From what a key's sums read at a moment to its columns, for one row or for many at once."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from streamtrain.features.activity.channels import FORGOTTEN_AFTER, MONTH, OWN_SUMS
from streamtrain.records.entities import MET, NEW_PARTNERS, OWN_FIGURES, Figure
from streamtrain.records.times import DAY, SECOND
from streamtrain.store.activity import ActivityLayout

Reading = Sequence[Any]
"""The seconds since a key's last event and since its first, and then its sums."""

# What is left of a sum once all its parts have been taken out again.
_RESIDUE = 1e-4
# Many ratios are 1 but for rounding, by which a tree could tell a server from its trainer.
_ROUNDING = 1e-5
_LEAST, _MOST = 1e-20, 1e30
_AGE_RATE = DAY / MONTH - DAY / FORGOTTEN_AFTER


class Operations(NamedTuple):
    where: Callable[..., Any]
    ratio: Callable[[Any, Any], Any]
    """Missing unless the divisor is positive."""
    log: Callable[[Any], Any]


def _ratios(above: Any, below: Any) -> Any:
    found = np.clip(above / np.where(below > _LEAST, below, np.nan), -_MOST, _MOST)
    return np.where(abs(found - 1) < _ROUNDING, 1, found)


def _ratio(above: float, below: float) -> float:
    found = above / below if below > _LEAST else math.nan
    if abs(found - 1) < _ROUNDING:
        return 1.0
    return math.copysign(_MOST, found) if abs(found) > _MOST else found


ARRAYS = Operations(np.where, _ratios, np.log)
FLOATS = Operations(lambda condition, this, that: this if condition else that, _ratio, math.log)


def own_figures(
    of: Operations, amount: Any, paid: Reading, ripe: Reading, counted: Reading, spent: Reading
) -> list[Any]:
    """In the order of OWN_FIGURES, and then the key's new partners."""
    where, ratio, log = of
    last, first, *counts, hourly, daily, monthly, priced = paid[: 2 + OWN_SUMS]
    _, _, *ripe_counts, ripe_amount, ripe_priced = ripe
    is_forgotten = counted[0] > FORGOTTEN_AFTER / SECOND
    *reports, lasting = [where(is_forgotten, 0.0, count) for count in counted[1:]]
    good = ripe_priced - spent[2]
    usual = ratio(ripe_amount - spent[1], where(good > _RESIDUE * ripe_priced, good, 0))
    return [
        *counts,
        hourly,
        daily,
        ratio(amount, ratio(monthly, priced)),
        ratio(amount, usual),
        last,
        where(first > MONTH / SECOND, MONTH / SECOND, first),
        *reports,
        # A report is about a payment of some days ago, so it is set against payments that old.
        *(ratio(n, where(n > of_them, n, of_them)) for n, of_them in zip(reports, ripe_counts)),  # noqa: B905
        where(is_forgotten, math.nan, counted[0]),
        # Two decays give the reports' mean age, and so how long a key has been bad.
        log(ratio(where(lasting > 0, lasting, math.nan), reports[-1])) / _AGE_RATE,
        *(where(new < _RESIDUE, 0.0, new) for new in paid[2 + OWN_SUMS :]),
    ]


@lru_cache(maxsize=16)
def figure_places(layout: ActivityLayout) -> dict[Figure, int]:
    """In a row of all the columns: each entity's in turn, and then how often each pair has met."""
    keys, found = layout.keys, list[Figure]()
    for key in keys:
        found += (Figure(key, name) for name in OWN_FIGURES)
        found += (Figure(key, NEW_PARTNERS, other) for other in keys if other != key)
    found += (Figure(key, MET, other) for at, key in enumerate(keys) for other in keys[at + 1 :])
    return {figure: at for at, figure in enumerate(found)}


def row_width(entities: int) -> int:
    return entities * len(OWN_FIGURES) + 3 * entities * (entities - 1) // 2
