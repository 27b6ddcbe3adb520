"""Takes a record out of Kafka Connect's or Debezium's envelope. A bare record passes as it is."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from streamtrain.config.settings import TimeUnit
from streamtrain.config.types import Envelope
from streamtrain.errors import RecordRejected
from streamtrain.records import times
from streamtrain.records.fields import Fields, KeyPath
from streamtrain.records.json_text import check_size, decode_json, encode_json
from streamtrain.records.values import unscaled

_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_TIME_UNITS: dict[str, TimeUnit] = {
    "org.apache.kafka.connect.data.Timestamp": "ms",
    "io.debezium.time.Timestamp": "ms",
    "io.debezium.time.MicroTimestamp": "us",
    "io.debezium.time.NanoTimestamp": "ns",
}
_NULL = b"null"
_PARTS = msgspec.json.Decoder(dict[str, msgspec.Raw])

Parts = dict[str, Any]
"""An object's values, each still as JSON."""


class Change(NamedTuple):
    row: bytes | None
    """The row as it is now, or as it was when it was deleted. None if there is none."""
    is_deleted: bool = False
    is_update: bool = False
    before: bytes = _NULL
    time: int | None = None
    """When the database made the change."""


def envelope_of(record: Fields) -> Envelope:
    """The envelope that a record seems to be in."""
    inner = record.get("payload") if "schema" in record or len(record) == 1 else None
    keys = inner.keys() if isinstance(inner, dict) else record.keys()
    if "op" in keys and ("after" in keys or "before" in keys):
        return "debezium"
    return "connect" if isinstance(inner, dict) else "none"


def unwrap(payload: bytes, envelope: Envelope, time_fields: tuple[str, ...] = ()) -> Change:
    """Decimals become text, and so do those of `time_fields` whose unit the envelope gives."""
    check_size(payload)
    parts, described = _parts(payload), _NULL
    if "payload" in parts and ("schema" in parts or len(parts) == 1):
        payload, described = bytes(parts["payload"]), bytes(parts.get("schema", _NULL))
        parts = _parts(payload) if envelope == "debezium" else {}
    if envelope != "debezium" or "op" not in parts or not {"before", "after"} & parts.keys():
        # Debezium's flattening transform marks a delete this way.
        is_deleted = bytes(parts.get("__deleted", b"")) in (b"true", b'"true"')
        return Change(_converted(payload, described, None, time_fields), is_deleted)
    operation, before = bytes(parts["op"]), bytes(parts.get("before", _NULL))
    side = "before" if operation == b'"d"' else "after"
    row = _converted(bytes(parts.get(side, _NULL)), described, side, time_fields)
    if is_update := operation == b'"u"':
        before = _converted(before, described, "before", time_fields) or _NULL
    return Change(row, side == "before", is_update, before, _time_of(parts))


def _parts(payload: bytes) -> Parts:
    try:
        return _PARTS.decode(payload)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        # msgspec takes no bare NaN, which the parser does.
        found = decode_json(payload)
        return {k: encode_json(v) for k, v in found.items()} if isinstance(found, dict) else {}


def _time_of(parts: Parts) -> int | None:
    for holder in (_parts(bytes(parts.get("source", b"{}"))), parts):
        text = bytes(holder.get("ts_ms", b""))
        if text.isdigit() and len(text) < 15 and int(text):
            return int(text) * 1000
    return None


def _converted(
    row: bytes, described: bytes, side: str | None, time_fields: tuple[str, ...]
) -> bytes | None:
    if row.strip() == _NULL:
        return None
    if described == _NULL or not (conversions := _conversions(described, side, time_fields)):
        return row
    record = decode_json(row)
    for (*above, key), kind in conversions:
        holder: Any = record
        for step in above:
            holder = holder.get(step) if isinstance(holder, dict) else None
        if isinstance(holder, dict) and key in holder:
            holder[key] = _value(holder[key], kind)
    return encode_json(record)


def _value(value: Any, kind: dict[str, Any]) -> object:
    """One that is not as its schema says is left for the parser, in case nothing reads it."""
    try:
        if kind["name"] == _DECIMAL:
            return unscaled(value, int(kind["parameters"]["scale"]))
        return times.iso(round(times.in_micros(int(value), _TIME_UNITS[kind["name"]])))
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return value


@lru_cache(maxsize=32)
def _conversions(
    described: bytes, side: str | None, time_fields: tuple[str, ...]
) -> list[tuple[KeyPath, dict[str, Any]]]:
    try:
        kinds = [
            (keys[bool(side) :], k)
            for keys, k in _kinds(decode_json(described))
            if side in (None, keys[0])
        ]
        return [
            (keys, kind)
            for keys, kind in kinds
            if keys
            and (
                kind.get("name") == _DECIMAL
                or (kind.get("name") in _TIME_UNITS and ".".join(keys) in time_fields)
            )
        ]
    except (AttributeError, LookupError, TypeError):
        raise RecordRejected("the envelope's schema is not one of Kafka Connect's") from None


def _kinds(struct: Any, above: KeyPath = ()) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    for kind in struct.get("fields", ()) if isinstance(struct, dict) else ():
        yield (keys := (*above, kind["field"])), kind
        yield from _kinds(kind, keys)
