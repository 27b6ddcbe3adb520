"""Keeps the sums of old fraud reports in the checkpoint, so that readers need only new labels.

They are summed again from all the labels once there are a sixteenth more, so the work for each
label does not follow the store's age. A store with few labels has no such sums.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamtrain.features.aggregates.event_log import EventLog
from streamtrain.features.aggregates.guard import Guard
from streamtrain.features.aggregates.key_index import KeyIndex
from streamtrain.features.aggregates.presets import MONTH
from streamtrain.features.aggregates.reports import (
    report_tables,
    summed_reports,
    timed,
)
from streamtrain.features.aggregates.series import Mask
from streamtrain.features.aggregates.states import StateFiles
from streamtrain.records.aggregates import LABELS, KeyFields
from streamtrain.records.key_sets import are_last
from streamtrain.records.times import EARLIEST, NEVER
from streamtrain.store.activity import ActivityFile, ActivityState, SummedReports, Table
from streamtrain.store.key_ranges import KeyRange
from streamtrain.store.runs import Run
from streamtrain.store.sorted_files import Records, SortedFile
from streamtrain.store.workers import Workers

LEAST_LABELS = 50_000
"""Fewer take less time to sum than to keep summed."""
_SHARE_GAINED = 16


def stored_tables(state: ActivityState) -> list[Table]:
    """All that the checkpoint may have states of."""
    own = state.layout.tables if state.layout else ()
    return [*own, *summed_tables(state.checkpoint.reports)]


def summed_tables(summed: SummedReports | None) -> list[Table]:
    if summed is None:
        return []
    pairs = ((key, delay) for key in summed.keys for delay in summed.delays)
    return [table for key, delay in pairs for table in report_tables(key, delay)]


@dataclass(frozen=True)
class Coverage:
    """Which labels some sums have right, under today's guard."""

    summed: SummedReports
    guard: Guard

    @cached_property
    def then(self) -> Guard:
        return _guard_of(self.summed)

    def has_summed(self, labels: Records) -> Mask:
        """Of labels that are not yet `timed`."""
        latest = np.maximum(labels["time"], labels["paid_at"])
        return np.asarray(_is_within(self.summed, latest, labels["batch"], labels["entry"]))

    def lacks(self, labels: Records, delay: int) -> Mask:
        own = timed(labels, delay)
        is_judged_otherwise = self.then.admits(own) != self.guard.admits(own)
        return np.asarray(~self.has_summed(labels) | is_judged_otherwise)

    def may_lack(self, listed: ActivityFile) -> bool:
        latest = max(listed.latest, listed.last_paid)
        is_summed = _is_within(self.summed, latest, listed.batch, listed.entry)
        return not is_summed or listed.last_paid >= self._first_change

    @cached_property
    def _first_change(self) -> int:
        """The time of the first payment whose labels the guard may now treat otherwise."""
        spans = set(self.summed.exclusions).symmetric_difference(self.guard.exclusions)
        held = set(self.summed.withheld).symmetric_difference(self.guard.withheld)
        return min([*(start for start, _ in spans), *(each.start for each in held)], default=NEVER)


def _is_within(summed: SummedReports, time: Any, batch: Any, entry: Any) -> Any:
    return (time <= summed.until) & (batch <= summed.batch) & (entry <= summed.entry)


def _guard_of(summed: SummedReports) -> Guard:
    return Guard(summed.window_size, summed.exclusions, summed.withheld)


def _summable(log: EventLog, guard: Guard) -> SummedReports:
    """The labels that the label check has judged, and whose payments are mature."""
    assert log.state.layout is not None
    checkpoint, delays, judged = log.state.checkpoint, log.state.layout.label_delays, guard.judged
    last_window = max((cutoff.window for cutoff in judged.taken), default=EARLIEST)
    return SummedReports(
        until=min(min(checkpoint.cut, judged.time) - max(delays, default=0), last_window),
        batch=checkpoint.batch,
        entry=judged.entry,
        keys=tuple(key for source, key in log.state.layout.indexed if source == LABELS),
        delays=tuple(sorted(delays)),
        feeds=log.layout.feeds,
        window_size=guard.window_size,
        exclusions=tuple(guard.exclusions),
        withheld=guard.withheld,
    )


def coverage_of(log: EventLog, guard: Guard) -> Coverage | None:
    """None if there are no sums, or a repair or a new config has left them of no use."""
    if (old := log.state.checkpoint.reports) is None:
        return None
    new = _summable(log, guard)
    is_alike = (old.feeds, old.window_size) == (new.feeds, new.window_size)
    has_been_judged = old.until <= new.until and old.entry <= new.entry
    return Coverage(old, guard) if is_alike and has_been_judged else None


def sum_reports_if_due(log: EventLog, workers: Workers, guard: Guard) -> None:
    old, new = coverage_of(log, guard), Coverage(_summable(log, guard), guard)
    files = log.files(LABELS)
    rows = sum(listed.rows for listed in files)
    gained = sum(f.rows for f in files if not new.may_lack(f) and (not old or old.may_lack(f)))
    # Also made again after a month with few new labels, so that expired labels leave the sums.
    is_old = log.state.checkpoint.reports is not None and (
        old is None or new.summed.until - old.summed.until > MONTH
    )
    if not (is_old or gained >= max(LEAST_LABELS, rows / _SHARE_GAINED)):
        return
    ranges = workers.tasks_for(rows)
    indexes = [KeyIndex.of(log, LABELS, key) for key in new.summed.keys]
    tasks = [(index, KeyRange(number, ranges)) for index in indexes for number in range(ranges)]
    written: dict[str, list[SortedFile]] = defaultdict(list)
    for own in workers.spread(partial(_sum_range, log.only(), new.summed), tasks, rows):
        for name, listed in own.items():
            written[name] += listed
            log.written.update(each.file.path for each in listed)
    checkpoint = log.state.checkpoint
    gone = {table.name for table in summed_tables(checkpoint.reports)}
    runs = {name: own for name, own in checkpoint.runs.items() if name not in gone}
    for name, unsorted in written.items():
        run = Run(tuple(sorted(unsorted, key=attrgetter("low", "high"))))
        runs[name] = (run,) if run.files else ()
    log.update(checkpoint=replace(checkpoint, runs=runs, reports=new.summed))


def _sum_range(
    log: EventLog, summed: SummedReports, task: tuple[KeyIndex, KeyRange]
) -> dict[str, tuple[SortedFile, ...]]:
    index, within = task
    return dict(written_sums(log, summed, index.by, index.read(index.files, within)))


def written_sums(
    log: EventLog, summed: SummedReports, key: KeyFields, labels: Records
) -> Iterator[tuple[str, tuple[SortedFile, ...]]]:
    """By table, the files with the sums of some keys. `labels` are all that those keys have."""
    coverage = Coverage(summed, _guard_of(summed))
    labels, layout = labels[coverage.has_summed(labels)], replace(log.layout, feeds=summed.feeds)
    for delay in summed.delays:
        sums = summed_reports(timed(labels, delay), [key], delay, layout, coverage.then, {})
        for table in report_tables(key, delay):
            latest = sums[table.name][are_last(sums[table.name].keys)]
            standing = latest[~np.isnan(latest.values[:, 0])]
            yield table.name, StateFiles(log.store, table).write(standing)
