"""The entity memory that versions from before activity score with. Nothing updates it."""

from collections.abc import Iterator

import msgspec
import numpy as np

from streamtrain.records.times import NEVER
from streamtrain.store.formats import StoredFile
from streamtrain.store.runs import Run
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
"""One key's sums, decayed to the `time` of its latest window: frauds and labelled rows at three
half-lives, and at the longest its good payments' amounts and their number."""


class MemoryState(msgspec.Struct, frozen=True):
    since: int
    """The stream time from which it counts."""
    clock: int
    """The time to which its values are decayed when they are read."""
    runs: tuple[Run, ...] = ()
    floor: tuple[int, int] = (-NEVER, 0)
    """The cap evicted all that were last seen before this unit of time, and in it, this key."""


class EntityMemory(msgspec.Struct, frozen=True):
    fields: tuple[str, ...]
    origin: str
    unit: int
    """The shortest half-life."""
    states: tuple[MemoryState, ...] = ()
    saved_through: int = -NEVER
    """Windows up to this start have their own files, or no memory."""


class SavedWindow(msgspec.Struct, frozen=True):
    """The histories of a window's keys as they stood when it began."""

    origin: str
    start: int
    clock: int
    files: tuple[SortedFile, ...]


class Memory(msgspec.Struct, frozen=True):
    entities: dict[str, EntityMemory] = {}
    saved: tuple[SavedWindow, ...] = ()

    def sorted_files(self) -> Iterator[tuple[EntityMemory, SortedFile]]:
        for entity in self.entities.values():
            runs = [run.files for state in entity.states for run in state.runs]
            runs += (window.files for window in self.saved if window.origin == entity.origin)
            yield from ((entity, listed) for listed in {f for run in runs for f in run})

    def files(self) -> Iterator[StoredFile]:
        return (listed.file for _, listed in self.sorted_files())

    def after(self, change: "MemoryChange") -> "Memory":
        origins = {entity.origin for entity in change.new.entities.values()}
        windows = (*(w for w in self.saved if w.start >= change.saved_from), *change.new.saved)
        saved = {(w.origin, w.start): w for w in windows if w.origin in origins}
        return Memory(change.new.entities, tuple(saved.values()))


class MemoryChange(msgspec.Struct, frozen=True):
    """A part of the log entries that built it. It lists only the new saved windows."""

    new: Memory
    saved_from: int = -NEVER
    secret: bytes = b""
