"""One key's decayed sums: how additions change them, and the columns that follow from them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamtrain.config.settings import WindowSettings
from streamtrain.entities.additions import AMOUNT_UNITS, Additions
from streamtrain.records.keys import Keys
from streamtrain.records.times import micros
from streamtrain.records.values import FLOAT32_MAX
from streamtrain.store.memory import HISTORY, MemoryState
from streamtrain.store.sorted_files import Records

HALF_LIVES = (1, 7, 30)
"""In the memory's units."""
FORGOTTEN_AFTER = 360
"""Units unseen. By then even the longest half-life has left one part in 4,000."""
COLUMNS = 2 * len(HALF_LIVES) + 1
SUMMARY = np.dtype([("time", "<i8"), ("rates", "<f4", 3), ("frauds", "<f4", 3), ("usual", "<f4")])
"""All that a key's columns need. Of these only the frauds change as time passes."""

# Taking out what was added leaves rounding errors of up to about this share of it.
_RESIDUE = 1e-5
_DELAY_UNITS, _HORIZON_UNITS = 7, 45
_LIVES = np.array([*HALF_LIVES, *HALF_LIVES, HALF_LIVES[-1], HALF_LIVES[-1]], float)


def unit_of(window: WindowSettings) -> int:
    """A window, unless labels come so late that a few windows would forget them at once."""
    return micros(
        max(window.size, window.label_delay / _DELAY_UNITS, window.horizon / _HORIZON_UNITS)
    )


def updated(old: Records, additions: Additions, unit: int) -> Records:
    """The history of each key in a `total` of additions. `old` has those so far, in order."""
    keys, firsts, places = np.unique(
        np.asarray(additions["key"]), return_index=True, return_inverse=True
    )
    starts, at = np.asarray(additions["window"]), np.searchsorted(keys, old["key"])
    new = np.zeros(len(keys), HISTORY)
    new["key"], new["time"] = keys, np.maximum.reduceat(starts, firsts)
    new["time"][at] = np.maximum(new["time"][at], old["time"])

    frauds, rows, amount, amounts = (
        np.asarray(additions[name], float) for name in additions.column_names[2:]
    )
    added = np.column_stack([*[frauds] * 3, *[rows] * 3, amount / AMOUNT_UNITS, amounts])
    added *= _decay(new["time"][places] - starts, unit)
    sums, taken_out = (np.add.reduceat(part, firsts) for part in (added, -np.minimum(added, 0)))
    sums[at] += _sums(old) * _decay(new["time"][at] - old["time"], unit)
    _sums(new)[:] = np.where(sums > _RESIDUE * taken_out, sums, 0)
    return new


def is_remembered(
    records: Records | Mapping[str, Records], state: MemoryState, unit: int
) -> NDArray[np.bool_]:
    seen, (floor, least_key) = records["time"] // unit, state.floor
    is_above = (seen > floor) | ((seen == floor) & (records["key"] >= least_key))
    return np.asarray(is_above & (seen >= state.clock // unit - FORGOTTEN_AFTER))


def summaries(records: Records) -> Records:
    found = np.empty(len(records), SUMMARY)
    with np.errstate(invalid="ignore", divide="ignore"):
        rates, usual = records["frauds"] / records["rows"], records["amount"] / records["amounts"]
    # A key whose rows have all been taken out again is unknown.
    is_known = records["rows"][:, -1:] > 0
    found["time"], found["rates"] = records["time"], np.where(np.isfinite(rates), rates, np.nan)
    found["frauds"] = np.where(is_known, records["frauds"], np.nan)
    found["usual"] = np.where(np.isfinite(usual) & (usual > 0), usual, np.nan)
    return found


def columns(figures: Any, age: Any, amount: Any) -> list[Any]:
    """For one row as floats, or for many as arrays. `figures` are a summary's, after its time."""
    *rates, short, medium, long, usual = figures
    first, second, third = HALF_LIVES
    return [
        *rates,
        short * 2.0 ** (-age / first),
        medium * 2.0 ** (-age / second),
        long * 2.0 ** (-age / third),
        amount / usual,
    ]


def columns_of_rows(
    records: Records, keys: Keys, amounts: Any, clock: int, unit: int
) -> NDArray[np.float32]:
    """A row of columns for each key, all missing if `records`, which are in order, lack it."""
    at = np.searchsorted(records["key"], keys)
    is_known = at < len(records)
    is_known[is_known] = records["key"][at[is_known]] == keys[is_known]
    known = summaries(records).take(at[is_known])
    figures = np.column_stack([known["rates"], known["frauds"], known["usual"]]).astype(float)
    ages = np.maximum(clock - known["time"], 0) / unit
    found = np.full((len(keys), COLUMNS), np.nan, np.float32)
    values = np.column_stack(columns(figures.T, ages, np.asarray(amounts, float)[is_known]))
    found[is_known] = np.clip(values, -FLOAT32_MAX, FLOAT32_MAX)
    return found


def _sums(records: Records) -> NDArray[np.float32]:
    """A view of the eight sums."""
    return records.view(np.float32).reshape(len(records), HISTORY.itemsize // 4)[:, 4:12]


def _decay(ages: NDArray[np.int64], unit: int) -> NDArray[np.float64]:
    return np.asarray(np.exp2(-ages[:, None] / unit / _LIVES))
