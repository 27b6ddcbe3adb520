"""The one list of the sources of columns that no record has, and their contract."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import msgspec
import pyarrow as pa

from streamtrain.config.settings import Config
from streamtrain.features.aggregates.guard import Guard
from streamtrain.features.aggregates.lookup import ActivityColumns
from streamtrain.features.derived import DerivedFields
from streamtrain.features.frozen_memory import MemoryColumns, check_kept, served_time
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import sample_schema_of
from streamtrain.records.tables import conformed, with_features, with_segments
from streamtrain.records.times import micros
from streamtrain.store.backends import Store
from streamtrain.store.catalog import Catalog
from streamtrain.store.commits.log import CommitState
from streamtrain.store.logs import StoreLogs

Source = Callable[[pa.Table], Mapping[str, object]]
"""Gives landed rows columns, by their stored names. Each follows from its row and what came before
it, whichever rows are beside it. A task can take a source along."""


@dataclass(frozen=True)
class Columns:
    schema: Schema
    activity: ActivityColumns | None = None
    memory: MemoryColumns | None = None
    refills_samples: bool = False
    """Whether sampled rows may have columns from before their aggregates were filled."""

    @classmethod
    def of(
        cls,
        store: Store,
        state: CommitState,
        catalog: Catalog,
        config: Config,
        schema: Schema,
        may_read_all: bool = False,
    ) -> Self:
        """`schema` is a version's, or the one that rows are landed with."""
        activity = memory = None
        used = tuple(column.figure for column in schema.activity_used.values())
        figures = used if schema.remembered else schema.figures
        if figures:
            guard = Guard.of(state, catalog, config)
            activity = ActivityColumns(
                store, catalog.activity, guard, schema, figures, may_read_all
            )
        if schema.frozen_columns:
            size = micros(config.window.size)
            memory = MemoryColumns(store, state.memory, state.secret, size, served_time(state))
        layout = catalog.activity.layout
        refills = layout is not None and state.progress.windows <= layout.refills_samples_through
        return cls(schema, activity, memory, refills)

    @classmethod
    def for_version(cls, logs: StoreLogs, config: Config, schema: Schema) -> Self:
        """Only what it takes, for rows of any time. Raises if the store cannot supply that."""
        store, state, catalog = logs.store, logs.commits.state, logs.ingest.state.catalog
        check_kept(state.memory.entities, schema.frozen_columns)
        used = msgspec.structs.replace(schema, entities=schema.entities_used)
        return cls.of(store, state, catalog, config, used, may_read_all=True)

    @property
    def sources(self) -> list[Source]:
        listed: list[Source | None] = [DerivedFields(self.schema), self.activity, self.memory]
        return [source for source in listed if source]

    def __call__(self, rows: pa.Table) -> pa.Table:
        found = {name: each for source in self.sources for name, each in source(rows).items()}
        return with_features(rows, found) if found else rows

    def of_activity(self, rows: pa.Table) -> Mapping[str, object]:
        return self.activity(rows) if self.activity else {}

    def for_a_sample(self, rows: pa.Table) -> pa.Table:
        return conformed(with_segments(self(rows), self.schema), sample_schema_of(self.schema))

    def filling(self, sampled: pa.Table) -> pa.Table:
        """Gives rows that were sampled before a column was added, or filled, what it can."""
        columns = self.activity.of_sampled(sampled, self.refills_samples) if self.activity else {}
        return with_features(sampled, columns) if columns else sampled
