"""Test-then-train replay: the second driver of the window step, with no store and no broker."""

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
from streamtrain.learning.schedule import Schedule
from streamtrain.learning.scoring import LiveModels
from streamtrain.learning.step import WindowStep
from streamtrain.records.clock import PartitionClock
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times, window_starts
from streamtrain.registry.cache import ArtifactCache
from streamtrain.store.catalog import Catalog, LabelFile, RowFile
from streamtrain.store.commits.entries import StepPlanned, WindowClosed, WindowCommitted
from streamtrain.store.commits.state import CommitState
from streamtrain.store.formats import StoredFile
from streamtrain.store.workers import LocalWorkers


@dataclass(frozen=True)
class Landed:
    """A file's records, laid out as the stream would have landed them."""

    windows: dict[int, pa.Table]
    """By start, with every label that the file has, however late it came."""
    tables: dict[StoredFile, pa.Table]
    catalog: Catalog
    clock: int | None

    @classmethod
    def of(cls, rows: pa.Table, window_size: int) -> Self:
        rows = rows.sort_by("time").combine_chunks()
        windows, tables, catalog = _by_window(rows, window_size), {}, Catalog()
        timed = []
        for start, table in windows.items():
            file = StoredFile(f"rows/{start}", "")
            tables[file], labels = split_labels(table)
            catalog.rows.append(RowFile(file, {start: table.num_rows}))
            timed.append(labels)
        for start, table in _by_window(
            pa.concat_tables(timed).sort_by("time"), window_size
        ).items():
            file = StoredFile(f"labels/{start}", "")
            tables[file] = table
            catalog.labels.append(LabelFile.of(file, table))
        times = event_times(rows)[-100:].tolist()
        return cls(windows, tables, catalog, PartitionClock().after(times, times[-1]).time)


@dataclass
class Replay:
    """One policy's run."""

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
    began, run, state = time.perf_counter(), Replay(policy), CommitState()
    schedule, schema = Schedule.of(policy.config.window), Schema.of(policy.config)
    workers = LocalWorkers(landed.tables.__getitem__, schedule.size, schema)
    cache = ArtifactCache(store=None)
    learner = Learner(policy, engine, workers, cache, schema)

    def score(start: int) -> None:
        live = LiveModels.during(schedule.window(start), state.versions, cache)
        run.scores[start] = live.score(landed.windows[start], schema)
        on_window()

    clock = landed.clock
    while clock is not None and (due := schedule.due(landed.catalog, state, clock, clock)):
        event, window = due
        if event == "closed":
            score(window.start)
            run.closings.append(
                close_window(window, landed.catalog, workers, state.versions, cache)
            )
            state = state.after(run.closings[-1], wall_time=0)
        else:
            run.commits.append(
                WindowStep(learner, StepPlanned(window), landed.catalog, state).run()
            )
            if run.commits[-1].fit_failed:
                raise FitError(run.commits[-1].reason)
            state = state.after(run.commits[-1], wall_time=0)
            cache.keep_in_use(state)
    for start in sorted(landed.windows.keys() - run.scores.keys()):
        score(start)
    run.last_model = cache.model(state.live) if state.live else None
    run.training_cpu_seconds = learner.training_cpu.seconds
    run.wall_seconds = time.perf_counter() - began
    return run


def _by_window(in_order: pa.Table, window_size: int) -> dict[int, pa.Table]:
    found = np.unique(window_starts(in_order, window_size), return_index=True, return_counts=True)
    return {int(start): in_order.slice(at, count) for start, at, count in zip(*found, strict=True)}
