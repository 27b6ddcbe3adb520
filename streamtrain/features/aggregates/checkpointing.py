"""Makes the next checkpoint. The driver plans it, and commits the lists of files that it gets back.

The work is `CheckpointStep`, in checkpoint_step.py.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from operator import attrgetter

import numpy as np
from msgspec.structs import replace

from streamtrain.features.aggregates.checkpoint_step import (
    CheckpointStep,
    Indexing,
    Read,
    WrittenFiles,
    WrittenStates,
)
from streamtrain.features.aggregates.event_log import EventLog, PendingEvents
from streamtrain.features.aggregates.guard import Guard
from streamtrain.features.aggregates.key_index import KeyIndex
from streamtrain.features.aggregates.plan import lookups_for, report_keys
from streamtrain.features.aggregates.reports import suspensions_in
from streamtrain.features.aggregates.states import first_merged
from streamtrain.features.aggregates.stored_reports import StoredReports
from streamtrain.features.aggregates.view import Feed, feeds_of
from streamtrain.records.aggregates import LABELS, PAYMENTS, Figure, KeyFields
from streamtrain.records.keys import Keys
from streamtrain.records.times import EARLIEST, NEVER
from streamtrain.store.activity import MARGIN, ActivityLayout, Checkpoint, Table
from streamtrain.store.runs import Run
from streamtrain.store.sorted_files import SortedFile
from streamtrain.store.workers import Workers

_EVENTS_A_READ = 100_000


@dataclass(frozen=True)
class Scope:
    """What checkpoints compute. While a new definition is filled, that is only what it needs."""

    tables: tuple[Table, ...]
    indexed: tuple[tuple[str, KeyFields], ...]
    figures: tuple[Figure, ...]
    columns_from: int = EARLIEST
    sampled: Keys = field(default_factory=lambda: np.empty(0, np.uint64))
    """The ids of earlier payments that need their columns too."""
    last_cut: int = NEVER

    @classmethod
    def of(cls, layout: ActivityLayout) -> "Scope":
        return cls(layout.tables, layout.indexed, layout.figures)

    @property
    def feeds(self) -> list[Feed]:
        undelayed = [*(source for source, _ in self.indexed), *[PAYMENTS] * bool(self.figures)]
        return list(dict.fromkeys((*feeds_of(self.tables), *((name, 0) for name in undelayed))))


@dataclass(frozen=True)
class Checkpointer:
    log: EventLog
    workers: Workers
    guard: Guard
    most_keys: int

    def advance(self, through: int, scope: Scope | None = None, batch: int | None = None) -> None:
        """A part at a time, so that no process's memory follows a window's size."""
        assert self.log.state.layout is not None
        scope = scope or Scope.of(self.log.state.layout)
        for stop in self._stops(through, scope):
            self._step(stop, self.log.state.batch if batch is None else batch, scope)
            self.log.tidy()

    def _stops(self, through: int, scope: Scope) -> Iterator[int]:
        rows, last = 0, self.log.state.checkpoint.through
        sources = {source for source, _ in scope.feeds}
        files = (listed for source in sources for listed in self.log.files(source, last, through))
        for listed in sorted(files, key=attrgetter("latest")):
            rows += listed.rows
            if rows >= self.workers.events_at_a_time and last < listed.latest < through:
                rows, last = 0, listed.latest
                yield last
        yield through

    def _step(self, through: int, batch: int, scope: Scope) -> None:
        log, layout, old = self.log, self.log.state.layout, self.log.state.checkpoint
        assert layout is not None
        cut = max(min(through - layout.longest_lag - MARGIN, scope.last_cut), old.cut)
        reads = list(self._reads(through, scope))
        lookups = lookups_for(scope.figures, replace(layout, tables=scope.tables))
        reported = report_keys(lookups)
        kept = {t.name: first_merged(old.runs.get(t.name, ())) for t in scope.tables}
        indexes = {group: KeyIndex.of(log, *group) for group in scope.indexed}
        indexing = {group: Indexing.of(index) for group, index in indexes.items()}
        merged = [f for each in indexing.values() for f in each.merged]
        rows = sum(read.rows for read in reads) + sum(listed.rows for listed in merged) // 4
        rows += (
            sum(run.rows for name, at in kept.items() for run in old.runs.get(name, ())[at:]) // 4
        )
        names = tuple(figure.stored_name for figure in scope.figures)
        step = CheckpointStep(
            log=log.only(),
            old=old,
            new=Checkpoint(through, batch, cut),
            ranges=self.workers.tasks_for(rows),
            tables=scope.tables,
            runs_kept=kept,
            most_keys=self.most_keys,
            indexing=indexing,
            lookups=lookups,
            column_set=len(layout.column_sets) - 1 - layout.column_sets[::-1].index(names)
            if names
            else 0,
            columns_from=scope.columns_from,
            sampled=scope.sampled,
            beginnings=log.state.history.beginnings(log.layout),
            labels={key: KeyIndex.of(log, LABELS, key) for own in reported.values() for key in own},
            reports=StoredReports.of(log, self.guard),
            suspensions={d: suspensions_in(log, self.guard, d, through) for d in reported},
        )
        results = self.workers.shuffle(reads, step.stages, step.ranges, rows)
        log.drop(merged)
        self._record(step, results)

    def _reads(self, through: int, scope: Scope) -> Iterator[Read]:
        numbers = count()
        for source, delay in scope.feeds:
            pending = PendingEvents.after(self.log.state, source, delay, through - 1 - delay)
            files = []
            for listed in sorted(pending.files(self.log), key=attrgetter("earliest")):
                files.append(listed)
                if sum(each.rows for each in files) >= _EVENTS_A_READ:
                    yield Read(next(numbers), pending, delay, tuple(files))
                    files = []
            if files:
                yield Read(next(numbers), pending, delay, tuple(files))

    def _record(self, step: CheckpointStep, results: Sequence[object]) -> None:
        old, evicted = step.old, dict(step.old.evicted)
        states: dict[str, list[SortedFile]] = defaultdict(list)
        for result in results:
            if isinstance(result, WrittenStates):
                states[result.table] += result.files
                if result.evicted:
                    evicted[result.table] = evicted.get(result.table, 0) + result.evicted
        self.log.add(f for each in results if isinstance(each, WrittenFiles) for f in each.files)
        runs = dict(old.runs)
        for name, kept in step.runs_kept.items():
            files = tuple(sorted(states[name], key=attrgetter("low", "high")))
            self.log.written.update(listed.file.path for listed in files)
            runs[name] = (*old.runs.get(name, ())[:kept], *[Run(files)] * bool(files))
        new = step.new
        checkpoint = replace(
            old, through=new.through, batch=new.batch, cut=new.cut, runs=runs, evicted=evicted
        )
        self.log.update(checkpoint=checkpoint)
