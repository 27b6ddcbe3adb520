"""The entity memory in a server: 44 bytes for each key, kept up to date off the request path."""

import math
import struct
from bisect import bisect_left
from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from connectors.memory import release_freed_memory
from streamtrain.entities.history import COLUMNS, SUMMARY, columns, is_remembered, summaries
from streamtrain.entities.lookup import served_time
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.schema import Entity
from streamtrain.records.values import FLOAT32_MAX
from streamtrain.serving.scoring.forest import release_gil
from streamtrain.store.backends import Store
from streamtrain.store.commits.log import CommitState
from streamtrain.store.memory import HISTORY, EntityMemory, MemoryState
from streamtrain.store.runs import Runs
from streamtrain.store.sorted_files import Records

_SHARD_KEYS, _MOST_SHARDS = 40_000, 256
_SUMMARY = struct.Struct("<q7f")
# NumPy copies plain bytes many times faster than fields.
_PLAIN = f"V{SUMMARY.itemsize}"
_UNKNOWN = [math.nan] * COLUMNS


class _Shard(NamedTuple):
    keys: memoryview
    summaries: Records


class EntityTable:
    """Each shard is replaced whole, so a request sees a key's old history or its new one."""

    def __init__(self, memory: EntityMemory, secret: bytes, state: MemoryState) -> None:
        self.fields, self.origin, self._unit = memory.fields, state.origin, memory.unit
        self._hash, self._through = KeyHasher(secret).of_values, 0
        self._bits = _bits_for(state)
        self._shards = [_Shard(np.empty(0, np.uint64).data, np.empty(0, SUMMARY))] * 2**self._bits
        self.state: MemoryState | None = None

    def __len__(self) -> int:
        return sum(len(shard.keys) for shard in self._shards)

    def can_follow(self, state: MemoryState) -> bool:
        is_later = self.state is None or state.since >= self.state.since
        return state.origin == self.origin and is_later and _bits_for(state) < self._bits + 3

    def follow(self, store: Store, state: MemoryState) -> None:
        new = [run for run in state.runs if run.through > self._through]
        parts = (
            Runs(store).by_range(new, len(self._shards)) if new else repeat(np.empty(0, HISTORY))
        )
        for at, records in zip(range(len(self._shards)), parts, strict=False):
            self._shards[at] = self._with(self._shards[at], records, state)
            release_gil()
        self.state, self._through = state, max((run.through for run in new), default=self._through)

    def columns(self, values: Sequence[str | None], amount: float) -> list[float]:
        key = self._hash(values)
        keys, found = self._shards[key >> (64 - self._bits)]
        at = bisect_left(keys, key)
        if at == len(keys) or keys[at] != key or self.state is None:
            return _UNKNOWN
        time, *figures = _SUMMARY.unpack_from(found, at * _SUMMARY.size)  # type: ignore[arg-type]
        row = columns(figures, max(self.state.clock - time, 0) / self._unit, amount)
        if abs(row[-1]) > FLOAT32_MAX:
            row[-1] = math.copysign(FLOAT32_MAX, row[-1])
        return row

    def _with(self, shard: _Shard, records: Records, state: MemoryState) -> _Shard:
        keys, found = np.asarray(shard.keys), shard.summaries
        # The newer of two equal keys comes first.
        places = np.searchsorted(keys, records["key"])
        keys = np.insert(keys, places, records["key"])
        found = np.insert(found.view(_PLAIN), places, summaries(records).view(_PLAIN)).view(SUMMARY)
        is_kept = is_remembered({"key": keys, "time": found["time"]}, state, self._unit)
        is_kept[1:] &= keys[1:] != keys[:-1]
        kept = np.flatnonzero(is_kept)
        return _Shard(keys[kept].data, found.take(kept))


class ServedMemory:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.tables: dict[str, EntityTable] = {}
        self.secret = b""

    def follow(self, commits: CommitState) -> None:
        now, memory, self.secret = served_time(commits), commits.memory, commits.secret
        self.tables = {
            name: table for name, table in self.tables.items() if name in memory.entities
        }
        for name, entity in memory.entities.items():
            table, state = self.tables.get(name), entity.state_at(now)
            if state is None or (table is not None and table.state == state):
                continue
            if table is None or not table.can_follow(state):
                table = EntityTable(entity, memory.secret, state)
            table.follow(self._store, state)
            self.tables = self.tables | {name: table}
            release_freed_memory()

    def columns(self, entity: Entity, values: Sequence[str | None], amount: float) -> list[float]:
        table = self.tables.get(entity.name)
        if table is None or table.fields != entity.fields:
            return _UNKNOWN
        return table.columns(values, amount)


def _bits_for(state: MemoryState) -> int:
    shards = sum(run.rows for run in state.runs) // _SHARD_KEYS
    return min(shards, _MOST_SHARDS - 1).bit_length()
