"""LIBSVM lines as records. Index 1 is the first feature, unless the file uses index 0."""

import re
from collections.abc import Iterator

from streamtrain.records.files.formats import DataFile
from streamtrain.records.schema import Schema
from streamtrain.records.times import iso

_INDEX_ZERO = re.compile(r"\s0+:")


def libsvm_records(file: DataFile, schema: Schema) -> Iterator[tuple[int, dict[str, object] | str]]:
    """Each line's number, with its fields or the reason that it has none.

    A line has no time or id, so its number stands in for both. An index that it omits is 0.
    """
    first = 0 if any(_INDEX_ZERO.search(line.partition("#")[0]) for _, line in file.lines()) else 1
    for number, line in file.lines():
        if words := line.partition("#")[0].split():
            yield number, _fields(number, words, first, schema)


def _fields(number: int, words: list[str], first: int, schema: Schema) -> dict[str, object] | str:
    label, *pairs = words
    fields: dict[str, object] = dict.fromkeys(schema.features, 0)
    for pair in pairs:
        index, colon, value = pair.partition(":")
        if not colon or not index.isdecimal() or len(index) > 9:
            return f'"{pair[:40]}" is not index:value'
        if int(index) - first >= len(schema.features):
            return f"index {index} is past the {len(schema.features)} of schema.features"
        fields[schema.features[int(index) - first]] = value
    is_negative = schema.task == "binary" and label in ("-1", "-1.0")
    others = {
        schema.time: iso(number),
        schema.label: 0 if is_negative else label,
        schema.id: number,
    }
    return fields | {name: value for name, value in others.items() if isinstance(name, str)}
