"""The presets' decayed sums. A key's state has a fixed size, however many events it has had.

Each sum decays over its span, so steady traffic reads as its total in that span. A row has the
seconds since the key's first event, and then its sums as of the row's time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, nan

import numpy as np

from streamtrain.features.aggregates.series import (
    Aggregator,
    KeyState,
    Mask,
    Parts,
    Places,
    Series,
    Times,
    sums_reader,
)
from streamtrain.records.keys import Keys
from streamtrain.records.tables import Floats
from streamtrain.records.times import NEVER, SECOND

UNSEEN = -(2**61)
"""The time of a key that has had no event."""
# It leaves nothing in 32 bits, and `exp` is many times slower where it underflows.
_LEAST_EXPONENT = -200


@dataclass(frozen=True)
class States:
    """Of some keys, whose events may be spread over several parts."""

    last: Times
    first: Times
    rows: list[tuple[Series, Places]]
    """Where each has its latest event that still counts, or -1."""


class DecayedSums(Aggregator):
    """Its outputs are the seconds since a key's last event and since its first, and its sums."""

    dtype = "f4"

    def __init__(self, spans: Sequence[int], forgets_after: int, count_at: int | None) -> None:
        """A key that has been silent for `forgets_after` starts afresh.

        `count_at` is the place of the sum that says how active a key is, if any does.
        """
        self.spans, self.forgets_after, self._count_at = tuple(spans), forgets_after, count_at
        self.width = 1 + len(spans)
        self._unpack = sums_reader(self.width)
        self._unseen = [nan, nan, *[0.0] * len(spans)]

    def update(self, events: Series, known: Parts) -> Series:
        return running_sums(events, self.spans, self._starts(events, known))

    def merge(self, parts: Parts, keys: Keys, cut: int) -> Series:
        states = self.states(parts, keys, np.full(len(keys), cut))
        values = np.empty((len(keys), self.width), self.dtype)
        values[:, 0] = (states.last - states.first) / SECOND
        values[:, 1:] = self._sums_at(states, states.last).T
        return Series(keys, states.last, values)[states.last > UNSEEN]

    def read(self, parts: Parts, keys: Keys, moments: Times) -> Floats:
        states = self.states(parts, keys, moments)
        ages, sums = (
            (moments - [states.last, states.first]) / SECOND,
            self._sums_at(states, moments),
        )
        is_forgotten = moments - states.last > self.forgets_after
        ages[:, is_forgotten | (states.last > moments)] = np.nan
        sums *= np.where(states.last > moments, np.nan, ~is_forgotten)
        return np.concatenate([ages, sums])

    def read_one(self, stored: KeyState, parts: Parts, key: int, moment: int) -> list[float]:
        if stored is None:
            since_last, _, *sums = self.read_one(b"", parts, key, moment)
            pairs = zip(sums, self.spans, strict=True)
            return [
                since_last,
                nan,
                *(n if span <= moment - parts.cut else nan for n, span in pairs),
            ]
        rows = [row for series in parts.recent if (row := series.last(key, moment))]
        if stored:
            values = self._unpack(stored)
            if values[0] > moment:
                return [nan] * len(self._unseen)
            rows.append((values[0], values[1:]))
        sums, last, first = self._unseen[2:], 0.0, float(moment)
        for time, (age, *own) in sorted(rows, reverse=True):
            if first - time > self.forgets_after:
                break
            elapsed = time - moment
            sums = [n + more * exp(elapsed / span) for n, more, span in zip(sums, own, self.spans)]  # noqa: B905
            last, first = last or time, min(first, time - age * SECOND)
        if not last:
            return self._unseen
        return [(moment - last) / SECOND, (moment - first) / SECOND, *sums]

    def is_needed(self, states: Series, cut: int) -> Mask:
        return np.asarray(cut - states.times <= self.forgets_after)

    def priorities(self, states: Series, cut: int) -> Floats:
        """The least active go first, so a flood of new keys spares the regulars."""
        if self._count_at is None:
            return super().priorities(states, cut)
        counts = states.values[:, 1 + self._count_at].astype(float)
        return np.asarray(np.log(counts) + (states.times - cut) / self.spans[self._count_at])

    def states(self, parts: Parts, keys: Keys, moments: Times) -> States:
        """One whose `last` is after its moment has been checkpointed past it."""
        states = States(np.full(len(keys), UNSEEN), np.full(len(keys), UNSEEN), [])
        for run in reversed(parts.checkpoint):
            places = run.places(keys, np.full(len(keys), NEVER))
            states = self._with(states, run, np.where(states.last > UNSEEN, -1, places))
        for series in parts.recent:
            states = self._with(states, series, series.places(keys, moments))
        return states

    def _with(self, states: States, series: Series, places: Places) -> States:
        has_row = places >= 0
        if not has_row.any():
            return states
        times = np.where(has_row, series.times[places], UNSEEN)
        ages = series.values[places, 0].astype(float) * has_row * SECOND
        starts = times - ages.astype(np.int64)
        last, earlier = np.maximum(states.last, times), np.minimum(states.last, times)
        first = np.where(times >= states.last, starts, states.first)
        is_joined = first - earlier <= self.forgets_after
        stays = is_joined | (states.last == last)
        rows = [(each, np.where(stays, at, -1)) for each, at in states.rows]
        rows.append((series, np.where(is_joined | (times == last), places, -1)))
        return States(last, np.where(is_joined, np.minimum(states.first, starts), first), rows)

    def _sums_at(self, states: States, moments: Times) -> Floats:
        """A row for each sum."""
        sums = np.zeros((len(self.spans), len(moments)))
        for series, places in states.rows:
            left = shares_left(self.spans, np.maximum(moments - series.times[places], 0))
            values = series.values.take(places, axis=0)
            values[places < 0] = 0
            left *= values.T[1:]
            sums += left
        return sums

    def _starts(self, events: Series, known: Parts) -> Mask:
        """The new events that start their key afresh.

        A very late payment and a fresh one are no silence apart if the key has paid between them.
        """
        keys, times, gap = events.keys, events.times, self.forgets_after
        starts = is_first(keys, times, gap)
        after_gaps = np.flatnonzero(starts & ~is_first(keys, times, NEVER))
        if len(after_gaps):
            between = self.states(known, keys[after_gaps], times[after_gaps])
            joins_earlier = between.first - times[after_gaps - 1] <= gap
            joins_later = times[after_gaps] - between.last <= gap
            starts[after_gaps] = ~(joins_earlier & joins_later)
        return starts


