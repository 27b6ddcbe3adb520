"""Test-then-train replay: the second driver of the window step, on a store in memory."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.backtest.declines import (
    can_block,
    final_actions,
    secret_of,
    simulates_declines,
    with_declines,
)
from streamtrain.boosting.engines.contract import Engine
from streamtrain.boosting.model import Model, Scores
from streamtrain.config.settings import Config
from streamtrain.decisions.actions import Actions
from streamtrain.decisions.review_budget import ReviewBudget
from streamtrain.decisions.rulebook import Rulebook
from streamtrain.decisions.scoring import Scored, Scoring
from streamtrain.decisions.surges import SurgeFinder, suspects_among
from streamtrain.errors import FitError
from streamtrain.features.aggregates.event_log import EventLog
from streamtrain.features.aggregates.publisher import Publisher
from streamtrain.features.aggregates.summary import warn_of_empty_aggregates
from streamtrain.features.columns import Columns
from streamtrain.labels.advice import count_delays
from streamtrain.labels.join import final_labels, split_labels
from streamtrain.labels.ripeness import Ripeness
from streamtrain.labels.rules import LabelRules
from streamtrain.labels.standing import Labels
from streamtrain.labels.weights import weighed
from streamtrain.learning.learner import CpuMeter, Learner
from streamtrain.learning.policy import Policy
from streamtrain.learning.quality.drift import close_window
from streamtrain.learning.schedule import Schedule
from streamtrain.learning.step import WindowStep
from streamtrain.records.clock import PartitionClock
from streamtrain.records.label_parser import AT_ONCE
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times, window_starts, with_column, with_order
from streamtrain.records.times import DAY
from streamtrain.registry.models import ArtifactCache
from streamtrain.store.backends import MemoryStore
from streamtrain.store.catalog import EventFile, LabelFile, RowFile
from streamtrain.store.commits.controls import Controls
from streamtrain.store.commits.entries import (
    StepPlanned,
    TrainerStarted,
    WindowClosed,
    WindowCommitted,
)
from streamtrain.store.commits.log import CommitState
from streamtrain.store.commits.surges import Surge
from streamtrain.store.indexing import index_next
from streamtrain.store.ingest_log import Ingested
from streamtrain.store.logs import StoreLogs
from streamtrain.store.workers import Workers

_WINDOWS_AN_ENTRY = 100
NO_CONTROLS = Controls()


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
    """The labels from other files."""
    ripeness: Ripeness | None = None
    has_label_times: bool = False
    events: Mapping[str, pa.Table] = field(default_factory=dict)
    """By stream."""

    @classmethod
    def of(
        cls,
        rows: pa.Table,
        config: Config,
        reports: pa.Table | None = None,
        events: Mapping[str, pa.Table] | None = None,
    ) -> Self:
        rows = with_order(rows, 0, rows["row"]).drop_columns("row").sort_by("time").combine_chunks()
        rules, times = LabelRules.of(config), event_times(rows)[-100:].tolist()
        windows = _by_window(weighed(rows, rules), rules.window_size)
        truth, delays = final_labels(rows, rules, reports)
        parts = np.split(truth, np.cumsum([len(table) for table in windows.values()])[:-1])
        clock = PartitionClock().after(times, times[-1]).time
        told_at = window_starts(rows, rules.window_size) + rules.window_size + delays
        ripeness = (
            Ripeness.of(event_times(rows), truth, told_at) if config.task == "binary" else None
        )
        is_timed = rows["label_time"].null_count < len(rows) or bool(
            (told_at > event_times(rows) + AT_ONCE).any()
        )
        by_window, counted = (
            dict(zip(windows, parts, strict=True)),
            count_delays(delays[truth == 1]),
        )
        return cls(windows, by_window, counted, clock, reports, ripeness, is_timed, events or {})

    def review_budget(self, config: Config) -> ReviewBudget | None:
        days = (event_times(rows) // DAY for rows in self.windows.values())
        numbers, counts = np.unique(np.concatenate(list(days)), return_counts=True)
        totals = dict(zip(numbers.tolist(), counts.tolist(), strict=True))
        return ReviewBudget.of(config.decision, totals=totals)

    def joined(self, by_window: Mapping[int, NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate([by_window[start] for start in self.windows])

    def in_file_order(self, values: NDArray[Any], rows: int, fill: float = np.nan) -> NDArray[Any]:
        """From one value for each row, window after window."""
        found = np.full((rows, *values.shape[1:]), fill, values.dtype)
        found[np.concatenate([table["offset"] for table in self.windows.values()])] = values
        return found

    def write(self, logs: StoreLogs, workers: Workers) -> None:
        """Lands and indexes the records, as a stream that is catching up would have."""
        tables = iter(self.windows.values())
        while some := list(islice(tables, _WINDOWS_AN_ENTRY)):
            _land(logs, workers, some, None)
        _land(logs, workers, [], self.reports)
        self.write_events(logs)
        _index(logs, workers)

    def write_events(self, logs: StoreLogs) -> None:
        files = [EventFile.write(logs.store, own, name, ()) for name, own in self.events.items()]
        if files:
            logs.append(Ingested(event_files=files))


def _land(
    logs: StoreLogs, workers: Workers, windows: list[pa.Table], reports: pa.Table | None
) -> None:
    parts = [split_labels(rows.drop_columns("weight")) for rows in windows]
    row_files = [RowFile.write(logs.store, rows, workers.window_size) for rows, _ in parts]
    timed = list(filter(None, (*(moved for _, moved in parts), reports)))
    label_files = [LabelFile.write(logs.store, pa.concat_tables(timed))] if timed else []
    logs.append(Ingested(row_files=row_files, label_files=label_files))


def _index(logs: StoreLogs, workers: Workers) -> None:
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
    outcomes: dict[int, pa.Table] = field(default_factory=dict)
    """Each window's rows `with_outcomes`."""
    actions: dict[int, Actions] = field(default_factory=dict)
    """UNDECIDED where no version was live, or nothing decides."""
    surges: dict[tuple[str, int, int], Surge] = field(default_factory=dict)
    declined: dict[int, pa.Table] = field(default_factory=dict)
    """If declining is simulated, each window's rows with their outcomes and chances."""
    last_model: Model | None = None
    training_cpu_seconds: float = 0
    wall_seconds: float = 0


