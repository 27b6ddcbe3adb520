"""Reads keys' fraud reports: the checkpoint's sums of the old ones, and the labels since."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from streamtrain.features.aggregates.event_log import EventLog
from streamtrain.features.aggregates.guard import Guard
from streamtrain.features.aggregates.report_checkpoint import Coverage, coverage_of, summed_tables
from streamtrain.features.aggregates.reports import (
    ReportSums,
    Suspensions,
    report_tables,
    spells,
    summed_reports,
    timed,
)
from streamtrain.features.aggregates.series import Parts, Series, Times, overruled
from streamtrain.features.aggregates.states import StateFiles
from streamtrain.features.aggregates.tables import hashes_of
from streamtrain.records.aggregates import LABELS, KeyFields
from streamtrain.records.key_sets import distinct, is_among
from streamtrain.records.keys import Keys, mix
from streamtrain.records.times import EARLIEST, NEVER, SECOND
from streamtrain.store.activity import ActivityFile, Table
from streamtrain.store.runs import Run
from streamtrain.store.sorted_files import Records

# A stored age is a 32-bit float.
_AGE_ERROR = 2 * SECOND

FileChoice = Callable[[ActivityFile], bool]
LabelsOf = Callable[[Keys, FileChoice], Records]
"""At least those labels of some keys that are in the chosen files."""
Tiers = dict[str, tuple[Series, ...]]
"""By table, series whose readings add up."""


@dataclass(frozen=True)
class StoredReports:
    """Reads keys' reports. A task can take it along."""

    log: EventLog
    """It lists at least the labels' files."""
    runs: Mapping[str, tuple[Run, ...]]
    guard: Guard

    @classmethod
    def of(cls, log: EventLog, guard: Guard) -> "StoredReports":
        checkpoint = log.state.checkpoint
        runs = {t.name: checkpoint.runs.get(t.name, ()) for t in summed_tables(checkpoint.reports)}
        return cls(log.only(log.files(LABELS) if runs else ()), runs, guard)

    def tiers(
        self,
        key: KeyFields,
        delay: int,
        asked: Keys,
        moments: Times,
        labels_of: LabelsOf,
        suspensions: Suspensions,
        end: int,
    ) -> Tiers:
        """For rows with these keys and moments, none of which is after `end`."""

        def summed(labels: Records) -> dict[str, Series]:
            own = timed(labels, delay)
            given = (self.log.layout, self.guard, suspensions)
            return summed_reports(own[own["time"] <= end], [key], delay, *given)

        keys, coverage = distinct(asked), coverage_of(self.log, self.guard)
        tables = report_tables(key, delay)
        if coverage is None or tables[0].name not in self.runs:
            return {name: (own,) for name, own in summed(labels_of(keys, bool)).items()}
        # 1. Find each payment that has a label which the sums lack, with all of its labels.
        recent = labels_of(keys, coverage.may_lack)
        ids = distinct(recent["key"][coverage.lacks(recent, delay)])
        current = self.log.find(LABELS, self.log.files(LABELS), ids)
        # 2. What the sums have of those payments gives way to what is known now.
        earlier = timed(current[coverage.has_summed(current)], delay)
        replaced = summed_reports(earlier, [key], delay, self.log.layout, coverage.then, {})
        stored = {table.name: self._stored(table, keys) for table in tables}
        # 3. Where that cannot be exact, read all of a key's labels.
        whole = distinct(
            asked[moments < coverage.summed.until + delay],
            self._losing_their_latest(
                key, stored[tables[0].name], earlier, timed(current, delay), coverage
            ),
            *(_mostly_replaced(t, stored[t.name], replaced[t.name]) for t in tables),
        )
        is_whole = is_among(self._hashes(current, key), whole)
        fresh = summed(self.log.joined(LABELS, [current[~is_whole], labels_of(whole, bool)]))
        return {
            name: (_but(stored[name], whole), _negated(_but(replaced[name], whole)), own)
            for name, own in fresh.items()
        }

    def _stored(self, table: Table, keys: Keys) -> Series:
        files = StateFiles(self.log.store, table)
        return overruled([files.find(run, keys) for run in self.runs[table.name] or [Run(())]])

    def _hashes(self, labels: Records, key: KeyFields) -> Keys:
        return hashes_of(labels, self.log.layout.labels, [key])

    def _losing_their_latest(
        self, key: KeyFields, counts: Series, earlier: Records, now: Records, coverage: Coverage
    ) -> Keys:
        """The sums do not say when the report before that one was."""
        before, after = self._standing(earlier, coverage.then), self._standing(now, self.guard)
        gone = before[~is_among(_identities(before), _identities(after))]
        keys = self._hashes(gone, key)
        places = counts.places(keys, np.full(len(keys), NEVER))
        keys, times, places = keys[places >= 0], gone["time"][places >= 0], places[places >= 0]
        latest = counts.times[places] - (counts.values[places, 0] * float(SECOND)).astype(np.int64)
        return np.asarray(keys[times >= latest - _AGE_ERROR])

    def _standing(self, labels: Records, guard: Guard) -> Records:
        reports, until = spells(labels[guard.admits(labels)], self.log.layout.feeds)
        return np.asarray(reports[until == NEVER])


def _identities(reports: Records) -> Keys:
    timed_ids = mix(reports["key"], reports["time"].astype(np.uint64))
    return mix(timed_ids, reports["entry"].astype(np.uint64))


def _mostly_replaced(table: Table, stored: Series, replaced: Series) -> Keys:
    """What is left of these keys' sums could be mostly rounding."""
    keys, reader = distinct(replaced.keys), ReportSums(table)
    last = max(each.times.max(initial=EARLIEST) for each in (stored, replaced))
    moments = np.full(len(keys), last)
    had, taken = (reader.sums(Parts(recent=(each,)), keys, moments) for each in (stored, replaced))
    return np.asarray(keys[(2 * np.abs(taken[1:]) > np.abs(had[1:])).any(axis=0)])


def _but(series: Series, keys: Keys) -> Series:
    return series[~is_among(series.keys, keys)]


def _negated(series: Series) -> Series:
    values = -series.values
    values[:, 0] = np.nan
    return Series(series.keys, series.times, values)