def shares_left(spans: Sequence[int], elapsed: Times) -> Floats:
    """What is left of each sum after so long, in a row for each."""
    distinct = sorted(set(spans))
    exponents = np.multiply.outer([-1 / span for span in distinct], elapsed.astype(float))
    left = np.exp(np.maximum(exponents, _LEAST_EXPONENT, out=exponents), out=exponents)
    return np.asarray(left[[*map(distinct.index, spans)]])


def running_sums(events: Series, spans: Sequence[int], starts: Mask) -> Series:
    """Each key's state after each of its events. `starts` marks those that start it afresh."""
    times, sums = events.times, np.array(events.values.T, float, order="C")
    elapsed = np.where(starts, 0, np.diff(times, prepend=0))
    _accumulate(sums, shares_left(spans, elapsed) * ~starts)
    values = np.empty((len(events), 1 + len(spans)), np.float32)
    values[:, 0] = (times - times[starts][np.cumsum(starts) - 1]) / SECOND
    values[:, 1:] = sums.T
    return Series(events.keys, times, values)


def _accumulate(sums: Floats, left: Floats) -> None:
    """Adds to each column what is `left` of the one before, by pairs and pairs of pairs.

    A running total with its decay taken out afterwards would be simpler, and could overflow.
    """
    if (count := sums.shape[1]) > 1:
        even, odd = slice(0, count - 1, 2), slice(1, None, 2)
        pairs = sums[:, odd] + left[:, odd] * sums[:, even]
        _accumulate(pairs, left[:, odd] * left[:, even])
        sums[:, odd] = pairs
        sums[:, 2::2] += left[:, 2::2] * pairs[:, : (count - 1) // 2]


def is_first(keys: Keys, times: Times, forgets_after: int) -> Mask:
    """Of events in order: those that start a key, or start it afresh."""
    starts = np.ones(len(keys), bool)
    starts[1:] = (keys[1:] != keys[:-1]) | (np.diff(times) > forgets_after)
    return starts
