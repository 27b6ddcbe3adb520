"""The schemas of samples, labels, streams and requests, each made from the payments' own."""

from functools import lru_cache

import msgspec

from streamtrain.config.outcomes import outcome_expression
from streamtrain.expressions.definition import record_fields
from streamtrain.records.entities import (
    Definitions,
    distinct_measures,
)
from streamtrain.records.feeds import Feed
from streamtrain.records.schema import Schema, segment_column
from streamtrain.records.streams import Stream


@lru_cache(maxsize=16)
def sample_schema_of(schema: Schema) -> Schema:
    """A sampled row's `features` hold every column that a version may take, and its keys."""
    figures = (figure.stored_name for figure in schema.figures)
    texts = (
        *(each.stored_name for each in schema.derived if each.is_category),
        *(entity.key_column for entity in schema.entities),
        *map(segment_column, schema.segments),
    )
    numbers = (*(each.stored_name for each in schema.derived), *figures, *schema.frozen)
    return msgspec.structs.replace(
        schema,
        features=tuple(dict.fromkeys((*schema.features, *numbers, *texts))),
        categorical=schema.categorical + texts,
        derived=(),
        unlisted=(),
        also_kept=(),
    )


def label_schema_of(schema: Schema, feed: Feed | None = None) -> Schema:
    """The fields of a label record of that feed, or of the first."""
    feed = feed or schema.feeds[0]
    unit, origin, pattern = feed.spelling
    return Schema(
        schema.task,
        time=(),
        label=feed.field,
        features=(),
        classes=schema.classes,
        id=feed.id,
        label_time=feed.time,
        label_values=feed.values,
        time_unit=unit,
        time_origin=origin,
        time_format=pattern,
        time_zone=feed.zone,
        envelope=feed.envelope,
        feeds=(feed,),
    )


def stream_schema_of(schema: Schema, stream: Stream) -> Schema:
    """The fields of that stream's events. Their `id` is the payment's that they follow."""
    unit, origin, pattern = stream.spelling
    test = outcome_expression(stream.outcome_observed)
    keys = (name for key in stream.own_keys for name in key)
    texts = tuple(dict.fromkeys(filter(None, (stream.payment, *keys, stream.id))))
    return Schema(
        schema.task,
        stream.time,
        label=None,
        features=texts,
        categorical=texts,
        id=stream.payment,
        time_unit=unit,
        time_origin=origin,
        time_format=pattern,
        time_zone=stream.zone,
        envelope=stream.envelope,
        outcome_observed=None if test else stream.outcome_observed,
        outcome_test=test,
        served_action=stream.served_action,
        placeholders=schema.placeholders,
        definitions=Definitions(measures=schema.definitions.measures),
        stream=stream,
    )


def scoring_schema_of(schema: Schema, reader: Schema) -> Schema:
    """Only what a version needs, of records that are as today's config, `reader`, says."""
    unknown_yet = (
        reader.label,
        reader.label_time,
        reader.outcome_observed,
        reader.served_score,
        reader.served_version,
        reader.served_action,
        *record_fields(reader.outcome_test.inputs if reader.outcome_test else ()),
        reader.pass_chance,
        reader.incumbent_score,
    )
    inputs = {kind for derived in schema.derived for _, kind in derived.inputs}
    has_amount = schema.remembered or "amount" in inputs
    is_priced = reader.currency and (has_amount or reader.amount in schema.features)
    return Schema(
        schema.task,
        reader.time,
        None,
        schema.as_sent.features,
        schema.categorical,
        schema.classes,
        time_unit=reader.time_unit,
        time_format=reader.time_format,
        time_origin=reader.time_origin,
        time_zone=reader.time_zone,
        amount=reader.amount if is_priced else schema.amount if has_amount else None,
        currency=reader.currency if is_priced else None,
        rates=reader.rates,
        subunits=reader.subunits,
        entities=schema.entities_used,
        derived=schema.derived,
        required=tuple(name for name in reader.required if name not in unknown_yet),
        envelope=reader.envelope,
        is_request=True,
        placeholders=reader.placeholders,
        optional_id=reader.id if schema.remembered else None,
    )


def widened_for(schema: Schema, older: Schema) -> Schema:
    """It lands and samples what an older version takes, too."""
    replace, sent = msgspec.structs.replace, set(schema.sent_features)
    gone = tuple(name for name in older.as_sent.sent_features if name not in sent)
    new = tuple(name for name in gone if name not in schema.features)
    known = {each.stored_name for each in schema.derived}
    derived = (replace(d, name="") for d in older.derived if d.stored_name not in known)
    names, keys = {e.name for e in schema.entities}, {e.fields for e in schema.entities}
    entities = (
        replace(entity, name=f"{entity.name} {list(entity.fields)}")
        if entity.name in names
        else entity
        for entity in older.entities_used
        if entity.fields not in keys
    )
    current = set(schema.figures)
    figures = [c.figure for c in older.activity_used.values() if c.figure not in current]
    of_figures = {name for figure in figures for name in figure.measures}
    measures = [each for each in older.definitions.measures if each.name in of_figures]
    return replace(
        schema,
        older_figures=tuple(dict.fromkeys((*schema.older_figures, *figures))),
        definitions=replace(
            schema.definitions,
            measures=distinct_measures([*schema.definitions.measures, *measures]),
        ),
        features=schema.features + new,
        categorical=schema.categorical + tuple(n for n in new if n in older.categorical),
        retired=schema.retired + gone,
        entities=(*schema.entities, *entities),
        derived=(*schema.derived, *derived),
        frozen=tuple(dict.fromkeys((*schema.frozen, *older.frozen_columns))),
        amount=schema.amount or (older.amount if older.remembered else None),
    )


def have_same_features(schema: Schema, other: Schema) -> bool:
    ours, theirs = (
        (
            s.as_sent.stored_names,
            set(s.categorical),
            set(s.entities),
            s.entities and s.amount,
            s.currency,
            bool(s.subunits),
            {c.figure for c in s.activity.values()},
        )
        for s in (schema, other)
    )
    return ours == theirs
