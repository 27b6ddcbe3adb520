"""Tells a row of totals from a record, in a table that a person or a report has made."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise

from streamtrain.records.files.decimals import is_like_a_number
from streamtrain.records.files.formats import Line

_TOTAL = re.compile(
    r"(grand |sub ?-?)?(totals?|sum|summe|gesamt|totaal|totale|average)\b.{,30}", re.IGNORECASE
)


def with_footers_marked(
    rows: Iterable[tuple[Line, list[str]]], time_at: Sequence[int]
) -> Iterator[tuple[Line, list[str], bool]]:
    """`time_at` has the places of the time's columns. Every record needs a time, but a request."""
    had_a_time = False
    for row, following in pairwise(chain(rows, [None])):
        assert row is not None
        number, cells = row
        has_a_time = any(_has_a_digit(cells[at]) for at in time_at if at < len(cells))
        is_last = following is None
        # With no time to go by, a shop called Total must still be scored.
        may_be_one = not has_a_time and (is_last or had_a_time)
        yield number, cells, may_be_one and _holds_totals(cells, is_last and had_a_time)
        had_a_time = had_a_time or has_a_time


def _has_a_digit(cell: str) -> bool:
    return cell[:1].isdigit() or any(map(str.isdigit, cell))


def _holds_totals(cells: list[str], needs_no_title: bool) -> bool:
    first, *others = filter(None, cells)
    if not all(map(is_like_a_number, others)):
        return False
    if _TOTAL.fullmatch(first):
        return "" in cells or needs_no_title
    return needs_no_title and not cells[0] and is_like_a_number(first)
