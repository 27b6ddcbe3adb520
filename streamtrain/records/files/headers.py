"""Matches a file's column names to a schema's fields, whatever their case and spacing."""

from collections import Counter
from collections.abc import Collection, Sequence

import pyarrow as pa

from streamtrain.errors import ConfigError, nearest
from streamtrain.records.field_lists import named_inputs
from streamtrain.records.fields import folded, parents_of
from streamtrain.records.schema import Schema

_NAMES_SHOWN = 5


def field_names(
    header: Sequence[str], schema: Schema, place: object, may_lack_label: bool = False
) -> list[str]:
    """The header, with the schema's spelling for each of its fields."""
    wanted = set(schema.fields)
    spellings = {folded(name): name for name in schema.fields if name not in header}
    names = [name if name in wanted else spellings.get(folded(name), name) for name in header]
    found, needed = Counter(names), set(schema.columns)
    for name in schema.fields:
        if found[name] > 1:
            raise ConfigError(f"{place} has {found[name]} columns called {name}: keep one")
        if found[name] or any(found[parent] for parent in parents_of(name)):
            continue
        meant = nearest(name, set(names) - wanted)
        # A file may be unlabelled, but a label's near miss is more likely a slip.
        if name in needed or (meant and name == schema.label and not may_lack_label):
            advice = f"did you mean {meant}?" if meant else f"it has {_listed(header)}"
            if name == schema.id and not schema.features:
                advice += (
                    f" ({schema.feeds[0].setting('id')} names the column with each record's id)"
                )
            if {"after", "op"} <= set(header) or "payload" in header:
                advice += " (--envelope and --label-envelope take records out of envelopes)"
            raise ConfigError(f"{_section(schema)}: {place} has no column {name}; {advice}")
    _check_inputs(names, schema, place)
    return names


def _check_inputs(names: Sequence[str], schema: Schema, place: object) -> None:
    """Only the data can show a slip in the name of a field that nothing else in the config has."""
    present = {folded(each) for name in names for each in (name, *parents_of(name))}
    whole = set(map(folded, names))
    for name, kind in named_inputs(schema):
        if kind in ("event", "amount", "raw") or folded(name) in present:
            continue
        if whole.isdisjoint(map(folded, parents_of(name))):
            meant = nearest(name, names)
            advice = f"did you mean {meant}?" if meant else f"it has {_listed(names)}"
            raise ConfigError(f"{_section(schema)}: {place} has no column {name}; {advice}")


def unnested(batch: pa.RecordBatch, wanted: Collection[str] | None = None) -> pa.RecordBatch:
    """Structs' fields as columns with dotted names. With `wanted`, only on the way to those."""
    parents = wanted and {folded(parent) for name in wanted for parent in parents_of(name)}
    columns, flat_names = list(zip(batch.schema.names, batch, strict=True)), set(batch.schema.names)
    found = []
    for name, column in columns:
        if pa.types.is_struct(column.type) and (parents is None or folded(name) in parents):
            inner = zip((f"{name}.{f.name}" for f in column.type), column.flatten(), strict=True)
            columns += (pair for pair in inner if pair[0] not in flat_names)
        else:
            found.append((name, column))
    return pa.record_batch([column for _, column in found], [name for name, _ in found])


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(name[:40] for name in names[:_NAMES_SHOWN]) + more


def _section(schema: Schema) -> str:
    return f"the stream {schema.stream.name}" if schema.stream else "schema"
