"""Reads a log past the entries that are missing or damaged."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Generic

import msgspec

from streamtrain.errors import DamageError
from streamtrain.store import paths
from streamtrain.store.log import Log, S


class Fault(msgspec.Struct, frozen=True):
    path: str
    problem: str


@dataclass(frozen=True)
class ReadLog(Generic[S]):
    log: Log[Any, S]
    state: S
    """What the log adds up to without its holes, up to the last entry that it should have."""
    last_found: int
    holes: dict[int, str]
    """The entries that cannot be had, each with the reason."""

    def faults(self) -> Iterator[Fault]:
        numbered = enumerate(self.holes.items())
        for (_, problem), run in groupby(numbered, lambda at: (at[1][0] - at[0], at[1][1])):
            first, *more = (self.log.path(number) for _, (number, _) in run)
            yield Fault(first, f"{problem}, and so is each up to {more[-1]}" if more else problem)


def read_past_holes(
    log: Log[Any, S], at_least: int = 0, follow: Callable[[int, object], None] | None = None
) -> ReadLog[S]:
    """With `follow` every entry is read and given to it, and not only those after the snapshot."""
    state, holes = log.latest_snapshot(), {}
    last_found = max((paths.number_of(path) or 0 for path in log.store.list(log.folder)), default=0)
    snapshot, last = state.entries, max(last_found, state.entries, at_least)
    for number in range(1 if follow else snapshot + 1, last + 1):
        try:
            if (logged := log.find(number)) is None:
                holes[number] = "is missing"
        except DamageError:
            logged, holes[number] = None, "is damaged"
        if logged and number > snapshot:
            state = log.fold(state, logged)
        if follow:
            follow(number, logged and logged.entry)
    return ReadLog(log, msgspec.structs.replace(state, entries=last), last_found, holes)
