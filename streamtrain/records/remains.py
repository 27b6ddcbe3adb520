"""What can still be read of a rejected record: enough to tell whose it is."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property

import pydantic_core

from streamtrain.records.fields import Fields, as_object, folded
from streamtrain.records.parser import time_reader
from streamtrain.records.schema import Schema
from streamtrain.records.times import NEVER
from streamtrain.records.values import parse_text

_ENVELOPE_KEYS = ("payload", "before", "after")
_WORDS = re.compile(r'"([^"\\]{1,1024})"|([\w.@+-]{1,1024})')
_PAIRS = re.compile(r"""([\w-]{1,256})\\?["']?\s*[:=]\s*\\?(?:["']([^"'\\]{1,1024})|([\w.@+-]+))""")
_LONG, _SHORT = 12, 6
_ONE_BYTE_LENGTHS = 64


def is_distinctive(text: str) -> bool:
    """Whether a text is unlikely to be in another record by chance, as 1 or true would be."""
    is_mixed = any(map(str.isdigit, text)) and any(map(str.isalpha, text))
    return len(text) >= (_SHORT if is_mixed else _LONG)


class Remains:
    def __init__(self, payload: bytes, lengths: Collection[int] = ()) -> None:
        """`lengths` are those of the texts that are sought, in bytes."""
        self._payload, self._lengths = payload, lengths
        self._text = payload.decode(errors="replace")
        decoded, self._is_json = None, False
        with suppress(ValueError):
            decoded = pydantic_core.from_json(payload, allow_partial=True)
            decoded, self._is_json = pydantic_core.from_json(payload), True
        self._rows = list(_rows_in(decoded))

    def own_values(self, name: str) -> list[str]:
        """The field's text in each row that the record has: an update has two."""
        found = [text for row in self._rows for text in _values_at(row, folded(name))]
        if found or self._is_json:
            return found
        last = folded(name.rpartition(".")[2])
        pairs = _PAIRS.findall(self._text)
        return [quoted or bare for key, quoted, bare in pairs if folded(key) == last][:1]

    def values(self, name: str) -> list[str]:
        """Its own, or if the field cannot be read, each distinctive text that it might be."""
        return self.own_values(name) or self._words

    def time(self, schema: Schema) -> int | None:
        parts = [self.own_values(name)[:1] for name in schema.time_fields]
        if parts and all(parts):
            with suppress(ValueError):
                return time_reader(schema, NEVER)(" ".join(text for [text] in parts))
        return None

    @cached_property
    def _words(self) -> list[str]:
        words = {quoted or bare for quoted, bare in _WORDS.findall(self._text)}
        words.update(part for word in list(words) for _, part in _WORDS.findall(word))
        # Protobuf writes a text after its length, and Avro after twice that.
        for length in () if self._is_json else self._lengths:
            if length < _ONE_BYTE_LENGTHS:
                marks = re.escape(bytes([length, 2 * length]))
                found = re.findall(b"(?s)[%b](?=(.{%d}))" % (marks, length), self._payload)
                words.update(text.decode(errors="replace") for text in found)
        return list(filter(is_distinctive, words))


def _rows_in(decoded: object) -> Iterator[Fields]:
    """Whatever the config says of envelopes, since that may be why the record was rejected."""
    for each in decoded if isinstance(decoded, list) else [decoded]:
        if row := as_object(each):
            yield row
            is_envelope = "op" in row or "schema" in row or len(row) == 1
            for key in _ENVELOPE_KEYS if is_envelope else ():
                yield from _rows_in(row.get(key))


def _values_at(row: Fields, path: str) -> Iterator[str]:
    for key, value in row.items():
        if (step := folded(key)) == path:
            with suppress(ValueError):
                yield from filter(None, [parse_text(value)])
        elif path.startswith(f"{step}.") and (inner := as_object(value)):
            yield from _values_at(inner, path[len(step) + 1 :])
