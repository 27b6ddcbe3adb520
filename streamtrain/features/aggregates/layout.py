"""From a schema to activity's layout: what the event log keeps, and the tables over it."""

from collections.abc import Iterable

from msgspec.structs import replace

from streamtrain.config.settings import Config
from streamtrain.features.aggregates.plan import aggregates_of
from streamtrain.features.aggregates.tables import tables_for
from streamtrain.records.aggregates import PAYMENTS, Figure, Timing
from streamtrain.records.entities import Definitions
from streamtrain.records.schema import Schema
from streamtrain.records.times import micros
from streamtrain.store.activity import ActivityLayout, LogLayout, Source


def log_layout_of(config: Config, schema: Schema, secret: bytes) -> LogLayout | None:
    """None with no entity. `schema` is the one that rows are landed with."""
    if not (keys := schema.entity_keys):
        return None

    def measures_of(source: str) -> tuple[str, ...]:
        return tuple(sorted(m.name for m in schema.definitions.measures if m.source == source))

    streams = (
        Source(
            name=stream.source,
            keys=keys if stream.payment else stream.own_keys,
            measures=measures_of(stream.source),
            follows=bool(stream.payment),
            shared=stream.keys,
        )
        for stream in sorted(schema.streams, key=lambda stream: stream.name)
    )
    return LogLayout(
        secret=secret,
        placeholders=config.schema.placeholders,
        feeds=tuple(feed.number for feed in config.labels),
        window_size=micros(config.window.size),
        sources=(Source(PAYMENTS, keys, measures_of(PAYMENTS)), *streams),
    )


def widened(wanted: LogLayout, old: LogLayout) -> LogLayout:
    """It also keeps all that the old one did."""
    by_name = {source.name: source for source in old.sources}
    for source in wanted.sources:
        known = by_name.get(source.name)
        if known is None or known.follows != source.follows:
            known = source
        by_name[source.name] = replace(
            source,
            keys=tuple(sorted({*source.keys, *known.keys})),
            measures=tuple(sorted({*source.measures, *known.measures})),
            shared=tuple(dict.fromkeys((*source.shared, *known.shared))),
        )
    payments = by_name.pop(PAYMENTS)
    streams = (
        replace(s, keys=payments.keys) if s.follows else s for _, s in sorted(by_name.items())
    )
    return replace(wanted, sources=(payments, *streams))


def covers(layout: LogLayout, wanted: LogLayout) -> bool:
    return _tidy(widened(wanted, layout)) == _tidy(layout)


def _tidy(layout: LogLayout) -> LogLayout:
    sources = (replace(source, shared=tuple(sorted(source.shared))) for source in layout.sources)
    return replace(layout, sources=tuple(sources))


def within_reach(layout: LogLayout, schema: Schema) -> LogLayout:
    """Without the measures that another process has added, and that this schema lacks."""
    known = {measure.name for measure in schema.definitions.measures}
    sources = (
        replace(source, measures=tuple(filter(known.__contains__, source.measures)))
        for source in layout.sources
    )
    return replace(layout, sources=tuple(sources))


def layout_for(
    log: LogLayout,
    figures: Iterable[Figure],
    definitions: Definitions,
    old: ActivityLayout | None,
    indexes_all: bool = True,
) -> ActivityLayout:
    """It keeps the old one's tables where they serve. Reports are always read by key."""
    figures = tuple(dict.fromkeys(figures))
    sources = (*log.sources * indexes_all, log.labels)
    layout = ActivityLayout(
        log=log,
        filled=log,
        definitions=definitions,
        figures=figures,
        tables=(),
        indexed=tuple((source.name, key) for source in sources for key in source.keys),
        column_sets=old.column_sets if old else (),
        unstated_timing=old.unstated_timing if old else definitions.timing or Timing(1, 0),
        refills_samples_through=old.refills_samples_through if old else -1,
    )
    tables = tables_for(aggregates_of(figures, layout), old.tables if old else ())
    return with_column_set(replace(layout, tables=tables), figures)


def with_column_set(layout: ActivityLayout, figures: Iterable[Figure]) -> ActivityLayout:
    """Files with these columns then overrule all that are stored."""
    names = tuple(figure.stored_name for figure in figures)
    if not names or layout.column_sets[-1:] == (names,):
        return layout
    return replace(layout, column_sets=(*layout.column_sets, names))
