"""Closes, plans and steps through windows as they fall due, one log entry at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import structlog

from connectors.memory import release_freed_memory
from streamtrain.learning.learner import Learner
from streamtrain.learning.quality.drift import close_window
from streamtrain.learning.schedule import Schedule
from streamtrain.learning.step import WindowStep
from streamtrain.records.times import iso
from streamtrain.store.commits.entries import Fit, StepPlanned, WindowCommitted
from streamtrain.store.logs import Ledger
from streamtrain.trainer.stream_clock import Progress

log = structlog.get_logger()


@dataclass(frozen=True)
class Stepper:
    learner: Learner
    ledger: Ledger
    progress: Progress
    trainer: int
    on_fit: Callable[[Fit], None]

    def do_what_is_due(self, read_everything: bool) -> bool:
        """False if nothing was."""
        learner, registry = self.learner, self.ledger.registry
        if plan := registry.state.open_plan:
            self._step(plan)
            return True
        if (clock := self.progress.clock(read_everything)) is None:
            return False
        labels_read_to = self.progress.labels_read_to(clock, read_everything)
        # Taken after the clocks, since ingest goes on and they must not be ahead of it.
        state, ingest = registry.state, self.ledger.ingest
        schedule = Schedule.of(learner.policy.config.window)
        match schedule.due(ingest.inventory, state, clock, labels_read_to):
            case ("closed", window):
                closed = close_window(
                    window, ingest.inventory, learner.workers, state.lineup, learner.shelf
                )
                registry.append_as(self.trainer, closed)
            case ("matured", window):
                # Record what the step will read, so that a retry reads the same.
                offsets = {name: read.offsets for name, read in ingest.topics.items()}
                registry.append_as(self.trainer, StepPlanned(window, ingest.entries, offsets))
            case None:
                return False
        return True

    def _step(self, plan: StepPlanned) -> None:
        registry, inventory = self.ledger.registry, self.ledger.ingest.inventory
        version = registry.state.lineup.count + 1
        with structlog.contextvars.bound_contextvars(
            window=iso(plan.window.start), version=version
        ):
            commit = WindowStep(self.learner, plan, inventory, registry.state).run()
            # If an operator acted meanwhile, the plan stays open and the step runs again.
            if registry.append_as(self.trainer, commit):
                if commit.version:
                    self.on_fit(commit.version.fit)
                _log_commit(commit)
        self.learner.shelf.keep_in_use(registry.state)
        release_freed_memory()


def _log_commit(commit: WindowCommitted) -> None:
    version = commit.version
    is_alarming = commit.held or commit.self_released or (version and version.objection)
    (log.warning if is_alarming or commit.fit_failed else log.info)(
        commit.reason,
        rows=commit.counts.rows,
        auc=commit.quality.auc and round(commit.quality.auc, 4),
        version=version.number if version else None,
        fit_seconds=version.fit.seconds if version else None,
    )
