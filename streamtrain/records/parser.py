"""The one parser of records, for the stream, files and requests alike."""

import json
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


class Record(NamedTuple):
    time: int
    id: str | None
    label: float
    """NaN if the record is unlabelled."""
    features: FeatureValues


def decode_json(payload: bytes) -> object:
    try:
        return pydantic_core.from_json(payload, allow_inf_nan=True, cache_strings="keys")
    except ValueError as error:
        raise RecordRejected(f"not valid JSON: {error}") from None


class RecordParser:
    """Every method raises RecordRejected with a reason that names the field."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._feature_names = frozenset(schema.features)
        self._feature_readers = [
            (name, values.parse_text if name in schema.categorical else values.parse_number)
            for name in schema.features
        ]
        positions = {name: position for position, name in enumerate(schema.classes)}
        label_readers: dict[str, Callable[[object], float]] = {
            "binary": values.parse_binary_label,
            "multiclass": partial(values.parse_class, positions=positions),
            "regression": values.parse_number,
        }
        self._read_label = label_readers[schema.task]

    def record(self, payload: bytes, wall_clock: int) -> Record:
        """A record as it is on the topic."""
        if len(payload) > MAX_RECORD_BYTES:
            raise RecordRejected(f"the record is over the limit of {MAX_RECORD_BYTES} bytes")
        fields = _as_object(decode_json(payload))
        features = self.features(fields)
        schema = self._schema
        read_time = partial(
            times.parse_time,
            unit=schema.time_unit,
            pattern=schema.time_format,
            wall_clock=wall_clock,
        )
        return Record(
            time=_read_required(fields, schema.time, read_time),
            id=_read_required(fields, schema.id, values.parse_text) if schema.id else None,
            label=_read(fields, schema.label, self._read_label),
            features=features,
        )

    def features(self, decoded: object) -> FeatureValues:
        """The features alone, which is all that a request needs."""
        fields = _as_object(decoded)
        if self._feature_names.isdisjoint(fields):
            raise RecordRejected(self._no_features_reason(fields))
        return [_read(fields, name, read) for name, read in self._feature_readers]

    def _no_features_reason(self, fields: Mapping[str, object]) -> str:
        hints = (
            f"{_shown(key)} for {meant}"
            for key in islice(fields, _KEYS_COMPARED)
            if (meant := nearest(key[: values.MAX_TEXT_LENGTH], self._schema.features))
        )
        if found := ", ".join(islice(hints, 3)):
            return f"none of the features is present; the nearest keys are {found}"
        return f"none of the features is present, such as {', '.join(self._schema.features[:3])}"


def _as_object(decoded: object) -> Mapping[str, object]:
    if not isinstance(decoded, dict):
        raise RecordRejected(f"a record is a JSON object, not {_shown(decoded)}")
    return decoded


def _read(fields: Mapping[str, object], name: str, read: Callable[[object], T]) -> T:
    try:
        return read(fields.get(name))
    except ValueError as error:
        raise RecordRejected(f"{name}: {_shown(fields.get(name))} {error}") from None


def _read_required(fields: Mapping[str, object], name: str, read: Callable[[object], T]) -> T:
    parsed = None if fields.get(name) in (None, "") else _read(fields, name, read)
    if parsed is None:
        raise RecordRejected(f"{name}: missing, and every record needs it")
    return parsed


def _shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
