"""Keeps the store bounded between steps: retention, compaction, snapshots and sweeping."""

import time

from streamtrain.config.settings import Config
from streamtrain.records.schema import Schema
from streamtrain.store.compaction import compact, sweep
from streamtrain.store.logs import StoreLogs

_SWEEP_SECONDS = 3600


class Housekeeper:
    def __init__(self, config: Config, logs: StoreLogs, schema: Schema, trainer: int) -> None:
        self._config, self._logs, self._schema, self._trainer = config, logs, schema, trainer
        self._step_files = set(logs.commits.state.paths())
        self._done_at: tuple[int, int] | None = None
        self._next_sweep = 0.0

    def maintain(self) -> None:
        logs, state = self._logs, self._logs.commits.state
        if state.open_plan:
            return
        if time.monotonic() >= self._next_sweep:
            self._next_sweep, self._done_at = time.monotonic() + _SWEEP_SECONDS, None
            sweep(logs, self._trainer)
        elif self._done_at != (position := (state.entries, logs.ingest.state.entries)):
            self._done_at, needed = position, set(state.paths())
            logs.store.delete(self._step_files - needed, with_folders=True)
            self._step_files = needed
            compact(logs, self._trainer, self._config, self._schema)
            logs.commits.save_snapshot()
            logs.ingest.save_snapshot()
