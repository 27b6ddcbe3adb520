"""When the trainer does its maintenance: upgrades and erasures before a step, the rest after."""

import time

from streamtrain.config.settings import Config
from streamtrain.maintenance.erasure import Eraser
from streamtrain.maintenance.retention import Retainer, sweep
from streamtrain.maintenance.upgrade import upgrade
from streamtrain.store.logs import StoreLogs
from streamtrain.store.workers import Workers

_SWEEP_SECONDS = 3600
# A backlog brings an erased key's records batch after batch, and each calls for another pass.
_REST_FOR_EACH_SECOND_OF_ERASING = 10


class Housekeeper:
    def __init__(self, config: Config, logs: StoreLogs, workers: Workers, trainer: int) -> None:
        self._logs, self._trainer = logs, trainer
        self._retainer = Retainer(config, logs, workers, trainer)
        self._eraser = Eraser(config, logs, workers, trainer)
        self._done_at = (0, 0)
        self._next_sweep = self._next_erasure = 0.0
        upgrade(config, logs, workers.local, trainer)

    def erase(self, may_rest: bool = False) -> None:
        """Comes before each turn of the scheduler, so that no step learns what is being erased."""
        logs, began = self._logs, time.monotonic()
        has_rested = not may_rest or began >= self._next_erasure
        is_due = logs.commits.state.erasures.is_pending or (logs.ingest.state.traced and has_rested)
        if is_due or self._is_unread_file_back():
            while not self._eraser.run():
                logs.refresh()
            now = time.monotonic()
            self._next_erasure = now + (now - began) * _REST_FOR_EACH_SECOND_OF_ERASING

    def maintain(self) -> None:
        logs, state = self._logs, self._logs.commits.state
        # Retention would drop rows that an erasure has yet to trace.
        if state.progress.open_plan or state.erasures.is_pending:
            return
        if time.monotonic() >= self._next_sweep:
            self._next_sweep, self._done_at = time.monotonic() + _SWEEP_SECONDS, (0, 0)
            sweep(logs, self._trainer)
        elif self._done_at != (position := (state.entries, logs.ingest.state.entries)):
            self._done_at = position
            self._retainer.retain()
            logs.commits.save_snapshot()
            logs.ingest.save_snapshot()

    def _is_unread_file_back(self) -> bool:
        """From a backup. It is looked for before each step and each sweep."""
        state, store = self._logs.commits.state, self._logs.store
        is_time = state.progress.open_plan or time.monotonic() >= self._next_sweep
        return bool(is_time) and any(store.find(path) is not None for path in state.erasures.unread)
