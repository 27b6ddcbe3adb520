"""Reads a field's value as an expression takes it: as a number, a text, a flag or a time.

A value that cannot be read so is left as it is. It then equals nothing of the other type, and any
other use of it is an error that is counted. None stands for a missing value.
"""

import math
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from streamtrain.errors import RecordRejected
from streamtrain.expressions.definition import Input
from streamtrain.expressions.program import timestamp
from streamtrain.records import times, values
from streamtrain.records.booleans import AS_IN_JSON
from streamtrain.records.json_text import decode_json
from streamtrain.records.kept_fields import Rounded
from streamtrain.records.key_spelling import key_text, words_for_none
from streamtrain.records.parser import further_time, time_reader
from streamtrain.records.schema import Schema

Reader = Callable[[Any, int], object]
"""It takes a value that is not None, and its event's time."""

_EXACT_IN_A_DOUBLE, _LARGEST_INT = 2**53, 2**63 - 1


class Readings:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._read_time = time_reader(schema, times.NEVER)
        self._by_name: dict[str, Callable[[Any], object]] = {
            "number": _number,
            "text": _text,
            "category": _category,
            "flag": _flag,
            "time": self._time,
            "scalar": self._scalar,
            "collection": _collection,
            "as sent": _as_sent,
        }

    def convert(self, value: object, reading: str) -> object:
        return self._by_name[reading](value)

    def reader(self, wanted: Input) -> Reader:
        if wanted.type == "feature" and wanted.reading == "number":
            return self.feature
        read = self._by_name[wanted.reading]
        if wanted.type in ("feature", "raw"):
            return lambda value, _: read(value)
        if wanted.type == "key":
            own = {text.lower() for text in wanted.quoted}
            return partial(_as_a_key, read, words_for_none(self._schema.placeholders) - own)
        return lambda value, _: None if (tidy := _category(value)) is None else read(tidy)

    def feature(self, value: object, event_time: int) -> object:
        """As the model has it, a further time is the seconds before the event."""
        if type(value) is float:
            return value if value == value else None
        number = _number(value)
        if isinstance(number, str) and (then := further_time(number, self._schema)) is not None:
            return (event_time - then) / 1e6
        return number

    def _time(self, value: object) -> object:
        if values.is_blank(value) or isinstance(value, Rounded):
            return None
        try:
            return timestamp(self._read_time(value))
        except ValueError:
            then = further_time(value, self._schema)
            return _as_sent(value) if then is None else timestamp(then)

    def _scalar(self, value: object) -> object:
        if isinstance(value, str) and not values.NUMBER.fullmatch(value):
            then = further_time(value, self._schema) if any(map(str.isdigit, value)) else None
            return _as_sent(value) if then is None else timestamp(then)
        number = _number(value)
        return float(number) if isinstance(number, int) else number


def _as_a_key(read: Callable[[Any], object], none: frozenset[str], value: Any, _: int) -> object:
    text = _category(value)
    if text is None or (isinstance(text, str) and key_text(text, none) is None):
        return None
    return read(text)


def _number(value: Any) -> object:
    """A double, but for a whole number that is too long for one, such as a card's."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    whole = value
    if isinstance(value, str) and len(value) < 20 and value.isascii() and value.isdecimal():
        whole = int(value)
    if type(whole) is int and _EXACT_IN_A_DOUBLE < abs(whole) <= _LARGEST_INT:
        return whole
    try:
        number = values.parse_number(whole)
    except ValueError:
        return _as_sent(value)
    return None if math.isnan(number) else number


def _text(value: Any) -> object:
    if isinstance(value, str):
        return _as_sent(value)
    try:
        return values.parse_text(value)
    except ValueError:
        return _as_sent(value)


def _category(value: Any) -> object:
    text = _text(value)
    if not isinstance(text, str):
        return text
    text = values.tidied(text)
    return AS_IN_JSON.get(text, text) or None


def _flag(value: Any) -> object:
    if value is True or value is False:
        return value
    if values.is_blank(value):
        return None
    try:
        return values.parse_flag(value)
    except ValueError:
        return _as_sent(value)


def _collection(value: Any) -> object:
    """A table's cell may hold a list or an object as JSON."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        try:
            return _as_sent(decode_json(value.encode()))
        except RecordRejected:
            pass
    return _text(value)


def _as_sent(value: Any) -> object:
    """As the library can take it. A null member is an absent one, as it is in a table."""
    if isinstance(value, str):
        # The library would end the text there.
        return value.replace("\0", "\ufffd") if "\0" in value else AS_IN_JSON.get(value, value)
    if isinstance(value, float):
        return float(value) if value == value else None
    if isinstance(value, dict):
        members = ((key, _as_sent(inner)) for key, inner in value.items())
        return {key: inner for key, inner in members if inner is not None}
    if isinstance(value, list):
        return [_as_sent(item) for item in value]
    if isinstance(value, int) and abs(value) > _LARGEST_INT:
        return str(value)
    return value
