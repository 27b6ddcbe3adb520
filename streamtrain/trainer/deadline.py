"""Gives each fit a deadline and a few retries."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass

import structlog
import xgboost

from streamtrain.boosting.engines.contract import Engine, FitJob
from streamtrain.config.settings import TrainingSettings
from streamtrain.errors import FitError
from streamtrain.ingest.query import STOP_GRACE_SECONDS

_TURN_SECONDS = 0.25

log = structlog.get_logger()


class Stopping(Exception):
    """Leaves a step uncommitted."""


@dataclass
class DeadlineEngine:
    """Fits on a thread that it can leave behind, since a hung fit may ignore being cancelled."""

    engine: Engine
    settings: TrainingSettings
    stop: threading.Event
    check_health: Callable[[], None]
    """Called while a fit runs and after one fails. It raises if the fault is not the fit's."""
    on_failure: Callable[[], None]

    @property
    def name(self) -> str:
        return self.engine.name

    def cancel(self) -> None:
        self.engine.cancel()

    def fit(self, job: FitJob) -> xgboost.Booster:
        for retries_left in range(self.settings.fit_retries, -1, -1):
            try:
                return self._attempt(lambda: self.engine.fit(job))
            except FitError as error:
                self.check_health()
                self.on_failure()
                log.error("a fit failed", reason=str(error), retries_left=retries_left)
                failure = error
        raise failure

    def _attempt(self, fit: Callable[[], xgboost.Booster]) -> xgboost.Booster:
        outcome: Future[xgboost.Booster] = Future()

        def run() -> None:
            try:
                outcome.set_result(fit())
            except Exception as error:  # noqa: BLE001  (raised again on the trainer's thread)
                outcome.set_exception(error)

        threading.Thread(target=run, name="fit", daemon=True).start()
        seconds = self.settings.fit_deadline.total_seconds()
        deadline, stopped_at = time.monotonic() + seconds, None
        try:
            while not wait([outcome], _TURN_SECONDS).done:
                self.check_health()
                now = time.monotonic()
                stopped_at = stopped_at or (now if self.stop.is_set() else None)
                if stopped_at and now >= min(stopped_at + STOP_GRACE_SECONDS, deadline):
                    raise Stopping
                if now >= deadline:
                    raise FitError(f"it passed training.fit_deadline, {seconds:g} s")
        finally:
            if not outcome.done():
                self.engine.cancel()
                wait([outcome], STOP_GRACE_SECONDS / 3)
        return outcome.result()
