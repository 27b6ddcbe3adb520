"""Reads a log past the entries that are missing or damaged."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Generic

import msgspec

from streamtrain.errors import DamageError
from streamtrain.store.log import Log, Logged, S

_ENTRIES_AT_ONCE = 32


class Fault(msgspec.Struct, frozen=True):
    path: str
    problem: str


@dataclass(frozen=True)
class ReadLog(Generic[S]):
    log: Log[Any, S]
    state: S
    """What the log adds up to without its holes, up to the last entry that it should have."""
    entries_read: int
    last_found: int
    holes: dict[int, str]
    """The entries that cannot be had, each with the reason."""

    def faults(self) -> Iterator[Fault]:
        numbered = enumerate(self.holes.items())
        for (_, problem), run in groupby(numbered, lambda at: (at[1][0] - at[0], at[1][1])):
            first, *more = (self.log.path(number) for _, (number, _) in run)
            yield Fault(first, f"{problem}, and so is each up to {more[-1]}" if more else problem)


def read_past_holes(
    log: Log[Any, S],
    at_least: int = 0,
    follow: Callable[[int, object], None] | None = None,
    before_snapshot: int | None = None,
) -> ReadLog[S]:
    """Gives each entry that it reads to `follow`, with None for a hole.

    It starts at the first entry, or else `before_snapshot` entries before the latest snapshot.
    """
    state = log.latest_snapshot()
    snapshot = state.entries
    skipped = 0 if before_snapshot is None else max(snapshot - before_snapshot, 0)
    last_found = log.store.last_number(log.folder, after=log.path(skipped))
    last = max(last_found, snapshot, at_least)
    holes = {}
    for number, logged in read_entries(log, range(skipped + 1, last + 1)):
        if isinstance(logged, str):
            holes[number] = logged
        elif number > snapshot:
            state = log.fold(state, logged)
        if follow:
            follow(number, None if isinstance(logged, str) else logged.entry)
    state = msgspec.structs.replace(state, entries=last)
    return ReadLog(log, state, last - skipped, last_found, holes)


def read_entries(log: Log[Any, Any], numbers: range) -> Iterator[tuple[int, Logged[Any] | str]]:
    """Each entry in order, or why it cannot be had. A bucket is asked for many at once."""

    def read(number: int) -> Logged[Any] | str:
        try:
            return log.find(number) or "is missing"
        except DamageError:
            return "is damaged"

    with ThreadPoolExecutor(_ENTRIES_AT_ONCE) as threads:
        for start in range(0, len(numbers), _ENTRIES_AT_ONCE):
            batch = numbers[start : start + _ENTRIES_AT_ONCE]
            yield from zip(batch, threads.map(read, batch), strict=True)
