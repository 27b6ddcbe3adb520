"""The entity memory as it is stored: runs of records by keyed hash, the newer overruling."""

from collections.abc import Container, Iterator
from typing import Self

import msgspec
import numpy as np
from msgspec.structs import replace

from streamtrain.store.formats import StoredFile
from streamtrain.store.sorted_files import SortedFile

HISTORY = np.dtype(
    [
        ("key", "<u8"),
        ("time", "<i8"),
        ("frauds", "<f4", 3),
        ("rows", "<f4", 3),
        ("amount", "<f4"),
        ("amounts", "<f4"),
        ("kind", "<u4"),
        ("check", "<u4"),
    ]
)
"""One card's or terminal's sums, decayed to the `time` of its latest window: frauds and labelled
rows at three half-lives, and at the longest its good payments' amounts and their number."""


class Run(msgspec.Struct, frozen=True):
    files: tuple[SortedFile, ...]
    through: int
    """The number of the last update in it, by which a server knows what it has yet to read."""

    @property
    def rows(self) -> int:
        return sum(listed.rows for listed in self.files)


class MemoryState(msgspec.Struct, frozen=True):
    since: int
    """The stream time from which it counts."""
    clock: int
    """The time to which its values are decayed when they are read."""
    runs: tuple[Run, ...] = ()
    floor: tuple[int, int] = (-(2**62), 0)
    """The cap has evicted all that were last seen before this unit of time, and in it, this key."""
    origin: str = ""
    """The `lineage` of the memory that it was a state of. Only within one do runs follow on."""


class Pending(msgspec.Struct, frozen=True):
    """What a held window, or its held late labels, will add if they are released."""

    held: tuple[int, bool]
    file: StoredFile


class EntityMemory(msgspec.Struct, frozen=True):
    fields: tuple[str, ...]
    origin: str
    """Differs for a memory that has been started afresh."""
    unit: int
    """The shortest half-life."""
    states: tuple[MemoryState, ...] = ()
    """The latest, and those before it that windows have yet to take their columns from."""
    saved_through: int = -(2**62)
    """Windows up to this start have their own files, or no memory."""
    counts: dict[int, int] = {}
    """How many keys were last seen in each unit of time."""
    evicted: int = 0
    exclusions: int = 0
    """How many of the log's exclusions have been taken out."""
    pending: tuple[Pending, ...] = ()
    rewrites: int = 0
    """How often an erasure has changed its runs in place."""

    @property
    def lineage(self) -> str:
        return f"{self.origin}-{self.rewrites}"

    def state_at(self, instant: int) -> MemoryState | None:
        return next((state for state in reversed(self.states) if state.since <= instant), None)

    def files(self) -> Iterator[StoredFile]:
        yield from {f.file for state in self.states for run in state.runs for f in run.files}
        yield from (pending.file for pending in self.pending)


class SavedWindow(msgspec.Struct, frozen=True):
    """The histories of a window's keys as they stood when it began, which give its columns."""

    origin: str
    start: int
    clock: int
    files: tuple[SortedFile, ...]


class Journal(msgspec.Struct, frozen=True):
    """What one update added, so that an exclusion or a rollback can take it out again."""

    origin: str
    at: int
    first: int
    last: int
    """With `first`, the starts of the windows that it is of."""
    file: StoredFile


class Memory(msgspec.Struct, frozen=True):
    secret: bytes = b""
    """The key of every keyed hash. It is made once."""
    entities: dict[str, EntityMemory] = {}
    saved: tuple[SavedWindow, ...] = ()
    journals: tuple[Journal, ...] = ()

    def files(self) -> Iterator[StoredFile]:
        for entity in self.entities.values():
            yield from entity.files()
        yield from (listed.file for window in self.saved for listed in window.files)
        yield from (journal.file for journal in self.journals)

    def after(self, change: "MemoryChange") -> "Memory":
        new = change.new
        origins = {entity.origin for entity in new.entities.values()}
        again = {(window.origin, window.start) for window in new.saved}
        saved = (
            w
            for w in self.saved
            if w.origin in origins
            and w.start >= change.saved_from
            and (w.origin, w.start) not in again
        )
        first, last = change.journals_kept
        journals = (j for j in self.journals if j.origin in origins and first <= j.at <= last)
        return replace(new, saved=(*saved, *new.saved), journals=(*journals, *new.journals))

    def without(self, damaged: Container[str]) -> Self:
        """An entity with a damaged run or held file starts afresh. Other files are left out."""
        return replace(
            self,
            entities={
                n: e
                for n, e in self.entities.items()
                if not any(f.path in damaged for f in e.files())
            },
            saved=tuple(w for w in self.saved if not any(f.file.path in damaged for f in w.files)),
            journals=tuple(j for j in self.journals if j.file.path not in damaged),
        )


class MemoryChange(msgspec.Struct, frozen=True):
    """A log entry's part. It lists only the new saved windows and journals, since all are many."""

    new: Memory
    saved_from: int = -(2**62)
    journals_kept: tuple[int, int] = (-(2**62), 2**62)
