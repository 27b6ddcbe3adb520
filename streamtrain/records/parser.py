"""The one parser of records, for the stream, files and requests alike."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from streamtrain.errors import RecordRejected
from streamtrain.expressions.definition import AMOUNT
from streamtrain.records import periods, times, values
from streamtrain.records.field_lists import numeric_fields, telling_fields
from streamtrain.records.fields import FieldFinder, Fields
from streamtrain.records.json_text import check_size, decode_json, encode_json, shown
from streamtrain.records.kept_fields import fields_in
from streamtrain.records.outcome_sources import NOT_TOLD, REPORTED_OUTCOME
from streamtrain.records.reasons import missing_required, no_features
from streamtrain.records.schema import Schema

KeyValues = tuple[str | None, ...]
"""The text of each of the schema's `key_fields`."""
FeatureValues = list[float | str | None]
"""In the schema's order: a float (NaN if missing), or for a category its text (None if missing)."""

_LIKE_A_DATE = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d{4}\b")

T = TypeVar("T")
D = TypeVar("D")


class Record(NamedTuple):
    time: int
    id: str | None
    label: float
    """NaN if the record is unlabelled."""
    features: FeatureValues
    label_time: int | None = None
    observed: bool = True
    served_score: float = math.nan
    amount: float = math.nan
    pass_chance: float = math.nan
    served_version: float = math.nan
    incumbent_score: float = math.nan
    record: bytes | None = None
    """The schema's `kept_fields`, as JSON."""
    outcome_source: int = NOT_TOLD
    """Who has said what `observed` is."""
    keys: KeyValues = ()


class ParsedRequest(NamedTuple):
    features: FeatureValues
    keys: KeyValues
    amount: float
    id: str | None
    time: int
    kept: Fields


