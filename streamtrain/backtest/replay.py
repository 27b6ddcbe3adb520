"""Test-then-train replay: the second driver of the window step, on a store in memory."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.boosting.engines.contract import Engine
from streamtrain.boosting.model import Model, Scores
from streamtrain.config.settings import Config
from streamtrain.entities.lookup import ColumnLookup
from streamtrain.errors import FitError
from streamtrain.labels.advice import count_delays
from streamtrain.labels.join import final_labels, split_labels
from streamtrain.labels.rules import LabelRules, Labels
from streamtrain.learning.learner import Learner
from streamtrain.learning.policy import Policy
from streamtrain.learning.quality.drift import close_window
from streamtrain.learning.scan import LiveModels
from streamtrain.learning.schedule import Schedule
from streamtrain.learning.step import WindowStep
from streamtrain.records.clock import PartitionClock
from streamtrain.records.keys import hash_text
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times, window_starts, with_order
from streamtrain.registry.models import ArtifactCache
from streamtrain.store.backends import MemoryStore
from streamtrain.store.catalog import LabelFile, RowFile
from streamtrain.store.commits.entries import StepPlanned, WindowClosed, WindowCommitted
from streamtrain.store.commits.log import CommitState
from streamtrain.store.indexing import index_next
from streamtrain.store.ingest_log import Ingested
from streamtrain.store.logs import StoreLogs
from streamtrain.store.workers import Workers

_WINDOWS_AN_ENTRY = 100


@dataclass(frozen=True)
class Landed:
    """A file's records, by window."""

    windows: dict[int, pa.Table]
    """Each window's rows, by its start. A row's `offset` is its place in the file."""
    truth: dict[int, Labels]
    """The rows' labels in hindsight, however late they came. A record's later copies have none."""
    fraud_delays: Counter[int]
    clock: int | None
    reports: pa.Table | None = None
    """The labels from another file."""

    @classmethod
    def of(cls, rows: pa.Table, config: Config, reports: pa.Table | None = None) -> Self:
        rows = with_order(rows, 0, rows["row"]).drop_columns("row").sort_by("time").combine_chunks()
        rules, times = LabelRules.of(config), event_times(rows)[-100:].tolist()
        windows, (truth, delays) = (
            _by_window(rows, rules.window_size),
            final_labels(rows, rules, reports),
        )
        parts = np.split(truth, np.cumsum([len(table) for table in windows.values()])[:-1])
        clock = PartitionClock().after(times, times[-1]).time
        return cls(
            windows, dict(zip(windows, parts, strict=True)), count_delays(delays), clock, reports
        )

    def write(self, logs: StoreLogs, workers: Workers) -> None:
        """Lands and indexes the records, as a stream that is catching up would have."""
        tables = iter(self.windows.values())
        while some := list(islice(tables, _WINDOWS_AN_ENTRY)):
            rows, timed = zip(*map(split_labels, some), strict=True)
            row_files = [RowFile.write(logs.store, table, workers.window_size) for table in rows]
            label_files = [LabelFile.write(logs.store, t) for t in [pa.concat_tables(timed)] if t]
            logs.append(Ingested(row_files=row_files, label_files=label_files))
        if self.reports:
            logs.append(Ingested(label_files=[LabelFile.write(logs.store, self.reports)]))
        while index_next(logs, workers, logs.ingest.state.entries, trainer=None):
            pass


@dataclass
class Replay:
    policy: Policy
    commits: list[WindowCommitted] = field(default_factory=list)
    closings: list[WindowClosed] = field(default_factory=list)
    scores: dict[int, Scores] = field(default_factory=dict)
    """For each window's rows, by the version live at their time. NaN where there was none."""
    versions: dict[int, NDArray[np.int64]] = field(default_factory=dict)
    """For each window's rows, the version that scored them, or 0."""
    last_model: Model | None = None
    training_cpu_seconds: float = 0
    wall_seconds: float = 0


def replay(
    landed: Landed, policy: Policy, engine: Engine, on_window: Callable[[], None] = lambda: None
) -> Replay:
    began, run, logs = time.perf_counter(), Replay(policy), StoreLogs(MemoryStore())
    schedule, schema = Schedule.of(policy.config.window), Schema.of(policy.config)
    log, cache, workers = (
        logs.commits,
        ArtifactCache(logs.store),
        Workers(logs.store, schedule.size, schema),
    )
    landed.write(logs, workers)
    secret = hash_text(f"memory {policy.config.training.seed}").to_bytes(8)
    catalog, learner = (
        logs.ingest.state.catalog,
        Learner(policy, engine, workers, cache, schema, secret=secret),
    )

    def score(start: int) -> None:
        live = LiveModels.during(schedule.window(start), log.state.versions, cache)
        with_columns = ColumnLookup(logs.store, log.state.memory, schema, schedule.size)
        run.scores[start] = live.score(with_columns(landed.windows[start]), schema)
        run.versions[start] = np.r_[0, live.numbers].astype(np.int64)[
            live.places(landed.windows[start]) + 1
        ]
        on_window()

    clock = landed.clock
    while clock is not None and (due := schedule.due(catalog, log.state, clock, clock)):
        (event, window), before = due, log.state
        if event == "closed":
            score(window.start)
            run.closings.append(close_window(window, catalog, learner, before))
            log.try_append(run.closings[-1])
            continue
        plan = StepPlanned(window, logs.ingest.state.entries)
        run.commits.append(commit := WindowStep(learner, plan, catalog, before).run())
        if commit.fit_failed:
            raise FitError(commit.reason)
        log.try_append(commit)
        cache.keep_in_use(log.state)
        logs.store.delete(_in_use(before) - _in_use(log.state))
    for start in sorted(landed.windows.keys() - run.scores.keys()):
        score(start)
    run.last_model = cache.model(log.state.live)
    run.training_cpu_seconds = learner.training_cpu.seconds
    run.wall_seconds = time.perf_counter() - began
    return run


def _in_use(state: CommitState) -> set[str]:
    """Nothing is rolled back in a backtest, so it needs no older samples or versions."""
    files = [*(state.samples.files if state.samples else ()), *(held.rows for held in state.held)]
    files += (version.model.booster for version in state.versions.in_use)
    files += (version.model.manifest for version in state.versions.kept.values())
    return {file.path for file in (*files, *state.memory.files())}


def _by_window(in_order: pa.Table, window_size: int) -> dict[int, pa.Table]:
    found = np.unique(window_starts(in_order, window_size), return_index=True, return_counts=True)
    return {int(start): in_order.slice(at, count) for start, at, count in zip(*found, strict=True)}
