"""Rows in order of key and time, and the contract by which a table of aggregates uses them.

A key's events are spread over a checkpoint and a few batches since. No part is ever changed, so a
reader merges what each part has for its key.
"""

import struct
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamtrain.records.key_sets import is_among, order_by
from streamtrain.records.keys import Keys
from streamtrain.records.tables import Floats
from streamtrain.records.times import NEVER

Times = NDArray[np.int64]
Places = NDArray[np.intp]
Mask = NDArray[np.bool_]
KeyState = bytes | None
"""One key's records in a checkpoint, of `state_type`. None if they cannot be read just now."""


@cache
def state_type(width: int, dtype: str) -> np.dtype[Any]:
    """A stored row of a state. It is a whole number of 64-bit words."""
    values = ("values", f"<{dtype}", (width + width % 2 * (dtype == "f4"),))
    return np.dtype([("key", "<u8"), ("time", "<i8"), values, ("kind", "<u4"), ("check", "<u4")])


def sums_reader(width: int) -> Callable[[bytes], tuple[Any, ...]]:
    """Unpacks the time and the values of a `KeyState` that is one row of 32-bit floats."""
    # Aggregators go to executors, and a `struct.Struct` cannot be pickled.
    return partial(struct.unpack_from, f"<8xq{width}f")


@dataclass(frozen=True)
class Series:
    keys: Keys
    times: Times
    values: NDArray[Any]
    """A row for each."""

    @classmethod
    def of(cls, keys: Keys, times: Times, values: NDArray[Any]) -> "Series":
        """From rows in any order."""
        order = order_by(keys, times)
        return cls(keys[order], times[order], values[order])

    @classmethod
    def empty(cls, width: int, dtype: str = "f8") -> "Series":
        return cls(np.empty(0, "u8"), np.empty(0, "i8"), np.empty((0, width), dtype))

    @classmethod
    def joined(cls, parts: Sequence["Series"]) -> "Series":
        filled = [part for part in parts if len(part)] or parts[:1]
        if len(filled) == 1:
            return filled[0]
        columns = zip(*((part.keys, part.times, part.values) for part in filled), strict=True)
        return cls.of(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, chosen: Mask | Places | slice) -> "Series":
        return Series(self.keys[chosen], self.times[chosen], self.values[chosen])

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.times.nbytes + self.values.nbytes

    def ends(self, keys: Keys, moments: Times) -> Places:
        """The place after each key's rows up to its moment. Keys in order are found much sooner."""
        ends = np.searchsorted(self.keys, keys, "right")
        if not len(self):
            return ends
        late = np.flatnonzero((self.keys[ends - 1] == keys) & (self.times[ends - 1] > moments))
        seen, unseen = np.searchsorted(self.keys, keys[late]) - 1, ends[late] - 1
        moments = moments[late]
        for _ in range(int((unseen - seen).max(initial=0)).bit_length()):
            middle = (seen + unseen + 1) // 2
            is_seen = self.times[middle] <= moments
            seen, unseen = np.where(is_seen, middle, seen), np.where(is_seen, unseen, middle)
        ends[late] = seen + 1
        return ends

    def places(self, keys: Keys, moments: Times) -> Places:
        """Of each key's last row by its moment, or -1."""
        places = self.ends(keys, moments) - 1
        return np.where(self.keys[places] == keys, places, -1) if len(self) else places

    def span(self, key: int, start: int = -NEVER, end: int = NEVER) -> tuple[int, int]:
        """For one key, the places of its rows from `start` through `end`."""
        keys, times = self._views[:2]
        stop = bisect_right(keys, key)
        if not stop or keys[stop - 1] != key:
            return stop, stop
        first = bisect_left(keys, key, 0, stop)
        return bisect_left(times, start, first, stop), bisect_right(times, end, first, stop)

    def last(self, key: int, moment: int) -> tuple[int, tuple[float, ...]] | None:
        """As `places`, for one key: the row's time and values."""
        keys, times, values, unpack, width = self._views
        at = bisect_right(keys, key) - 1
        if at < 0 or keys[at] != key:
            return None
        if times[at] > moment:
            start = bisect_left(keys, key, 0, at)
            if (at := bisect_right(times, moment, start, at) - 1) < start:
                return None
        return times[at], unpack(values, at * width)

    @cached_property
    def _views(self) -> tuple[Any, ...]:
        """Several times quicker than NumPy for one value."""
        row = struct.Struct(f"{self.values.shape[1]}{self.values.dtype.char}")
        arrays = map(np.ascontiguousarray, (self.keys, self.times, self.values))
        return *(array.data for array in arrays), row.unpack_from, row.size


def overruled(runs: Sequence[Series]) -> Series:
    """Each key's rows in the last of these that has it."""
    kept, later = [], np.empty(0, np.uint64)
    for run in reversed(runs):
        kept.append(run[~is_among(run.keys, later)] if len(later) else run)
        later = np.concatenate([later, run.keys])
    return Series.joined(kept)


class Parts(NamedTuple):
    """All that is known of one table's keys."""

    checkpoint: tuple[Series, ...] = ()
    """Runs of states. For a key that several have, the last overrules."""
    recent: tuple[Series, ...] = ()
    """What `Aggregator.update` has made of each batch of events since."""
    cut: int = -NEVER
    """The checkpoint has the events up to this time."""
    restated: Collection[int] = ()
    """Of reports: the keys for which `recent` takes the place of the checkpoint's sums."""

    def last_event(self, key: int, moment: int) -> int:
        """Of those since the checkpoint."""
        rows = (series.last(key, moment) for series in self.recent)
        return max((row[0] for row in rows if row), default=-NEVER)


class Aggregator(ABC):
    """Computes one table. No result may depend on how its events were split into parts."""

    width: int
    """With `dtype`, the values in a row of its state."""
    dtype: str

    @abstractmethod
    def update(self, events: Series, known: Parts) -> Series:
        """The next recent part. `events` has what each adds to each of the table's aggregates."""

    @abstractmethod
    def merge(self, parts: Parts, keys: Keys, cut: int) -> Series:
        """The states of these keys, which are distinct and in order, as of that time."""

    @abstractmethod
    def read(self, parts: Parts, keys: Keys, moments: Times) -> Floats:
        """A row for each of its outputs. NaN where the checkpoint has gone past the moment."""

    @abstractmethod
    def read_one(self, stored: KeyState, parts: Parts, key: int, moment: int) -> list[float]:
        """`read` for one request, where NumPy would be slow. A test holds the two equal.

        `stored` takes the place of `parts.checkpoint`. If it is None, the outputs whose span
        reaches back past the checkpoint's end are NaN.
        """

    @abstractmethod
    def is_needed(self, states: Series, cut: int) -> Mask:
        """Which rows could still change a later reading."""

    def priorities(self, states: Series, cut: int) -> Floats:
        """Past the cap on keys, those whose last row has the lowest go first."""
        return (states.times - cut).astype(float)