class RecordParser:
    """Takes records that are out of their envelopes.

    Every method raises RecordRejected with a reason that names the field.
    """

    def __init__(self, schema: Schema, needs_a_feature: bool = True) -> None:
        self._schema, self._finder = schema, FieldFinder(schema)
        self._feature_names = frozenset(telling_fields(schema)) if needs_a_feature else None
        categorical, numeric = set(schema.categorical), set(numeric_fields(schema))
        sent = set(schema.sent_features)
        # No record has a field without a name, so a derived one is left empty.
        self._feature_kinds = [(n * (n in sent), n not in categorical) for n in schema.features]
        self._rates, self._needs_time = dict(schema.rates), schema.needs_time
        self._subunits = dict(schema.subunits)
        is_a_feature = schema.amount in sent and schema.amount not in categorical
        self._amount_at = schema.features.index(schema.amount or "") if is_a_feature else None
        self._required = [(name, name in numeric) for name in schema.required]
        self._read_label, self._key_fields = label_reader(schema), schema.key_fields
        self._kept = tuple(name for name in schema.kept_fields if name != AMOUNT)
        self._keeps_amount = AMOUNT in schema.kept_fields
        self._measured: dict[str, object] = dict.fromkeys(schema.measured_fields)
        is_binary = schema.task == "binary"
        self._read_score = values.parse_probability if is_binary else values.parse_number

    def record(self, payload: bytes, wall_clock: int) -> Record:
        schema, read_time = self._schema, label_time_reader(self._schema, wall_clock)
        decoded = record_object(decoded_record(payload))
        fields, features = self._fields_and_features(decoded, wall_clock)
        observed = read_optional(fields, schema.outcome_observed, values.parse_flag, None)
        return Record(
            time=self._time(fields, wall_clock) if self._needs_time else 0,
            id=read_required(fields, schema.id, values.parse_text)
            if schema.id
            else self._optional_id(fields),
            label=read_field(fields, schema.label, self._read_label) if schema.label else math.nan,
            features=features,
            label_time=read_optional(fields, schema.label_time, read_time, None),
            observed=observed is not False,
            served_score=read_optional(fields, schema.served_score, self._read_score, math.nan),
            amount=self._amount(fields),
            pass_chance=read_optional(fields, schema.pass_chance, values.parse_chance, math.nan),
            served_version=read_optional(
                fields, schema.served_version, values.parse_number, math.nan
            ),
            incumbent_score=read_optional(
                fields, schema.incumbent_score, values.parse_number, math.nan
            ),
            record=self._kept_text(decoded, fields),
            outcome_source=NOT_TOLD if observed is None else REPORTED_OUTCOME,
            keys=self._keys(fields),
        )

    def features(self, decoded: object) -> FeatureValues:
        """The features alone, which is all that a request needs."""
        return self._fields_and_features(decoded, times.now())[1]

    def request(self, decoded: object) -> ParsedRequest:
        """All that an answer can follow from. An id is not needed."""
        schema, now = self._schema, times.now()
        fields, features = self._fields_and_features(decoded, now)
        given_id = (
            read_field(fields, schema.id, values.parse_text)
            if schema.id
            else self._optional_id(fields)
        )
        time = self._time(fields, now) if self._needs_time else self._time_if_any(fields, now)
        kept = self._kept_of(record_object(decoded), fields)
        keys, amount = self._keys(fields), self._amount(fields)
        return ParsedRequest(features, keys, amount, given_id, time, kept)

    def kept_text(self, payload: bytes) -> bytes | None:
        """A record's `record`, where the rest has been parsed some quicker way."""
        decoded = record_object(decode_json(payload))
        return self._kept_text(decoded, self._finder.flat(decoded) if self._keeps_amount else {})

    def _kept_text(self, record: Fields, fields: Fields) -> bytes | None:
        # A null says that a field was kept, and so that aggregates have not missed it.
        kept = self._measured | self._kept_of(record, fields)
        return encode_json(kept) if kept else None

    def _optional_id(self, fields: Fields) -> str | None:
        try:
            return values.parse_text(fields.get(self._schema.optional_id or ""))
        except ValueError:
            return None

    def _kept_of(self, record: Fields, fields: Fields) -> dict[str, object]:
        kept = fields_in(record, self._kept)
        if not (self._keeps_amount and self._schema.amount):
            return kept
        if not math.isnan(amount := self._amount(fields)):
            kept[AMOUNT] = amount
        elif read_field(fields, self._schema.amount, values.parse_number) > 0:
            kept[AMOUNT] = math.inf
        return kept

    def _time_if_any(self, fields: Fields, wall_clock: int) -> int:
        """A request is not refused for a time that nothing needs."""
        try:
            return self._time(fields, wall_clock)
        except RecordRejected:
            return wall_clock

    def _amount(self, fields: Fields) -> float:
        """In the one currency. In another that has no rate, it is missing."""
        schema = self._schema
        amount = (
            read_field(fields, schema.amount, values.parse_number) if schema.amount else math.nan
        )
        if not schema.currency:
            return amount
        code = read_field(fields, schema.currency, values.parse_category) or ""
        amount /= self._subunits.get(code.upper(), 1)
        amount *= self._rates.get(code.upper(), math.nan)
        return amount if abs(amount) <= values.FLOAT32_MAX else math.nan

    def _keys(self, fields: Fields) -> KeyValues:
        return tuple([read_field(fields, name, values.parse_category) for name in self._key_fields])

    def _fields_and_features(
        self, decoded: object, wall_clock: int
    ) -> tuple[Fields, FeatureValues]:
        fields = self._finder.flat(record := record_object(decoded))
        telling = self._feature_names
        if telling is not None and telling.isdisjoint(fields) and not self._feeds_derived(record):
            raise no_features(record, self._schema)
        for name, is_number in self._required:
            value = fields.get(name)
            is_text = isinstance(value, str) and not is_number
            if not str(value).strip() if is_text else values.is_blank(value):
                raise missing_required(name)
        usable = self._without_bad_retired(fields) if self._schema.retired else fields
        most = values.FLOAT32_MAX
        features = [
            # Most values are plain floats, which are not worth a call each.
            value
            if is_number and type(value := usable.get(name)) is float and -most <= value <= most
            else self._number(usable, name, wall_clock)
            if is_number
            else read_field(usable, name, values.parse_category)
            for name, is_number in self._feature_kinds
        ]
        if self._schema.currency and self._amount_at is not None:
            features[self._amount_at] = self._amount(fields)
        return fields, features

    def _feeds_derived(self, record: Fields) -> bool:
        """Where every feature is derived, it is enough that a record has one of their inputs."""
        sent = set(self._schema.sent_features).difference(self._schema.retired)
        return not sent and bool(fields_in(record, self._kept))

    def _number(self, fields: Fields, name: str, wall_clock: int) -> float:
        """A further time is the seconds before the event."""
        try:
            return read_field(fields, name, values.parse_number)
        except RecordRejected:
            if (then := further_time(fields[name], self._schema)) is None:
                if _LIKE_A_DATE.match(str(fields[name])):
                    read_field(fields, name, time_reader(self._schema, times.NEVER))
                raise
        return (self._time(fields, wall_clock) - then) / 1e6

    def _time(self, fields: Fields, wall_clock: int) -> int:
        names, read_time = self._schema.time_fields, time_reader(self._schema, wall_clock)
        if self._schema.is_request and all(fields.get(name) in (None, "") for name in names):
            return wall_clock
        if len(names) <= 1:
            return read_required(fields, names[0], read_time) if names else 0
        parts, name = (read_required(fields, n, values.parse_text) for n in names), " ".join(names)
        return read_field({name: " ".join(parts)}, name, read_time)

    def _without_bad_retired(self, fields: Fields) -> Fields:
        """Blanks the bad values of removed features, which often is why they were removed."""
        schema = self._schema
        usable = {
            name: values.as_kind(fields.get(name), name in schema.categorical)
            for name in schema.retired
            if name in schema.categorical or further_time(fields.get(name), schema) is None
        }
        return {**fields, **usable}


