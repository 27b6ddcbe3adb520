"""A log of numbered entries, each written once with a create-only put, and what they add up to."""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

import msgspec

from connectors.errors import StoreError
from streamtrain.errors import DamageError
from streamtrain.records import times
from streamtrain.store import paths
from streamtrain.store.authors import author
from streamtrain.store.backends import Store
from streamtrain.store.formats import from_json, to_json

SNAPSHOT_ENTRIES = 100

E = TypeVar("E")


class Logged(msgspec.Struct, Generic[E], frozen=True):
    number: int
    wall_time: int
    entry: E


class Lost(msgspec.Struct, frozen=True, tag="lost"):
    """A repair's stand-in for an entry that was missing or could not be read."""


class Restated(msgspec.Struct, frozen=True, tag="repair"):
    """The whole state as maintenance left it, in place of what the entries before add up to."""

    state: msgspec.Raw
    reason: str
    event: str = "repair"
    by: str = ""

    @classmethod
    def of(cls, state: "LogState", reason: str, event: str = "repair") -> Self:
        return cls(msgspec.Raw(to_json(state)), reason, event, author())


Repair = Lost | Restated


class LogState(msgspec.Struct, frozen=True):
    entries: int = 0

    def after(self, logged: Logged[Any]) -> Self:
        raise NotImplementedError


S = TypeVar("S", bound=LogState)


class Log(Generic[E, S]):
    """Only the next entry can be created, so writers cannot fork a log. Any thread may use one."""

    def __init__(self, store: Store, folder: str, kind: type[Logged[E | Repair]], empty: S) -> None:
        self.store, self.state, self.folder, self._kind = store, empty, folder, kind
        self.lock, self._snapshot_at, self._is_whole = threading.RLock(), 0, False
        self._check_in_place_at = 0.0

    def path(self, number: int) -> str:
        return paths.numbered(self.folder, number)

    def find(self, number: int) -> Logged[E | Repair] | None:
        if (content := self.store.find(self.path(number))) is None:
            return None
        place = self.store.place_of(self.path(number))
        if (logged := from_json(content, self._kind, place)).number != number:
            raise DamageError.of(place, f"holds entry {logged.number}")
        return logged

    def read(self, after: int = 0, look_for_holes: bool = True) -> Iterator[Logged[E | Repair]]:
        while logged := self.find(after + 1) or (look_for_holes and self._past_the_end(after + 1)):
            yield logged
            after += 1
        if look_for_holes or time.monotonic() >= self._check_in_place_at:
            self._check_in_place(after)
            self._check_in_place_at = time.monotonic() + self.store.in_place_seconds

    def refresh(self, look_for_holes: bool = False) -> S:
        """Looking for a hole takes a listing, so unless asked only the first refresh does."""
        with self.lock:
            if not self.state.entries:
                self.state = self.latest_snapshot()
            self._is_whole &= not look_for_holes
            for logged in self.read(self.state.entries, not self._is_whole):
                self.state = self.fold(self.state, logged)
            self._is_whole = self.state.entries > 0
            return self.state

    def fold(self, state: S, logged: Logged[E | Repair]) -> S:
        if isinstance(logged.entry, Restated):
            state = from_json(bytes(logged.entry.state), type(state), self.path(logged.number))
        elif not isinstance(logged.entry, Lost):
            state = state.after(logged)
        return msgspec.structs.replace(state, entries=logged.number)

    def try_append(self, entry: E) -> bool:
        """Appends the entry, unless the log has grown since the last refresh."""
        with self.lock:
            if self.state.entries:
                self._check_in_place(self.state.entries)
            else:
                self.store.ensure()
            if logged := self.write(self.state.entries + 1, entry):
                self.state = self.fold(self.state, logged)
            return logged is not None

    def write(self, number: int, entry: E | Repair) -> Logged[E | Repair] | None:
        """None if another writer has that number."""
        logged = Logged(number, times.now(), entry)
        return logged if self.store.create(self.path(number), to_json(logged)) else None

    def save_snapshot(self, every: int = SNAPSHOT_ENTRIES) -> None:
        """Saves the state once in so many entries, so that no reader starts from the first."""
        with self.lock:
            if self.state.entries < self._snapshot_at + every:
                return
            self._snapshot_at, content = self.state.entries, to_json(self.state)
        folder = paths.snapshots(self.folder)
        self.store.create(paths.numbered(folder, self._snapshot_at), content)
        # The one before stays, for a reader that has just listed it.
        self.store.delete(sorted(self.store.list(folder))[:-2])

    def latest_snapshot(self) -> S:
        """The log is the truth, so a snapshot that cannot be read only costs time."""
        for path in sorted(self.store.list(paths.snapshots(self.folder)), reverse=True):
            content = self.store.find(path)
            with suppress(StoreError):
                return from_json(content or b"", type(self.state), path)
        return type(self.state)()

    def _past_the_end(self, number: int) -> Logged[E | Repair] | None:
        """Raises if entries follow the absent one, unless it has been written just now."""
        if not self.store.first_after(self.folder, self.path(number)):
            return None
        if logged := self.find(number):
            return logged
        raise DamageError.of(
            self.store.place_of(self.path(number)), "is missing, though later entries exist"
        )

    def _check_in_place(self, number: int) -> None:
        """A volume that has gone away looks just like a log with nothing new."""
        if number:
            # One byte, since an entry may hold millions of keys.
            self.store.get_ranges(self.path(number), [0], [1])
