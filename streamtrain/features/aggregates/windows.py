"""Declared aggregates, over a window that ends at the moment which is asked for.

A checkpoint keeps one state for each tile of a key's time, so the window's old edge moves a tile
at a time. It takes in up to one tile more than the span, and never less.
"""

from abc import abstractmethod
from math import nan

import numpy as np

from streamtrain.features.aggregates.operations import Operation
from streamtrain.features.aggregates.series import (
    Aggregator,
    KeyState,
    Mask,
    Parts,
    Places,
    Series,
    Times,
    overruled,
    state_type,
)
from streamtrain.records.key_sets import are_first, is_among, order_by
from streamtrain.records.keys import Keys
from streamtrain.records.tables import Floats
from streamtrain.records.times import DAY, NEVER

TILES = 24
"""In a span."""
MOST_DISTINCT = 1000
LATE_READS = DAY
"""A key with no later event can be read so long before the checkpoint's end."""


class _OverAWindow(Aggregator):
    dtype = "f8"

    def __init__(self, span: int) -> None:
        self.span, self.tile = span, span // TILES

    @abstractmethod
    def _compacted(self, rows: Series) -> Series:
        """As few rows as read the same at any moment after them."""

    @abstractmethod
    def _read(self, rows: Series, keys: Keys, moments: Times) -> Floats: ...

    def merge(self, parts: Parts, keys: Keys, cut: int) -> Series:
        rows = Series.joined([self._stored(parts), *parts.recent])
        rows = self._compacted(rows[is_among(rows.keys, keys) & (rows.times <= cut)])
        return rows[self.is_needed(rows, cut)]

    def read(self, parts: Parts, keys: Keys, moments: Times) -> Floats:
        stored = self._stored(parts)
        values = self._read(Series.joined([stored, *parts.recent]), keys, moments)
        is_passed = stored.ends(keys, moments) < np.searchsorted(stored.keys, keys, "right")
        return np.where(is_passed | (moments < parts.cut - LATE_READS), np.nan, values)[None]

    def is_needed(self, states: Series, cut: int) -> Mask:
        latest = states.times[np.searchsorted(states.keys, states.keys, "right") - 1]
        return np.asarray(
            states.times > np.maximum(latest, cut - LATE_READS) - self.span - self.tile
        )

    def _stored(self, parts: Parts) -> Series:
        return overruled(parts.checkpoint) if parts.checkpoint else Series.empty(self.width)

    def _rows_of(
        self, stored: KeyState, parts: Parts, key: int, start: int, moment: int
    ) -> list[Floats] | None:
        """One key's values from `start` on, by part. None if the moment cannot be read."""
        if stored is None and start <= parts.cut:
            return None
        rows = []
        if stored:
            records = np.frombuffer(stored, state_type(self.width, self.dtype))
            times = records["time"]
            if times[-1] > moment:
                return None
            rows.append(records["values"][times.searchsorted(start) :])
        for series in parts.recent:
            first, stop = series.span(key, start, moment)
            if first < stop:
                rows.append(series.values[first:stop])
        return None if moment < parts.cut - LATE_READS else [each for each in rows if len(each)]


class Tiled(_OverAWindow):
    def __init__(self, operation: Operation, span: int) -> None:
        super().__init__(span)
        self._operation, self.width = operation, len(operation.empty)
        self._of_nothing = float(operation.read(operation.empty, 0, span))

    def update(self, events: Series, known: Parts) -> Series:
        states = self._operation.update(events.values[:, 0], events.times)
        return Series(events.keys, events.times, np.column_stack(states).astype(float))

    def read_one(self, stored: KeyState, parts: Parts, key: int, moment: int) -> list[float]:
        rows = self._rows_of(
            stored, parts, key, (moment - self.span + 1) // self.tile * self.tile, moment
        )
        if not rows:
            return [nan if rows is None else self._of_nothing]
        state = self._operation.merge(rows[0] if len(rows) == 1 else np.concatenate(rows))
        return [float(self._operation.read(state.tolist(), moment, self.span))]

    def _compacted(self, rows: Series) -> Series:
        firsts = np.flatnonzero(are_first(rows.keys) | are_first(rows.times // self.tile))
        ends = np.append(firsts[1:], len(rows))[: len(firsts)]
        return Series(rows.keys[firsts], rows.times[ends - 1], self._merged(rows, firsts, ends))

    def _read(self, rows: Series, keys: Keys, moments: Times) -> Floats:
        starts = (moments - self.span + 1) // self.tile * self.tile
        states = self._merged(rows, rows.ends(keys, starts - 1), rows.ends(keys, moments))
        return np.asarray(self._operation.read(states.T, moments, self.span))

    def _merged(self, rows: Series, firsts: Places, ends: Places) -> Floats:
        """The state of each range of rows, from a tree of pairs. A long range costs little more."""
        merge, level = self._operation.merge, rows.values
        merged = np.tile(self._operation.empty, (len(firsts), 1))
        at = np.flatnonzero(firsts < ends)
        firsts, ends = firsts[at], ends[at]
        while len(at):
            for is_odd, places in ((firsts % 2 == 1, firsts), (ends % 2 == 1, ends - 1)):
                own = at[is_odd]
                merged[own] = merge(np.stack([merged[own], level[places[is_odd]]]))
            firsts, ends = (firsts + 1) // 2, ends // 2
            at, firsts, ends = (each[firsts < ends] for each in (at, firsts, ends))
            level = merge(np.stack([level[: len(level) - 1 : 2], level[1::2]]))
        return merged


class Distinct(_OverAWindow):
    """Keeps a key's latest values with their times. It is exact, and stops at `MOST_DISTINCT`."""

    width = 1

    def update(self, events: Series, known: Parts) -> Series:
        return events

    def read_one(self, stored: KeyState, parts: Parts, key: int, moment: int) -> list[float]:
        if (rows := self._rows_of(stored, parts, key, moment - self.span + 1, moment)) is None:
            return [nan]
        seen: set[float] = set()
        for values in rows:
            # A busy key is past the cap long before its rows end.
            for start in range(0, len(values), MOST_DISTINCT):
                seen.update(values[start : start + MOST_DISTINCT, 0].tolist())
                if len(seen) >= MOST_DISTINCT:
                    return [float(MOST_DISTINCT)]
        return [float(len(seen))]

    def _compacted(self, rows: Series) -> Series:
        rows = rows[_seen_again_at(rows) == NEVER]
        later = np.searchsorted(rows.keys, rows.keys, "right") - np.arange(len(rows))
        return rows[later <= MOST_DISTINCT]

    def _read(self, rows: Series, keys: Keys, moments: Times) -> Floats:
        # Each row counts from its time, until its value comes again or it leaves the window.
        until = np.minimum(_seen_again_at(rows), rows.times + self.span)
        leaving = Series.of(rows.keys, until, rows.values)
        counts = rows.ends(keys, moments) - leaving.ends(keys, moments)
        return np.asarray(np.minimum(counts, MOST_DISTINCT), float)


def _seen_again_at(rows: Series) -> Times:
    """The time of the next row with the same key and value."""
    values = np.ascontiguousarray(rows.values[:, 0]).view(np.uint64)
    order = order_by(rows.keys, values)
    is_again = ~(are_first(rows.keys[order]) | are_first(values[order]))[1:]
    times = np.full(len(rows), NEVER)
    times[order[:-1][is_again]] = rows.times[order[1:][is_again]]
    return times
