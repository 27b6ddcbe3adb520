"""Closes, plans and steps through windows as they fall due, one log entry at a time."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from connectors.memory import release_freed_memory
from streamtrain.errors import DamageError
from streamtrain.features.aggregates.publisher import Publisher
from streamtrain.learning.learner import Learner
from streamtrain.learning.monitoring.monitor import Monitor, rest_after
from streamtrain.learning.quality.drift import close_window
from streamtrain.learning.schedule import Schedule
from streamtrain.learning.step import WindowStep
from streamtrain.records.times import EARLIEST, NEVER, iso
from streamtrain.store.commits.entries import Fit, StepPlanned, WindowCommitted
from streamtrain.store.indexing import index_next
from streamtrain.store.logs import StoreLogs
from streamtrain.trainer.stream_clock import StreamClock
from streamtrain.trainer.surge_watch import SurgeWatch

log = structlog.get_logger()


_RETRY_SECONDS = 5


@dataclass
class StepScheduler:
    learner: Learner
    logs: StoreLogs
    stream_clock: StreamClock
    trainer: int
    on_fit: Callable[[Fit], None]
    publisher: Publisher
    damage: str | None = None
    """The damage that steps or figures wait to have mended. Ingest goes on meanwhile."""
    _retry_at: float = 0
    _monitoring_damage: str | None = None
    _monitoring_retry_at: float = 0

    def __post_init__(self) -> None:
        self._watch = SurgeWatch(self.learner, self.logs, self.trainer)
        self._monitor = Monitor(self.logs, self.trainer)

    def run_next(self, read_everything: bool) -> bool:
        """Does the one thing that is due next. False if nothing was due, or could be done."""
        if time.monotonic() < self._retry_at and not read_everything:
            return False
        try:
            did_work = self._run_next(read_everything)
            self.damage = self._monitoring_damage
        except DamageError as error:
            if read_everything:
                raise
            if str(error) != self.damage:
                log.error("training waits for a repair", reason=str(error))
            did_work = False
            self.damage = str(error)
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        return did_work

    def _run_next(self, read_everything: bool) -> bool:
        learner, commits, clocks = self.learner, self.logs.commits, self.stream_clock
        self.publisher.prepare()
        if plan := commits.state.progress.open_plan:
            if not self._index(plan.ingest_entry):
                self.publisher.checkpoint(plan.window.end)
                self._step(plan)
            return True
        if (clock := clocks.clock(read_everything)) is None:
            return False
        labels_read_to = clocks.labels_read_to(clock, read_everything)
        # Taken after the clocks, since ingest goes on and they must not be ahead of it.
        state, ingest = commits.state, self.logs.ingest.state
        schedule = Schedule.of(learner.policy.config.window, self.publisher.is_needed)
        match schedule.due(ingest.catalog, state, clock, labels_read_to, clocks.trusts_gaps):
            case ("closed", window):
                self.publisher.come_back_to(window.start, window.end)
                self.publisher.checkpoint(window.end)
                self._watch.look(window, clock)
                closed = close_window(window, ingest.catalog, learner, commits.state)
                commits.append_as(self.trainer, closed)
                # At once, since retention may drop a window's rows as soon as it has closed.
                while self._update_figures(clock):
                    pass
            case ("matured", window):
                if self._update_figures(clock):
                    return True
                # Record what the step will read, so that a retry reads the same.
                with self.logs.ingest.lock:
                    ingest = self.logs.ingest.state
                commits.append_as(self.trainer, StepPlanned(window, ingest.entries, ingest.offsets))
            case None:
                closing = schedule.next_to_close(ingest.catalog, state, clock)
                through = min(clock, labels_read_to, closing.end - 1 if closing else clock)
                if read_everything:
                    self.publisher.publish()
                # First, so that what follows finds a backlog's columns stored.
                if self.publisher.is_due(through):
                    self.publisher.checkpoint(through)
                    return True
                if closing and (read_everything or self._watch.is_rested):
                    self._watch.look(closing, clock)
                return self._update_figures(clock, is_idle=True, may_rest=not read_everything)
        return True

    def _update_figures(self, clock: int, is_idle: bool = False, may_rest: bool = True) -> bool:
        """False if there was nothing to do. Damage to the figures' own files stops no step."""
        monitor, learner = self._monitor, self.learner
        if time.monotonic() < self._monitoring_retry_at:
            return False
        has_news = is_idle and monitor.has_news(learner, may_rest)
        if not (has_news or monitor.is_due(learner, clock)):
            return False
        with self.logs.ingest.lock:
            entry = self.logs.ingest.state.entries
        self.publisher.publish()
        # While a backlog is read, only the current window is worth scoring before its time.
        incomplete_after = clock if may_rest else EARLIEST
        began = time.monotonic()
        try:
            monitor.update(learner, clock, entry, incomplete_after if has_news else NEVER)
        except DamageError as error:
            if str(error) != self._monitoring_damage:
                log.error("the figures wait for a repair", reason=str(error))
            self._monitoring_damage = str(error)
            self._monitoring_retry_at = time.monotonic() + rest_after(began)
            return False
        self._monitoring_damage = None
        return True

    def _index(self, through: int) -> bool:
        return index_next(self.logs, self.learner.workers, through, self.trainer)

    def _step(self, plan: StepPlanned) -> None:
        commits, catalog = self.logs.commits, self.logs.ingest.state.catalog
        version = commits.state.versions.count + 1
        with structlog.contextvars.bound_contextvars(
            window=iso(plan.window.start), version=version
        ):
            commit = WindowStep(self.learner, plan, catalog, commits.state).run()
            # If an operator acted meanwhile, the plan stays open and the step runs again.
            if commits.append_as(self.trainer, commit):
                if commit.version:
                    self.on_fit(commit.version.fit)
                _log_commit(commit)
        self.learner.cache.keep_in_use(commits.state)
        release_freed_memory()


def _log_commit(commit: WindowCommitted) -> None:
    version = commit.version
    is_alarming = (
        commit.held or commit.newly_held or commit.self_released or (version and version.objection)
    )
    (log.warning if is_alarming or commit.fit_failed else log.info)(
        commit.reason,
        rows=commit.counts.rows,
        auc=commit.quality.auc and round(commit.quality.auc, 4),
        version=version.number if version else None,
        fit_seconds=version.fit.seconds if version else None,
    )