def replay(
    landed: Landed,
    policy: Policy,
    engine: Engine,
    on_window: Callable[[], None] = lambda: None,
    cpu: CpuMeter | None = None,
    controls: Controls = NO_CONTROLS,
) -> Replay:
    """`controls` has lists and rules that are in force throughout."""
    began = time.perf_counter()
    driver = _Driver(landed, policy, engine, on_window, cpu or CpuMeter(), controls)
    run = driver.run
    if simulates_declines(policy.config) or can_block(controls):
        driver.land_as_decided()
    else:
        landed.write(driver.logs, driver.learner.workers)
    driver.advance(landed.clock)
    for start in sorted(landed.windows.keys() - run.scores.keys()):
        driver.score(start)
    activity = driver.logs.ingest.state.catalog.activity
    warn_of_empty_aggregates(EventLog(driver.logs.store, activity), driver.learner.row_schema)
    run.last_model = driver.learner.cache.model(driver.logs.commits.state.live)
    run.training_cpu_seconds = driver.learner.training_cpu.seconds
    run.wall_seconds = time.perf_counter() - began
    return run


class _Driver:
    def __init__(
        self,
        landed: Landed,
        policy: Policy,
        engine: Engine,
        on_window: Callable[[], None],
        cpu: CpuMeter,
        controls: Controls,
    ) -> None:
        self._controls, self._finder = controls, SurgeFinder()
        self._budget = landed.review_budget(policy.config)
        self._landed, self._config, self._on_window = landed, policy.config, on_window
        self.run, self.logs = Replay(policy), StoreLogs(MemoryStore())
        self._schedule = Schedule.of(policy.config.window)
        schema = Schema.of(policy.config)
        store = self.logs.store
        workers = Workers(store, self._schedule.size, schema)
        started = TrainerStarted(schema, self._schedule.size, secret_of(policy.config))
        self.logs.commits.try_append(started)
        self.learner = Learner(policy, engine, workers, ArtifactCache(store), schema, cpu)
        self._publisher = Publisher(policy.config, self.logs, workers, is_kept=False)

    def advance(self, clock: int | None) -> None:
        """Closes and steps through all that is due by then."""
        logs, log, learner = self.logs, self.logs.commits, self.learner
        catalog = logs.ingest.state.catalog
        while clock is not None and (due := self._schedule.due(catalog, log.state, clock, clock)):
            (event, window), before = due, log.state
            if event == "closed":
                if window.start not in self.run.scores:
                    self.score(window.start)
                self.run.closings.append(close_window(window, catalog, learner, before))
                log.try_append(self.run.closings[-1])
                continue
            self._publisher.checkpoint(window.end)
            plan = StepPlanned(window, logs.ingest.state.entries)
            self.run.commits.append(commit := WindowStep(learner, plan, catalog, before).run())
            if commit.fit_failed:
                raise FitError(commit.reason)
            log.try_append(commit)
            learner.cache.keep_in_use(log.state)
            logs.store.delete(_in_use(before) - _in_use(log.state))

    def score(self, start: int) -> Scored:
        state, run, learner = self.logs.commits.state, self.run, self.learner
        window, catalog = self._schedule.window(start), self.logs.ingest.state.catalog
        self._publisher.checkpoint(window.end)
        columns = Columns.of(self.logs.store, state, catalog, self._config, learner.row_schema)
        controls = msgspec.structs.replace(self._controls, bars=state.controls.bars)
        rulebook = Rulebook.of(controls, learner.row_schema, state.secret, self._budget)
        scoring = Scoring.during(
            window, state.versions, learner.cache, self._config, columns, rulebook
        )
        scored = scoring(self._landed.windows[start])
        run.scores[start] = scored.scores
        run.versions[start] = scored.versions
        run.outcomes[start] = with_column(
            scored.with_outcomes(), "features", self._landed.windows[start]["features"]
        )
        run.actions[start] = final_actions(scored, state.secret)
        if learner.row_schema.entities:
            found = self._finder.add(
                suspects_among(scored, scoring, learner.row_schema, state.secret)
            )
            run.surges |= {surge.identity: surge for surge in found}
        self._on_window()
        return scored

    def land_as_decided(self) -> None:
        """Each window is scored before it lands, since its scores decide which labels it gets."""
        run, landed, workers = self.run, self._landed, self.learner.workers
        landed.write_events(self.logs)
        for start, rows in landed.windows.items():
            self.advance(landed.clock and min(start + self._schedule.size - 1, landed.clock))
            self._publisher.foresee(with_column(rows, "label", np.full(len(rows), np.nan, "f4")))
            rows, is_declined = with_declines(rows, self.score(start), self._config)
            if simulates_declines(self._config):
                run.declined[start] = rows
            passed = rows["id"].filter(~is_declined).combine_chunks()
            reports = landed.reports and landed.reports.filter(
                pc.is_in(landed.reports["id"], passed)
            )
            _land(self.logs, workers, [rows], reports)
            _index(self.logs, workers)


def _in_use(state: CommitState) -> set[str]:
    """Nothing is rolled back in a backtest, so it needs no older samples or versions."""
    files = [
        *(state.samples.files if state.samples else ()),
        *(held.rows for held in state.held.waiting),
    ]
    files += (version.model.booster for version in state.versions.in_use)
    files += (version.model.manifest for version in state.versions.kept.values())
    return {file.path for file in files}


def _by_window(in_order: pa.Table, window_size: int) -> dict[int, pa.Table]:
    found = np.unique(window_starts(in_order, window_size), return_index=True, return_counts=True)
    return {int(start): in_order.slice(at, count) for start, at, count in zip(*found, strict=True)}
