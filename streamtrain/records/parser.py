"""The one parser of records, for the stream, files and requests alike."""

import json
import math
from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

import pydantic_core

from streamtrain.errors import RecordRejected, nearest
from streamtrain.records import times, values
from streamtrain.records.schema import Schema

# Just under the 1 MiB that a Kafka broker accepts by default.
MAX_RECORD_BYTES = 1_000_000
_SHOWN_CHARACTERS = 40
_KEYS_COMPARED = 20

FeatureValues = list[float | str | None]
"""In the schema's order: a float (NaN if missing), or for a category its text (None if missing)."""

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


class Label(NamedTuple):
    time: int
    id: str
    label: float


def decode_json(payload: bytes) -> object:
    try:
        return pydantic_core.from_json(payload, allow_inf_nan=True, cache_strings="keys")
    except ValueError as error:
        raise RecordRejected(f"not valid JSON: {error}", "not valid JSON") from None


def encode_json(document: object) -> bytes:
    # Infinity stays as it is, to be rejected: null would pass as a missing value.
    return pydantic_core.to_json(
        document, inf_nan_mode="constants", bytes_mode="hex", serialize_unknown=True
    )


class RecordParser:
    """Every method raises RecordRejected with a reason that names the field."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._feature_names = frozenset(schema.features) - set(schema.retired)
        categorical = set(schema.categorical)
        self._feature_kinds = [(name, name not in categorical) for name in schema.features]
        positions = {name: position for position, name in enumerate(schema.classes)}
        label_readers: dict[str, Callable[[object], float]] = {
            "binary": values.parse_binary_label,
            "multiclass": partial(values.parse_class, positions=positions),
            "regression": values.parse_number,
        }
        self._read_label = label_readers[schema.task]
        is_binary = schema.task == "binary"
        self._read_score = values.parse_probability if is_binary else values.parse_number

    def record(self, payload: bytes, wall_clock: int) -> Record:
        """A record as it is on the topic."""
        return self.record_of(_fields_of(payload), wall_clock)

    def record_of(self, fields: Mapping[str, object], wall_clock: int) -> Record:
        schema, features = self._schema, self.features(fields)
        read_time = self._time_reader(wall_clock)
        observed = _read_optional(fields, schema.outcome_observed, values.parse_flag, None)
        return Record(
            time=_read_required(fields, schema.time, read_time),
            id=_read_required(fields, schema.id, values.parse_text) if schema.id else None,
            label=_read(fields, schema.label, self._read_label),
            features=features,
            label_time=_read_optional(fields, schema.label_time, read_time, None),
            observed=observed is not False,
            served_score=_read_optional(fields, schema.served_score, self._read_score, math.nan),
            amount=_read_optional(fields, schema.amount, values.parse_number, math.nan),
        )

    def label(self, payload: bytes, wall_clock: int, sent_at: int) -> Label:
        """A record of the label topic. One without a time takes `sent_at`."""
        schema, fields = self._schema, _fields_of(payload)
        assert schema.id is not None
        label = _read(fields, schema.label, self._read_label)
        if math.isnan(label):
            raise RecordRejected(f"{schema.label}: missing, and every label record needs it")
        return Label(
            time=_read_optional(fields, schema.label_time, self._time_reader(wall_clock), sent_at),
            id=_read_required(fields, schema.id, values.parse_text),
            label=label,
        )

    def _time_reader(self, wall_clock: int) -> Callable[[object], int]:
        unit, pattern = self._schema.time_unit, self._schema.time_format
        return partial(times.parse_time, unit=unit, pattern=pattern, wall_clock=wall_clock)

    def features(self, decoded: object) -> FeatureValues:
        """The features alone, which is all that a request needs."""
        fields = _as_object(decoded)
        if self._feature_names.isdisjoint(fields):
            raise RecordRejected(
                self._no_features_reason(fields), "none of the features is present"
            )
        if self._schema.retired:
            fields = self._without_bad_retired(fields)
        most = values.FLOAT32_MAX
        return [
            # Most values are plain floats, which are not worth a call each.
            value
            if is_number and type(value := fields.get(name)) is float and -most <= value <= most
            else _read(fields, name, values.parse_number if is_number else values.parse_text)
            for name, is_number in self._feature_kinds
        ]

    def _without_bad_retired(self, fields: Mapping[str, object]) -> Mapping[str, object]:
        """Blanks the bad values of removed features, which often is why they were removed."""
        schema = self._schema
        usable = {n: values.as_kind(fields.get(n), n in schema.categorical) for n in schema.retired}
        return {**fields, **usable}

    def _no_features_reason(self, fields: Mapping[str, object]) -> str:
        hints = (
            f"{_shown(key)} for {meant}"
            for key in islice(fields, _KEYS_COMPARED)
            if (meant := nearest(key[: values.MAX_TEXT_LENGTH], self._schema.features))
        )
        if found := ", ".join(islice(hints, 3)):
            return f"none of the features is present; the nearest keys are {found}"
        return f"none of the features is present, such as {', '.join(self._schema.features[:3])}"


def check_size(payload: bytes) -> None:
    if len(payload) > MAX_RECORD_BYTES:
        raise RecordRejected(f"the record is over the limit of {MAX_RECORD_BYTES} bytes")


def _fields_of(payload: bytes) -> Mapping[str, object]:
    check_size(payload)
    return _as_object(decode_json(payload))


def _as_object(decoded: object) -> Mapping[str, object]:
    if not isinstance(decoded, dict):
        raise RecordRejected(
            f"a record is a JSON object, not {_shown(decoded)}", "not a JSON object"
        )
    return decoded


def _read(fields: Mapping[str, object], name: str, read: Callable[[object], T]) -> T:
    try:
        return read(fields.get(name))
    except ValueError as error:
        raise RecordRejected(
            f"{name}: {_shown(fields.get(name))} {error}", f"{name} {error}"
        ) from None


def _read_optional(
    fields: Mapping[str, object], name: str | None, read: Callable[[object], T], default: D
) -> T | D:
    if name is None or values.is_blank(fields.get(name)):
        return default
    return _read(fields, name, read)


def _read_required(
    fields: Mapping[str, object], name: str, read: Callable[[object], T | None]
) -> T:
    parsed = None if fields.get(name) in (None, "") else _read(fields, name, read)
    if parsed is None:
        raise RecordRejected(f"{name}: missing, and every record needs it")
    return parsed


def _shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
