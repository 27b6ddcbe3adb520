"""What `status` and the trainer's metrics say of activity."""

import warnings
from collections import Counter

import msgspec
import numpy as np

from streamtrain.config.presets import SHARE
from streamtrain.features.aggregates.event_log import EventLog, record_type
from streamtrain.features.aggregates.plan import is_published
from streamtrain.features.aggregates.report_checkpoint import stored_tables
from streamtrain.features.aggregates.states import StateFiles
from streamtrain.features.aggregates.stored_columns import column_type
from streamtrain.features.aggregates.tables import counts_table
from streamtrain.records.aggregates import LABELS, PAYMENTS, Figure
from streamtrain.records.schema import Schema
from streamtrain.records.times import NEVER, iso
from streamtrain.store.activity import COLUMNS, ActivityFile, ActivityLayout, ActivityState
from streamtrain.store.backends import MemoryStore
from streamtrain.store.catalog import Catalog
from streamtrain.store.commits.entries import Version

_SORT_KEY_BYTES, _HASH_BYTES = 4, 8


class EntitySummary(msgspec.Struct, frozen=True):
    in_use: tuple[str, ...]
    """The families of its columns that the live version takes."""
    keys: int
    evicted: int


class AggregateSummary(msgspec.Struct, frozen=True):
    is_filled: bool
    """False until a trainer or `backfill` has built it."""
    history_from: str | None
    """Earlier rows have it missing. None while it has no history."""
    complete_from: str | None
    """From then on, all of its span is within its history."""
    errors: int
    """The events for which its `where` or `of` has failed."""


class ActivitySummary(msgspec.Struct, frozen=True):
    entities: dict[str, EntitySummary]
    newest_payment: str | None
    unpublished: int
    stored_bytes: dict[str, int]
    aggregates: dict[str, AggregateSummary]
    """The declared ones, by column."""


def summarise(catalog: Catalog, schema: Schema, live: Version | None) -> ActivitySummary | None:
    state = catalog.activity
    if (layout := state.layout) is None:
        return None
    entities = {}
    for entity in schema.entities:
        if table := counts_table(layout.tables, entity.fields):
            in_use = live.families.get(entity.name, ()) if live else ()
            keys = sum(run.rows for run in state.checkpoint.runs.get(table.name, ()))
            evicted = state.checkpoint.evicted.get(table.name, 0)
            entities[entity.name] = EntitySummary(in_use, keys, evicted)
    return ActivitySummary(
        entities=entities,
        newest_payment=None if state.newest is None else iso(state.newest),
        unpublished=sum(listed.rows for listed in catalog.landed_after(state.published)),
        stored_bytes=_stored_bytes(state, layout),
        aggregates=declared_aggregates(state, schema),
    )


def declared_aggregates(state: ActivityState, schema: Schema) -> dict[str, AggregateSummary]:
    figures = ((name, column.figure) for name, column in schema.activity.items())
    return {name: _aggregate(state, f) for name, f in figures if f.aggregate and f.name != SHARE}


def warn_of_empty_aggregates(log: EventLog, schema: Schema) -> None:
    """For a run on files. A slip in `where` or `of` would else only look like a weak column."""
    names = {each.aggregate: each.name for each in schema.definitions.declared}
    state, problems = log.state, {}
    for table in state.layout.tables if state.layout else ():
        own = table.aggregates[0]
        if own not in names or own.source not in state.history.first_events:
            continue
        if errors := state.history.errors.get(own.of):
            problems[names[own]] = (
                f"failed on {errors:,} events, which it leaves out: check their values"
            )
        elif not any(_has_a_value(log, listed, own.of) for listed in log.files(own.source)):
            problems[names[own]] = "counts no event: check its `where` and `of`"
    for name, problem in problems.items():
        warnings.warn(f"the aggregate {name} {problem}", stacklevel=1)


def _has_a_value(log: EventLog, listed: ActivityFile, measure: str) -> bool:
    values = log.read_as_written(listed)["measures"][:, listed.measures.index(measure)]
    return not np.isnan(values).all()


def _aggregate(state: ActivityState, figure: Figure) -> AggregateSummary:
    assert figure.aggregate is not None
    measure, is_filled = figure.aggregate.of, is_published(figure, state.layout)
    begins = state.beginnings.get(measure, NEVER) if is_filled else NEVER
    return AggregateSummary(
        is_filled=is_filled,
        history_from=iso(begins) if begins < NEVER else None,
        complete_from=iso(begins + figure.aggregate.span) if begins < NEVER else None,
        errors=state.history.errors.get(measure, 0),
    )


def _stored_bytes(state: ActivityState, layout: ActivityLayout) -> dict[str, int]:
    sizes = Counter[str]()
    for listed in state.files:
        sizes[_part_of(listed)] += listed.rows * (_record_bytes(listed, layout) + _SORT_KEY_BYTES)
    for table in stored_tables(state):
        rows = sum(run.rows for run in state.checkpoint.runs.get(table.name, ()))
        width = StateFiles(MemoryStore(), table).files.dtype.itemsize
        sizes["sums"] += rows * (width + _SORT_KEY_BYTES)
    return dict(sizes)


def _part_of(listed: ActivityFile) -> str:
    if listed.by:
        return "by_key"
    return listed.kind if listed.kind in (PAYMENTS, LABELS, COLUMNS) else "events"


def _record_bytes(listed: ActivityFile, layout: ActivityLayout) -> int:
    if listed.kind == COLUMNS:
        return column_type(len(layout.column_sets[listed.column_set])).itemsize
    event = record_type(listed.kind, len(listed.keys), len(listed.measures))
    return event.itemsize + _HASH_BYTES * bool(listed.by)
