"""Reads a file of an entity's keys: one on each line, or a table with a column for each field."""

import re
from collections.abc import Iterator
from itertools import islice

from connectors.errors import UsageError
from streamtrain.records.entities import Entity
from streamtrain.records.fields import folded, leaves, parents_of
from streamtrain.records.files.formats import DataFile, Line
from streamtrain.records.files.reader import TITLE_ROWS
from streamtrain.records.files.typed import Projection
from streamtrain.records.files.workbooks import CELL_ERRORS
from streamtrain.records.values import is_rounded, parse_text, tidied

_Rows = Iterator[tuple[Line, list[str]]]


def read_keys(file: DataFile, entity: Entity) -> Iterator[list[str]]:
    """Each key's values. No message shows one, since it may be a card's number."""
    for number, cells in _rows(file, entity):
        place, values = f"{file}, line {number}", [tidied(cell) for cell in cells]
        if not any(map(str.isalnum, "".join(values))):
            continue
        if len(values) != len(entity.fields) or not all(values):
            raise UsageError(
                f"{place}: write just {', '.join(entity.fields)}, or a table with that header"
            )
        if any(map(is_rounded, values)):
            raise UsageError(f"{place}: a spreadsheet has rounded this key; export it as text")
        if not CELL_ERRORS.isdisjoint(values):
            raise UsageError(f"{place}: its cell has an error in the place of a key; mend that")
        if not "".join(values).replace("\u200d", "").replace("\t", "").isprintable():
            raise UsageError(f"{place}: this key has a control character in it; take that out")
        yield values


def _rows(file: DataFile, entity: Entity) -> _Rows:
    if file.has_documents:
        return _named_rows(file, entity)
    has_header = any(_places(cells, entity) for _, cells in islice(_split(file), TITLE_ROWS))
    return _under_header(file, entity) if has_header else _split(file)


def _named_rows(file: DataFile, entity: Entity) -> _Rows:
    names = {folded(name) for name in (entity.name, *entity.fields)}
    parents = {parent for name in names for parent in parents_of(name)}
    projection = Projection(lambda name: folded(name) in names | parents, takes_the_rest=False)
    for number, record in enumerate(file.documents(projection), 1):
        fields = dict(leaves(record))
        if not (places := _places(list(fields), entity)):
            raise UsageError(
                f"{file}, row {number}: it has no {', '.join(entity.fields)}; add that"
            )
        values = list(fields.values())
        try:
            yield number, [parse_text(values[at]) or "" for at in places]
        except ValueError as error:
            raise UsageError(f"{file}, row {number}: its key {error}") from None


def _split(file: DataFile) -> _Rows:
    if file.is_a_workbook:
        yield from ((number, [*filter(None, cells)]) for number, cells in file.cells())
        return
    for number, line in file.lines():
        yield number, [*filter(None, (cell.strip(' "') for cell in re.split("[,;\t]", line)))]


def _under_header(file: DataFile, entity: Entity) -> _Rows:
    header: list[str] = []
    places: list[int] = []
    for number, cells in file.cells():
        if not places:
            header, places = cells, _places(cells, entity)
        elif any(cells[len(header) :]):
            yield number, cells
        elif cells != header:
            yield number, [cells[at] if at < len(cells) else "" for at in places]


def _places(cells: list[str], entity: Entity) -> list[int]:
    """Of the key's columns, if this is a header."""
    names = [folded(cell) for cell in cells]
    for wanted in (entity.fields, (entity.name,)):
        if len(wanted) == len(entity.fields) and all(folded(name) in names for name in wanted):
            return [names.index(folded(name)) for name in wanted]
    return []
