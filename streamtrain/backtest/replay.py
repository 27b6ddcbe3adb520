"""Test-then-train replay: the second driver of the window step, on a store in memory."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from streamtrain.boosting.engines.contract import Engine
from streamtrain.boosting.model import Model, Scores
from streamtrain.errors import FitError
from streamtrain.labels.join import split_labels
from streamtrain.learning.learner import Learner
from streamtrain.learning.policy import Policy
from streamtrain.learning.quality.drift import close_window
from streamtrain.learning.scan import LiveModels
from streamtrain.learning.schedule import Schedule
from streamtrain.learning.step import WindowStep
from streamtrain.records.clock import PartitionClock
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times, window_starts
from streamtrain.registry.models import ArtifactCache
from streamtrain.store.backends import MemoryStore, Store
from streamtrain.store.catalog import Catalog, LabelFile, RowFile
from streamtrain.store.commits.entries import StepPlanned, WindowClosed, WindowCommitted
from streamtrain.store.commits.log import CommitLog
from streamtrain.store.workers import Workers


@dataclass(frozen=True)
class Landed:
    """A file's records, by window."""

    windows: dict[int, pa.Table]
    """Each window's rows, by its start, with the file's labels however late they came."""
    clock: int | None

    @classmethod
    def of(cls, rows: pa.Table, window_size: int) -> Self:
        rows = rows.sort_by("time").combine_chunks()
        times = event_times(rows)[-100:].tolist()
        return cls(_by_window(rows, window_size), PartitionClock().after(times, times[-1]).time)

    def write(self, store: Store, window_size: int) -> Catalog:
        rows, labels = zip(*map(split_labels, self.windows.values()), strict=True)
        timed = _by_window(pa.concat_tables(labels).sort_by("time"), window_size)
        return Catalog(
            [RowFile.write(store, table, window_size) for table in rows],
            [LabelFile.write(store, table) for table in timed.values()],
        )


@dataclass
class Replay:
    policy: Policy
    commits: list[WindowCommitted] = field(default_factory=list)
    closings: list[WindowClosed] = field(default_factory=list)
    scores: dict[int, Scores] = field(default_factory=dict)
    """For each window's rows, by the version live at their time. NaN where there was none."""
    last_model: Model | None = None
    training_cpu_seconds: float = 0
    wall_seconds: float = 0


def replay(
    landed: Landed, policy: Policy, engine: Engine, on_window: Callable[[], None] = lambda: None
) -> Replay:
    began, run, store = time.perf_counter(), Replay(policy), MemoryStore()
    schedule, schema = Schedule.of(policy.config.window), Schema.of(policy.config)
    catalog, log, cache = landed.write(store, schedule.size), CommitLog(store), ArtifactCache(store)
    learner = Learner(policy, engine, Workers(store, schedule.size, schema), cache, schema)

    def score(start: int) -> None:
        live = LiveModels.during(schedule.window(start), log.state.versions, cache)
        run.scores[start] = live.score(landed.windows[start], schema)
        on_window()

    clock = landed.clock
    while clock is not None and (due := schedule.due(catalog, log.state, clock, clock)):
        (event, window), before = due, log.state
        if event == "closed":
            score(window.start)
            run.closings.append(close_window(window, catalog, learner, before.versions))
            log.try_append(run.closings[-1])
            continue
        run.commits.append(
            commit := WindowStep(learner, StepPlanned(window), catalog, before).run()
        )
        if commit.fit_failed:
            raise FitError(commit.reason)
        log.try_append(commit)
        cache.keep_in_use(log.state)
        # Nothing is rolled back here, so only the latest samples are needed.
        store.delete(file.path for file in (before.samples.files if before.samples else ()))
    for start in sorted(landed.windows.keys() - run.scores.keys()):
        score(start)
    run.last_model = cache.model(log.state.live) if log.state.live else None
    run.training_cpu_seconds = learner.training_cpu.seconds
    run.wall_seconds = time.perf_counter() - began
    return run


def _by_window(in_order: pa.Table, window_size: int) -> dict[int, pa.Table]:
    found = np.unique(window_starts(in_order, window_size), return_index=True, return_counts=True)
    return {int(start): in_order.slice(at, count) for start, at, count in zip(*found, strict=True)}
