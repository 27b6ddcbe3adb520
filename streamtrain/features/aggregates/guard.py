"""Which labels may count. The label check judges them at a step, and this does meanwhile."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Self

import numpy as np

from streamtrain.config.settings import Config
from streamtrain.features.aggregates.series import Mask, Times
from streamtrain.labels.plausibility import verdict
from streamtrain.records.spans import Spans, in_spans
from streamtrain.records.times import NEVER, micros
from streamtrain.store.catalog import Catalog
from streamtrain.store.commits.held import Withheld
from streamtrain.store.commits.log import CommitState
from streamtrain.store.cutoffs import Moment, is_taken
from streamtrain.store.sorted_files import Records


@dataclass(frozen=True)
class Guard:
    """It takes label events whose `time` is when they begin to count."""

    window_size: int = 1
    exclusions: Spans = ()
    withheld: tuple[Withheld, ...] = ()
    judged: Moment = field(default_factory=Moment)
    usual_rate: float | None = None
    """None while the label check has nothing to go by either."""
    window_rows: dict[int, int] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, state: CommitState, catalog: Catalog, config: Config) -> Self:
        rates, counts, rate = state.trend.positive_rates, state.tally.counts, None
        if rates and config.gate.label_check:
            rate = max(median(rates), fmean(rates)) + counts.late_labels / max(counts.rows, 1)
        size, moment = micros(config.window.size), state.progress.moment
        return cls(size, state.exclusions, state.held.withheld, moment, rate, catalog.window_rows)

    def admits(self, labels: Records) -> Mask:
        starts, found = self._starts(labels), ~in_spans(labels["paid_at"], self.exclusions)
        held = np.flatnonzero(np.isin(starts, [each.start for each in self.withheld]))
        own, starts = labels[held], starts[held]
        for each in self.withheld if len(held) else ():
            is_between = _by(own, *each.through) & ~_by(own, *each.after)
            found[held[is_between & (starts == each.start)]] = False
        return found

    def has_judged(self, labels: Records) -> Mask:
        was_taken = is_taken(self.judged.taken, self._starts(labels), 0)
        return np.asarray(was_taken & _by(labels, self.judged.time, self.judged.entry))

    def suspensions(self, reports: Records) -> dict[int, int]:
        """By window, when its unjudged reports became too many. It needs all of those."""
        starts, suspensions = self._starts(reports), dict[int, int]()
        waiting = np.flatnonzero(~self.has_judged(reports))
        if self.usual_rate is None or not len(waiting):
            return suspensions
        waiting = waiting[np.lexsort((reports["time"][waiting], starts[waiting]))]
        usual_rows = median(self.window_rows.values() or [0])
        for own in np.split(waiting, np.flatnonzero(np.diff(starts[waiting])) + 1):
            start = int(starts[own[0]])
            rows = max(self.window_rows.get(start, 0), usual_rows)
            if (most := _most_believed(len(own), max(self.usual_rate * rows, 1))) < len(own):
                suspensions[start] = int(reports["time"][own[most]])
        return suspensions

    def suspended_at(self, reports: Records, suspensions: Mapping[int, int]) -> Times:
        """When each stops counting."""
        times, starts = np.full(len(reports), NEVER), self._starts(reports)
        for start, time in suspensions.items():
            own = np.flatnonzero(starts == start)
            times[own[~self.has_judged(reports[own])]] = time
        return times

    def _starts(self, labels: Records) -> Times:
        return np.asarray(labels["paid_at"] - labels["paid_at"] % self.window_size)


def _most_believed(count: int, expected: float) -> int:
    counts = range(1, count + 1)
    return bisect_left(counts, True, key=lambda n: verdict(n, math.nan, expected) == "high")


def _by(labels: Records, time: int, entry: int) -> Mask:
    return np.asarray((labels["time"] <= time) & (labels["entry"] <= entry))
