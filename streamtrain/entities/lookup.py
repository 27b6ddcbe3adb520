"""Gives rows their entity columns: those of the memory as it stood when their window began."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.entities.history import COLUMNS, columns_of_rows
from streamtrain.entities.update import histories
from streamtrain.records.encoding import Matrix
from streamtrain.records.hashing import KeyHasher, as_text
from streamtrain.records.keys import Keys
from streamtrain.records.schema import Entity, Schema
from streamtrain.records.tables import window_starts, with_features, with_segments
from streamtrain.store.backends import Store
from streamtrain.store.commits.log import CommitState
from streamtrain.store.memory import EntityMemory, Memory, MemoryState, Run
from streamtrain.store.runs import Runs


@dataclass(frozen=True)
class ColumnLookup:
    """Any process can use one, and reads only the records of its rows' keys."""

    store: Store
    memory: Memory
    schema: Schema
    window_size: int

    def __call__(self, rows: pa.Table, at: int | None = None) -> pa.Table:
        """With `at`, every row gets the memory of that time, whatever its own."""
        if not self.schema.entities:
            return rows
        latest = (state for entity in self.memory.entities.values() for state in entity.states[-1:])
        Runs(self.store).files.keep_cached(
            f for state in latest for run in state.runs for f in run.files
        )
        starts = window_starts(rows, self.window_size) if at is None else np.full(len(rows), at)
        found: dict[str, object] = {}
        hashes, hasher = {}, KeyHasher(self.memory.secret)
        for entity in self.schema.entities:
            names = entity.columns(bool(self.schema.amount))
            keys = hasher.of_rows(rows, entity.fields)
            hashes[entity.key_column] = as_text(keys)
            found |= dict(zip(names, self._columns(entity, keys, rows, starts).T, strict=False))
        return with_features(rows, found | hashes)

    def _columns(
        self, entity: Entity, keys: Keys, rows: pa.Table, starts: NDArray[np.int64]
    ) -> Matrix:
        found = np.full((len(rows), COLUMNS), np.nan, np.float32)
        if (
            memory := self.memory.entities.get(entity.name)
        ) is None or memory.fields != entity.fields:
            return found
        amounts = np.asarray(rows["amount"])
        for start in np.unique(starts).tolist():
            own = starts == start
            if state := self._state_for(memory, start):
                records = histories(self.store, state, keys[own], memory.unit)
                found[own] = columns_of_rows(
                    records, keys[own], amounts[own], state.clock, memory.unit
                )
        return found

    def _state_for(self, memory: EntityMemory, start: int) -> MemoryState | None:
        if start > memory.saved_through:
            return memory.state_at(start)
        saved = (
            w for w in reversed(self.memory.saved) if w.start == start and w.origin == memory.origin
        )
        return next((MemoryState(start, w.clock, (Run(w.files, 0),)) for w in saved), None)


def for_a_sample(lookup: ColumnLookup, rows: pa.Table) -> pa.Table:
    return with_segments(lookup(rows), lookup.schema)


def served_time(state: CommitState) -> int:
    """The start of the window that the stream is in, whose memory a server uses."""
    size = state.started.window_size if state.started else 1
    sinces = (entity.states[-1].since for entity in state.memory.entities.values() if entity.states)
    latest = max(sinces, default=0)
    return max(
        latest - latest % size,
        state.progress.last_closed.window.end if state.progress.last_closed else -(2**62),
    )


def current_columns(
    store: Store, state: CommitState, schema: Schema
) -> Callable[[pa.Table], pa.Table]:
    """What a server would give rows now. `schema` is one `for_scoring`."""
    return partial(ColumnLookup(store, state.memory, schema, 1), at=served_time(state))
