"""A request's columns that its record does not have, as features.columns gives them to tables."""

from collections.abc import Callable, Sequence

import numpy as np

from streamtrain.features import frozen_memory
from streamtrain.features.activity.figures import figure_places
from streamtrain.features.activity.lookup import check_published
from streamtrain.features.activity.one_row import RowReader
from streamtrain.records.entities import Figure
from streamtrain.records.hashing import NO_KEY, KeyHasher
from streamtrain.records.parser import ParsedRequest
from streamtrain.records.schema import Schema
from streamtrain.records.values import as_float32
from streamtrain.serving.scoring.activity import ServedActivity
from streamtrain.store.backends import Store
from streamtrain.store.commits.log import CommitState
from streamtrain.store.memory import EntityMemory, MemoryState
from streamtrain.store.sorted_files import Records

RequestColumns = Callable[[ParsedRequest], list[float]]
_Plan = tuple[RowReader, Callable[[Sequence[str | None]], int], list[list[int]], list[int]]
"""A reader, its hash, where each of its keys' fields is in a request, and where each column is."""


class ServedState:
    """All of the store that a score depends on, besides its version."""

    def __init__(self, store: Store) -> None:
        self._store, self.secret, self.activity = store, b"", ServedActivity(store)
        self._memory: dict[str, tuple[EntityMemory, MemoryState, Records]] = {}

    def follow_memory(self, commits: CommitState) -> None:
        """What has been loaded stays, as long as a version may take it."""
        self.secret, memory, runs = (
            commits.secret,
            commits.memory,
            frozen_memory.memory_runs(self._store),
        )
        for name, entity in memory.entities.items():
            state = frozen_memory.state_at(memory, entity, frozen_memory.served_time(commits))
            state = state or MemoryState(0, 0)
            if name not in self._memory or self._memory[name][1] != state:
                files = (listed for run in state.runs for listed in run.files)
                self._memory[name] = (entity, state, runs.latest(map(runs.files.read, files)))

    def forget_memory(self) -> None:
        self._memory = {}

    def columns_for(self, names: Sequence[str], defined: Schema, read: Schema) -> RequestColumns:
        """`read` is what requests are parsed by. Raises if the columns cannot be supplied."""
        if defined.frozen_columns:
            return self._of_memory(names, read)
        return self.activity_for([defined.activity[name].figure for name in names], read)

    def activity_for(self, figures: Sequence[Figure], read: Schema) -> RequestColumns:
        return _ActivityOfRequests(self.activity, figures, read)

    def _of_memory(self, names: Sequence[str], read: Schema) -> RequestColumns:
        frozen_memory.check_kept(self._memory.keys(), tuple(names))
        hasher, memory = KeyHasher(self.secret), self._memory

        def columns(request: ParsedRequest) -> list[float]:
            found, amounts = dict[str, float](), np.array([request.amount], np.float32)
            for name in (entity.name for entity in read.entities):
                entity, state, histories = memory[name]
                key = hasher.of_values(
                    [request.keys[read.key_fields.index(f)] for f in entity.fields]
                )
                [row] = frozen_memory.figures(
                    histories, np.array([key], "u8"), amounts, state, entity.unit
                )
                found |= {
                    f"{name}: {f}": value
                    for f, value in zip(frozen_memory.FIGURES, row, strict=True)
                }
            return [found[name] for name in names]

        return columns


class _ActivityOfRequests:
    def __init__(self, served: ServedActivity, figures: Sequence[Figure], read: Schema) -> None:
        self._served, self._read = served, read
        self._figures = figures
        check_published(served.reader.layout if served.reader else None, read.entities)
        assert served.reader is not None
        self._plan = self._planned(served.reader)

    def __call__(self, request: ParsedRequest) -> list[float]:
        if (latest := self._served.reader) is not self._plan[0] and latest:
            self._follow(latest)
        reader, hashed, fields, places = self._plan
        texts = request.keys
        keys = [hashed([texts[at] for at in own]) if own else NO_KEY for own in fields]
        self._served.note_request(request.time)
        as_of = reader.as_of(request.time)
        row = reader.columns(keys, request.time, as_float32(request.amount), as_of)
        return [row[at] for at in places]

    def _follow(self, reader: RowReader) -> None:
        if reader.layout == self._plan[0].layout:
            self._plan = (reader, *self._plan[1:])
        elif {entity.fields for entity in self._read.entities} <= set(reader.layout.keys):
            self._plan = self._planned(reader)

    def _planned(self, reader: RowReader) -> _Plan:
        layout, wanted = reader.layout, {entity.fields for entity in self._read.entities}
        place_of = self._read.key_fields.index
        fields = [[*map(place_of, key)] if key in wanted else [] for key in layout.keys]
        places = [figure_places(layout)[figure] for figure in self._figures]
        return reader, layout.hasher.of_key, fields, places
