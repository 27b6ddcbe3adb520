"""A file's entity memory: its rows' columns, point in time, and what the stream goes on from."""

import os
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from connectors.errors import StreamtrainError
from streamtrain.batch.staging import StagedRows
from streamtrain.config.settings import Config
from streamtrain.entities.backfill import Backfill, PastRows
from streamtrain.entities.history import unit_of
from streamtrain.entities.update import new_memory
from streamtrain.labels.rules import Labels
from streamtrain.learning.entity_choice import TRIAL_ROWS, EntityChoice, choose_entities
from streamtrain.records.encoding import Encoding
from streamtrain.records.hashing import KeyHasher, as_text
from streamtrain.records.schema import Entity, Schema
from streamtrain.records.spans import overlap
from streamtrain.records.tables import labels, weights_of, window_starts, with_column, with_features
from streamtrain.store.backends import Store
from streamtrain.store.commits.entries import Window
from streamtrain.store.commits.log import CommitState
from streamtrain.store.memory import Memory, MemoryChange, MemoryState


class FileMemory:
    """Building one gives the last of `files` its columns. The others only add to the memory."""

    def __init__(self, config: Config, files: Sequence[StagedRows], state: CommitState) -> None:
        self._config, self._schema, self._staged = config, Schema.of(config), files[-1]
        self._secret = state.memory.secret or os.urandom(32)
        rows = pa.concat_tables(self._slim(t) for staged in files for t in staged.tables())
        rules = self._staged.rules
        past = PastRows(
            window_starts(rows, rules.window_size),
            np.asarray(rows["amount"]),
            labels(rows),
            np.asarray(rows["label_time"].cast(pa.int64()), float),
            rules.presumed(np.full(len(rows), np.nan, np.float32), np.asarray(rows["observed"])),
        )
        self._backfills: dict[Entity, Backfill] = {}
        columns: dict[str, Labels] = {}
        for at, entity in enumerate(self._schema.entities):
            backfill = Backfill(np.asarray(rows[f"key{at}"]), past, config.window, state.exclusions)
            self._backfills[entity] = backfill
            columns |= dict(
                zip(entity.columns(bool(self._schema.amount)), backfill.run().T, strict=False)
            )
        first = len(rows) - sum(map(len, self._staged.tables()))
        self._staged.rewrite(self._with_columns(columns, first))

    def choose(self, encoding: Encoding) -> EntityChoice:
        """On a sample of the training rows."""
        rows = self._staged.sample(TRIAL_ROWS, f"trial {self._config.training.seed}")
        return choose_entities(rows, weights_of(rows), encoding, self._staged.rules.window_size)

    def handed_over(
        self, store: Store, state: CommitState, first: int, last: Window
    ) -> MemoryChange:
        """The file's windows take the place of the stream's. What it learned of others stays."""
        old, cap, size = state.memory, self._config.retention.entity_keys, last.end - last.start
        if old.secret not in (b"", self._secret):
            raise StreamtrainError("the trainer began its entity memory meanwhile: run this again")
        entities, saved, journals = dict(old.entities), [], []
        for entity, backfill in self._backfills.items():
            memory = new_memory(entity, unit_of(self._config.window), len(state.exclusions))
            since, others = last.end, []
            if (before := old.entities.get(entity.name)) and before.fields == entity.fields:
                since = max(since, before.states[-1].since)
                memory = replace(
                    memory,
                    states=before.states,
                    saved_through=before.saved_through,
                    pending=before.pending,
                )
                saved += [
                    replace(w, origin=memory.origin) for w in old.saved if w.origin == before.origin
                ]
                for journal in (j for j in old.journals if j.origin == before.origin):
                    added = store.read_table(journal.file)
                    others.append(
                        added.filter(
                            ~overlap(added["window"], size, [(first, last.end), *state.exclusions])
                        )
                    )
            # Its values are as old as the model has seen them, a label delay and more.
            as_of = MemoryState(since, max(since, last.matures))
            entities[entity.name], _, written = backfill.store(store, memory, as_of, cap, others)
            journals += written
        return MemoryChange(Memory(self._secret, entities, tuple(saved), tuple(journals)))

    def _slim(self, rows: pa.Table) -> pa.Table:
        hasher = KeyHasher(self._secret)
        slim = rows.select(["time", "amount", "label", "label_time", "observed"])
        for at, entity in enumerate(self._schema.entities):
            slim = with_column(slim, f"key{at}", hasher.of_rows(rows, entity.fields))
        return slim

    def _with_columns(self, columns: dict[str, Labels], first: int) -> Iterator[pa.Table]:
        for rows in self._staged.tables():
            own = slice(first, first := first + len(rows))
            hasher = KeyHasher(self._secret)
            found = {n: values[own] for n, values in columns.items()}
            keys = {
                e.key_column: as_text(hasher.of_rows(rows, e.fields)) for e in self._schema.entities
            }
            yield with_features(rows, found | keys)
