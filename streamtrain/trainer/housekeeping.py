"""Keeps the store bounded between steps: retention, compaction, snapshots and sweeping."""

import time
from functools import partial

from streamtrain.config.settings import Config
from streamtrain.store.compaction import Compactor, sweep
from streamtrain.store.logs import StoreLogs
from streamtrain.store.workers import Workers
from streamtrain.trainer.erasure import Erasure

_SWEEP_SECONDS = 3600


class Housekeeper:
    def __init__(self, config: Config, logs: StoreLogs, workers: Workers, trainer: int) -> None:
        self._logs, self._trainer = logs, trainer
        self._erasure = partial(Erasure, logs, config, workers, trainer)
        self._compactor = Compactor(logs, trainer, config, workers)
        self._step_files = set(logs.commits.state.paths())
        self._done_at = (0, 0)
        self._next_sweep = 0.0

    def maintain(self) -> None:
        logs, state = self._logs, self._logs.commits.state
        if state.open_plan:
            return
        if state.erasures.asked_at is not None:
            self._erasure().run()
        elif time.monotonic() >= self._next_sweep:
            self._next_sweep, self._done_at = time.monotonic() + _SWEEP_SECONDS, (0, 0)
            sweep(logs, self._trainer)
        elif self._done_at != (position := (state.entries, logs.ingest.state.entries)):
            if self._done_at[0] != state.entries:
                needed = set(state.paths())
                logs.store.delete(self._step_files - needed, with_folders=True)
                self._step_files = needed
            self._done_at = position
            self._compactor.compact()
            logs.commits.save_snapshot()
            logs.ingest.save_snapshot()
