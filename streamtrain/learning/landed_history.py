"""Fills a new entity's memory from the rows that are still landed."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from numpy.typing import NDArray

from streamtrain.entities.backfill import Backfill, PastRows
from streamtrain.entities.history import COLUMNS
from streamtrain.labels.join import distinct_rows
from streamtrain.labels.rules import LabelRules, first_copies
from streamtrain.learning.learner import Learner
from streamtrain.learning.sampling.window import load_sample_state
from streamtrain.records.hashing import NO_KEY, KeyHasher
from streamtrain.records.schema import Entity
from streamtrain.records.tables import (
    labels,
    window_starts,
    with_column,
    with_features,
)
from streamtrain.store.catalog import Catalog, Selection
from streamtrain.store.commits.log import CommitState
from streamtrain.store.cutoffs import is_taken
from streamtrain.store.events import events_of, joined
from streamtrain.store.index import IdIndex
from streamtrain.store.memory import EntityMemory, Journal, MemoryState, SavedWindow

MOST_ROWS = 5_000_000
"""The driver holds their keys and labels, so it takes only the latest windows up to this many."""


class LandedHistory:
    def __init__(
        self, learner: Learner, catalog: Catalog, state: CommitState, secret: bytes
    ) -> None:
        self._store, self._config, self._state = learner.cache.store, learner.policy.config, state
        self._hasher, self._schema = KeyHasher(secret), learner.row_schema
        self._columns: dict[str, NDArray[np.float32]] = {}
        rules, size = LabelRules.of(self._config), learner.workers.window_size
        starts, files = [], list[Selection]()
        for start in reversed([*catalog.windows_after(None)]):
            own = [Selection(listed, (start,)) for listed in catalog.files_in(start)]
            if sum(selection.rows for selection in [*files, *own]) > MOST_ROWS and files:
                break
            starts.append(start)
            files += own
        self._starts = set(starts)
        empty = _slim(learner.workers.no_rows())
        parts = learner.workers.each(files, _slim)
        sample_state = load_sample_state(state, learner.cache, 0)
        for at, selection in enumerate(files):
            place = (np.array(selection.windows), np.array([selection.listed.entry]))
            is_learned = is_taken(state.progress.taken, *place) & sample_state.is_sampled(*place)
            parts[at] = with_column(parts[at], "is_learned", is_learned.repeat(len(parts[at])))
        rows = pa.concat_tables(
            parts or [with_column(empty, "is_learned", np.empty(0, bool))]
        ).sort_by("time")
        known = rules.presumed(labels(rows), np.asarray(rows["observed"]))
        called_at = np.full(len(rows), np.nan)
        if rows and not rows["id"].null_count:
            own_events, index = events_of(rows), IdIndex(self._store, catalog.index)
            first = first_copies(own_events)
            events = joined([own_events, index.labels_of(own_events["key"])])
            rows, records = rows.take(first), own_events[first]
            known = rules.label_at(records, events, state.progress.moment, within_horizon=True)
            called_at = np.where(
                known == 1, rules.first_fraud_times(records, events, state.progress.moment), np.nan
            )
        self._rows = rows
        self._past = PastRows(
            window_starts(rows, size),
            np.asarray(rows["amount"]),
            np.where(np.asarray(rows["is_learned"]), known, np.float32("nan")),
            np.where(np.asarray(rows["is_learned"]), called_at, np.nan),
            rules.presumed(np.full(len(rows), np.nan, np.float32), np.asarray(rows["observed"])),
        )

    def fill(
        self, entity: Entity, memory: EntityMemory
    ) -> tuple[EntityMemory, list[SavedWindow], list[Journal]] | None:
        """None if no labelled row has the entity's key."""
        keys, now = (
            self._hasher.of_rows(self._rows, entity.fields),
            self._state.progress.moment.time,
        )
        if not ((keys != NO_KEY) & ~np.isnan(self._past.labels)).any():
            return None
        backfill = Backfill(keys, self._past, self._config.window, self._state.exclusions)
        self._columns[entity.name] = backfill.run({s for s in self._starts if s < now})
        memory = replace(memory, saved_through=now - 1)
        return backfill.store(
            self._store, memory, MemoryState(now, now), self._config.retention.entity_keys
        )

    def with_columns(self, sampled: pa.Table, entities: Sequence[Entity]) -> pa.Table:
        """Rows that are no longer landed have them missing."""
        places = pc.index_in(sampled["key"], self._rows["key"].combine_chunks()).fill_null(-1)
        found: dict[str, object] = {}
        for entity in entities:
            columns = self._columns.get(entity.name, np.full((len(self._rows), COLUMNS), np.nan))
            taken = np.vstack([columns, np.full(COLUMNS, np.nan)])[places].astype(np.float32)
            found |= dict(zip(entity.columns(bool(self._schema.amount)), taken.T, strict=False))
        return with_features(sampled, found)


def _slim(rows: pa.Table) -> pa.Table:
    return distinct_rows(rows).drop_columns("features")
