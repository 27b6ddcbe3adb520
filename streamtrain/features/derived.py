"""Derived fields: the value of each one's expression, for a table of rows or for one request."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import Any

import pyarrow as pa

from streamtrain.config.expressions import Kind, evaluate
from streamtrain.records import times, values
from streamtrain.records.parser import ParsedRequest, further_time, time_reader
from streamtrain.records.schema import Derived, Schema
from streamtrain.records.tables import event_times, feature_columns, key_columns

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class DerivedFields:
    schema: Schema

    def __call__(self, rows: pa.Table) -> dict[str, object]:
        """Those that the rows lack."""
        found: dict[str, object] = {}
        names = rows.schema.field("features").type.names
        for derived in (each for each in self.schema.derived if each.stored_name not in names):
            inputs = [input_column(rows, *each) for each in derived.inputs]
            given = zip(*inputs, strict=True) if inputs else [()] * len(rows)
            kind = pa.string() if derived.is_category else pa.float32()
            value_of = cache(partial(self._value, derived))
            found[derived.stored_name] = pa.array([value_of(each) for each in given], kind)
        return found

    def fill(self, request: ParsedRequest) -> None:
        """Puts each value in its place among the request's features."""
        for derived in self.schema.derived:
            given = [self.input_of(request, *each) for each in derived.inputs]
            request.features[self.schema.features.index(derived.name)] = self._value(derived, given)

    def input_of(self, request: ParsedRequest, field: str, kind: Kind) -> object:
        if kind == "event":
            return request.time
        if kind == "amount":
            return values.as_float32(request.amount)
        if kind == "number":
            return values.as_float32(request.features[self.schema.features.index(field)])
        return request.keys[self.schema.key_fields.index(field)]

    def _value(self, derived: Derived, given: Sequence[Any]) -> float | str | None:
        """Missing where an input is, or where CEL has an error."""
        pairs = zip(derived.inputs, given, strict=True)
        try:
            typed = {field: self.typed(value, kind) for (field, kind), value in pairs}
            result = evaluate(derived.expression, typed)
        except (ValueError, OverflowError):
            result = None
        if isinstance(result, datetime | timedelta):
            result = (result - _EPOCH if isinstance(result, datetime) else result).total_seconds()
        found = values.as_kind(result, derived.is_category)
        return math.nan if found is None and not derived.is_category else found

    def typed(self, value: Any, kind: Kind) -> object:
        if value is None or value != value:
            return None
        if kind == "flag":
            return values.parse_flag(value)
        if kind == "time":
            return _moment(time_reader(self.schema, times.NEVER)(value))
        if kind == "any":
            return self._by_its_spelling(value)
        return _moment(value) if kind == "event" else value

    def _by_its_spelling(self, text: str) -> object:
        if values.NUMBER.fullmatch(text):
            # A double would take two long card numbers for the same.
            return int(text) if text.isdecimal() and 2**53 < int(text) < 2**63 else float(text)
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        then = further_time(text, self.schema) if any(map(str.isdigit, text)) else None
        return text if then is None else _moment(then)


def _moment(instant: int) -> datetime:
    return _EPOCH + timedelta(microseconds=instant)


def input_column(rows: pa.Table, field: str, kind: Kind) -> Iterable[object]:
    if kind == "event":
        return list(event_times(rows).tolist())
    if kind == "amount":
        return list(rows["amount"].to_pylist())
    if kind != "number":
        return list(key_columns(rows, [field])[0].to_pylist())
    landed = feature_columns(rows).get(field)
    return [None] * len(rows) if landed is None else list(landed.to_pylist())
