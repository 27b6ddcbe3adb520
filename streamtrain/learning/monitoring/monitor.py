"""Brings the open windows' figures up to date with what has landed."""

import time
from dataclasses import dataclass

from streamtrain.learning.learner import Learner
from streamtrain.learning.monitoring.shadow import ShadowTotals
from streamtrain.learning.monitoring.update import MonitoringUpdate
from streamtrain.learning.schedule import Schedule
from streamtrain.records.times import EARLIEST, NEVER
from streamtrain.store.indexing import index_next
from streamtrain.store.logs import StoreLogs

# It rests between updates, so that they take at most a tenth of the trainer's time.
_LEAST_REST_SECONDS, _RESTS_AN_UPDATE = 10, 9


@dataclass
class Monitor:
    """Says when to update. A window must be scored while its rows and versions are still kept."""

    logs: StoreLogs
    trainer: int | None
    _seen: tuple[object, ...] | None = None
    _idle_through: int = 0
    """The last ingest entry that an idle update has covered."""
    _rests_until: float = 0

    def __post_init__(self) -> None:
        self._shadow_totals = ShadowTotals(self.logs.store)

    def is_due(self, learner: Learner, clock: int) -> bool:
        """After a step, once a window has become complete, and after a repair or a new shadow."""
        if not self._is_needed(learner):
            return False
        return self._seen != self._position(self._complete_before(learner, clock))

    def has_news(self, learner: Learner, may_rest: bool) -> bool:
        if not self._is_needed(learner) or (may_rest and time.monotonic() < self._rests_until):
            return False
        landed = self.logs.ingest.state.catalog.landed_after(self._idle_through)
        return bool(landed) and self._has_anything_to_measure(learner)

    def update(self, learner: Learner, clock: int, entry: int, incomplete_after: int) -> None:
        """With what had landed by that ingest entry.

        Unless `incomplete_after` is NEVER, it also scores the incomplete windows that end after it.
        """
        began = time.monotonic()
        if self.logs.ingest.state.monitoring.is_repaired:
            self._idle_through = 0  # maintenance may have dropped an unclosed window's predictions
        while index_next(self.logs, learner.workers, entry, self.trainer):
            pass
        complete_before = self._complete_before(learner, clock)
        update = MonitoringUpdate(
            learner, self.logs, self.trainer, entry, complete_before, self._shadow_totals
        )
        is_done = update.run(incomplete_after)
        if is_done:
            self._seen = self._position(complete_before)
        if incomplete_after != NEVER:
            self._idle_through = entry if is_done else self._idle_through
            self._rests_until = time.monotonic() + rest_after(began)

    def _is_needed(self, learner: Learner) -> bool:
        """Other tasks take no late labels, so their steps' figures are final."""
        is_binary = learner.policy.config.task == "binary"
        return is_binary or bool(self.logs.commits.state.controls.rule_sets)

    def _has_anything_to_measure(self, learner: Learner) -> bool:
        """Otherwise a window can wait until it is complete, when its rows are read anyway."""
        state, schema = self.logs.commits.state, learner.policy.config.schema
        has_controls = state.controls.rule_sets or state.controls.listings
        return bool(state.live or has_controls or schema.served_score or schema.incumbent_score)

    def _position(self, complete_before: int) -> tuple[object, ...]:
        is_repaired = self.logs.ingest.state.monitoring.is_repaired
        state = self.logs.commits.state
        return is_repaired, state.progress.moment, state.versions.shadow, complete_before

    def _complete_before(self, learner: Learner, clock: int) -> int:
        """A window that ends by then has closed, and no version is still to go live during it."""
        state, catalog = self.logs.commits.state, self.logs.ingest.state.catalog
        closed = state.progress.last_closed
        windows = (closed and closed.window, state.progress.covered)
        closed_before = max((window.end for window in windows if window), default=EARLIEST)
        maturing = Schedule.of(learner.policy.config.window).next_to_mature(catalog, state, clock)
        return min(closed_before, maturing.matures) if maturing else closed_before


def rest_after(began: float) -> float:
    """In seconds, after an update that began then on the monotonic clock."""
    return max(_LEAST_REST_SECONDS, _RESTS_AN_UPDATE * (time.monotonic() - began))