def label_reader(schema: Schema) -> Callable[[object], float]:
    if schema.task == "multiclass":
        positions = {name: position for position, name in enumerate(schema.classes)}
        return partial(values.parse_class, positions=positions)
    if words := schema.label_values:
        meanings = {values.tidied(word).casefold(): meaning for word, meaning in words}
        return partial(values.parse_word, meanings=meanings)
    return values.parse_binary_label if schema.task == "binary" else values.parse_number


def time_reader(schema: Schema, wall_clock: int) -> Callable[[object], int]:
    return _as_spelled(times.parse_time, schema, wall_clock)


def label_time_reader(schema: Schema, wall_clock: int) -> Callable[[object], int]:
    """A label's date, or other coarse time, counts from the end of its period."""
    return _as_spelled(periods.parse_label_time, schema, wall_clock)


def _as_spelled(
    parse: Callable[..., int], schema: Schema, wall_clock: int
) -> Callable[[object], int]:
    return partial(
        parse,
        unit=schema.time_unit,
        pattern=schema.time_format,
        wall_clock=wall_clock,
        origin=schema.time_origin,
        zone=schema.time_zone,
    )


def further_time(value: object, schema: Schema) -> int | None:
    """A time that is written as one, in a field that is not the event's. It may be years ahead."""
    if not isinstance(value, str) or values.NUMBER.fullmatch(value.strip()):
        return None
    try:
        return times.parse_time(value, None, schema.time_format, times.NEVER, zone=schema.time_zone)
    except ValueError:
        return None


def decoded_record(payload: bytes) -> object:
    check_size(payload)
    return decode_json(payload)


def record_object(decoded: object) -> Fields:
    if not isinstance(decoded, dict):
        raise RecordRejected(
            f"a record is a JSON object, not {shown(decoded)}", "not a JSON object"
        )
    return decoded


def read_field(fields: Fields, name: str, read: Callable[[object], T]) -> T:
    try:
        return read(fields.get(name))
    except ValueError as error:
        raise RecordRejected(
            f"{name}: {shown(fields.get(name))} {error}", f"{name} {error}"
        ) from None


def read_optional(
    fields: Fields, name: str | None, read: Callable[[object], T], default: D
) -> T | D:
    if name is None or values.is_blank(fields.get(name)):
        return default
    return read_field(fields, name, read)


def read_required(fields: Fields, name: str, read: Callable[[object], T | None]) -> T:
    parsed = None if fields.get(name) in (None, "") else read_field(fields, name, read)
    if parsed is None:
        raise RecordRejected(f"{name}: missing, and every record needs it")
    return parsed
