"""A request's columns that its record does not have, as features.columns gives them to tables."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from streamtrain.config.settings import Config
from streamtrain.features import frozen_memory
from streamtrain.features.aggregates.one_row import Answer, Question, RowReader
from streamtrain.features.aggregates.plan import Lookup, check_published, is_published, lookups_for
from streamtrain.records.aggregates import Figure
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.parser import ParsedRequest
from streamtrain.records.schema import Schema
from streamtrain.records.values import as_float32
from streamtrain.serving.activity.served import ServedActivity
from streamtrain.store.backends import Store
from streamtrain.store.commits.log import CommitState
from streamtrain.store.memory import EntityMemory, MemoryState
from streamtrain.store.sorted_files import Records

Asked = tuple[RowReader, Question] | tuple[None, Answer]
"""A request's columns. Those of activity are read later, all of a request's together."""
RequestColumns = Callable[[ParsedRequest], Asked]
NO_COLUMNS: Asked = (None, Answer([]))

# Bounds the states that are held at once for a large request.
_QUESTIONS_AT_A_TIME = 500


def answers_to(asked: Sequence[Asked]) -> list[Answer]:
    answers: list[Any] = [own for _, own in asked]
    places = [at for at, (reader, _) in enumerate(asked) if reader]
    for reader, run in groupby(places, lambda at: asked[at][0]):
        assert reader is not None
        while some := list(islice(run, _QUESTIONS_AT_A_TIME)):
            for at, answer in zip(some, reader.answers([answers[at] for at in some]), strict=True):
                answers[at] = answer
    return answers


class ServedState:
    """All of the store that a score depends on, besides its version."""

    def __init__(self, store: Store, config: Config) -> None:
        self._store, self.secret, self.activity = store, b"", ServedActivity(store, config)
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
        return self.activity_for({name: defined.activity[name].figure for name in names}, read)

    def activity_for(self, columns: Mapping[str, Figure], read: Schema) -> RequestColumns:
        return _ActivityOfRequests(self.activity, columns, read)

    def as_trained(self, reader: Schema) -> Schema:
        """With the trainer's lag and aggregates, whatever this server's config says of them."""
        layout = self.activity.layout
        return (
            replace(reader, definitions=replace(layout.definitions, measures=()))
            if layout
            else reader
        )

    def _of_memory(self, names: Sequence[str], read: Schema) -> RequestColumns:
        frozen_memory.check_kept(self._memory.keys(), tuple(names))
        hasher, memory = KeyHasher(self.secret), self._memory

        def columns(request: ParsedRequest) -> Asked:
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
            return None, Answer([found[name] for name in names])

        return columns


class _Plan(NamedTuple):
    reader: RowReader
    lookups: Sequence[Lookup]
    hashed: Callable[[Sequence[str | None]], int]


class _ActivityOfRequests:
    def __init__(self, served: ServedActivity, columns: Mapping[str, Figure], read: Schema) -> None:
        self._served, self._figures = served, tuple(columns.values())
        check_published(columns, served.layout)
        assert served.reader is not None
        self._plan = self._planned(served.reader)
        keys = dict.fromkeys(key for figure in self._figures for key in figure.keys)
        self._places = [(key, [*map(read.key_fields.index, key)]) for key in keys]

    def __call__(self, request: ParsedRequest) -> Asked:
        if (latest := self._served.reader) is not self._plan.reader and latest:
            self._follow(latest)
        reader, lookups, hashed = self._plan
        texts = request.keys
        keys = {key: hashed([texts[at] for at in places]) for key, places in self._places}
        self._served.note_request(request.time)
        time = reader.first_attempt(request.id, keys, request.time)
        amount = as_float32(request.amount)
        return reader, Question.of(lookups, len(self._figures), keys, time, amount)

    def _follow(self, reader: RowReader) -> None:
        if reader.layout is self._plan.reader.layout:
            self._plan = self._plan._replace(reader=reader)
        elif all(is_published(figure, reader.layout) for figure in self._figures):
            self._plan = self._planned(reader)

    def _planned(self, reader: RowReader) -> _Plan:
        layout = reader.layout
        return _Plan(reader, lookups_for(self._figures, layout), layout.log.hasher.of_key)
