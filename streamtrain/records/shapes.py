"""Where a stream's records keep their fields, as a decoder that takes no other key.

Since it refuses a key that it has not been shown, it never overlooks one that the parser reads.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import attrgetter
from typing import Any

import msgspec

from streamtrain.records.field_lists import numeric_fields
from streamtrain.records.fields import FieldFinder, Fields, KeyPath
from streamtrain.records.schema import Schema

Row = tuple[Any, ...]
"""The numeric fields' values, and then the others'. Ignored ones may follow."""
_Slot = tuple[object, object]
"""A value's type and its default."""


@dataclass(frozen=True)
class Shape:
    schema: Schema
    sources: tuple[KeyPath, ...]
    """Where each field is, in the order of a Row."""
    objects: frozenset[KeyPath] = frozenset()
    ignored: frozenset[KeyPath] = frozenset()

    @classmethod
    def flat(cls, schema: Schema) -> "Shape":
        numeric, others = split_fields(schema)
        return cls(schema, tuple((name,) for name in (*numeric, *others)))

    def also_of(self, record: Fields) -> "Shape":
        finder, (numeric, others) = FieldFinder(self.schema), split_fields(self.schema)
        sources = dict(zip((*numeric, *others), self.sources, strict=True))
        objects, ignored = set(self.objects), set(self.ignored)
        for keys, _ in finder.walk(record):
            if name := finder.field_at(keys):
                sources[name] = keys
            else:
                (objects if finder.has_fields_under(keys) else ignored).add(keys)
        return Shape(self.schema, tuple(sources.values()), frozenset(objects), frozenset(ignored))


@lru_cache(maxsize=16)
def split_fields(schema: Schema) -> tuple[list[str], list[str]]:
    """The fields that hold only numbers, and the other fields."""
    as_text = {
        *schema.categorical,
        schema.id,
        schema.optional_id,
        *schema.time_fields,
        schema.label_time,
        *schema.key_fields,
    }
    numeric = set(numeric_fields(schema)) - as_text - {schema.task == "binary" and schema.label}
    return [n for n in schema.fields if n in numeric], [
        n for n in schema.fields if n not in numeric
    ]


@lru_cache(maxsize=256)
def row_decoder(shape: Shape, keeps_text: bool) -> Callable[[bytes], Row]:
    """Raises msgspec's DecodeError. A number in quotes is read, unless it `keeps_text`."""
    schema, (numeric, others) = shape.schema, split_fields(shape.schema)
    number = (float | bool | str | None if keeps_text else float | bool | None, math.nan)
    kinds: dict[Any, Any] = {
        **dict.fromkeys(schema.time_fields, str | int | float | None),
        **dict.fromkeys((schema.label, schema.outcome_observed), str | int | bool | None),
        **dict.fromkeys((schema.id, *schema.categorical), str | int | None),
    }
    wanted = [*[number] * len(numeric), *((kinds.get(n, str | int | None), None) for n in others)]
    slots: dict[KeyPath, _Slot] = dict(zip(shape.sources, wanted, strict=True))
    slots |= dict.fromkeys(sorted(shape.ignored), (msgspec.Raw, msgspec.Raw()))
    attributes: dict[KeyPath, str] = {}
    try:
        struct = _struct((), slots, sorted(shape.objects), attributes)
        paths = [".".join(attributes[k[: n + 1]] for n in range(len(k))) for k in shape.sources]
        if not _is_sound(shape):
            raise ValueError
    except (KeyError, ValueError):
        # Such as a key with a quote in it. This type fits no record, so the parser gets them all.
        return msgspec.json.Decoder(
            msgspec.defstruct("Nothing", [("_", tuple[()])], tag=True)
        ).decode  # type: ignore[return-value]
    decode, as_tuple = msgspec.json.Decoder(struct, strict=False).decode, msgspec.structs.astuple
    if not shape.objects:
        return lambda payload: as_tuple(decode(payload))
    # One more, so that a single field still gives a tuple.
    return _nested(decode, attrgetter(*paths, paths[0]), [path.split(".") for path in paths])


def _is_sound(shape: Shape) -> bool:
    """A field that is also the parent of others could hold them as text."""
    return not any(map(FieldFinder(shape.schema).has_fields_under, shape.sources))


def _nested(
    decode: Callable[[bytes], Any], pick: Callable[[Any], Row], paths: list[list[str]]
) -> Callable[[bytes], Row]:
    def read(payload: bytes) -> Row:
        record = decode(payload)
        try:
            return pick(record)
        except AttributeError:  # an object is null
            return tuple(reduce(lambda o, key: o and getattr(o, key), p, record) for p in paths)

    return read


def _struct(
    above: KeyPath,
    slots: dict[KeyPath, _Slot],
    objects: Iterable[KeyPath],
    attributes: dict[KeyPath, str],
) -> Any:
    """The type of the object at `above`. It adds each key's attribute to `attributes`."""
    own = {keys: slot for keys, slot in slots.items() if keys[:-1] == above}
    for keys in (keys for keys in objects if keys[:-1] == above):
        inner = _struct(keys, slots, objects, attributes)
        own[keys] = (inner | None, inner())
    attributes |= {keys: f"field{at}" for at, keys in enumerate(own)}
    return msgspec.defstruct(
        "Row",
        [(attributes[keys], *slot) for keys, slot in own.items()],
        rename={attributes[keys]: keys[-1] for keys in own},
        forbid_unknown_fields=True,
        frozen=True,
        gc=False,
    )
