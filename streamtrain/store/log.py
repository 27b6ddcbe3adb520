"""A log of numbered entries, each written once with a create-only put, and what they add up to."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Generic, Protocol, Self, TypeVar

import msgspec

from connectors.errors import StoreError
from streamtrain.records import times
from streamtrain.store import paths
from streamtrain.store.backends import Store
from streamtrain.store.formats import from_json, to_json

SNAPSHOT_ENTRIES = 100

E = TypeVar("E")


class Logged(msgspec.Struct, Generic[E], frozen=True):
    number: int
    wall_time: int
    entry: E


class LogState(Protocol):
    @property
    def entries(self) -> int: ...

    def after(self, logged: Logged[Any]) -> Self: ...


S = TypeVar("S", bound=LogState)


class Log(Generic[E, S]):
    """Only the next entry can be created, so writers cannot fork a log. Any thread may use one."""

    def __init__(self, store: Store, folder: str, kind: type[Logged[E]], empty: S) -> None:
        self.store, self.state, self._folder, self._kind = store, empty, folder, kind
        self.lock, self._snapshot_at = threading.RLock(), 0

    def read(self, after: int = 0) -> Iterator[Logged[E]]:
        while (content := self.store.find(path := self._path(after + 1))) is not None:
            yield from_json(content, self._kind, path)
            after += 1
        self._check_in_place(after)

    def refresh(self) -> S:
        with self.lock:
            if not self.state.entries:
                self.state = self._latest_snapshot()
            for logged in self.read(self.state.entries):
                self.state = self.state.after(logged)
            return self.state

    def try_append(self, entry: E) -> bool:
        """Appends the entry, unless the log has grown since the last refresh."""
        with self.lock:
            if self.state.entries:
                self._check_in_place(self.state.entries)
            else:
                self.store.ensure()
            logged = Logged(self.state.entries + 1, times.now(), entry)
            path, content = self._path(logged.number), to_json(logged)
            # A put that timed out and was sent again finds its own first try in place.
            if not self.store.create(path, content) and self.store.find(path) != content:
                return False
            self.state = self.state.after(logged)
            return True

    def save_snapshot(self, every: int = SNAPSHOT_ENTRIES) -> None:
        """Saves the state once in so many entries, so that no reader starts from the first."""
        state, folder = self.state, paths.snapshots(self._folder)
        if state.entries >= self._snapshot_at + every:
            self._snapshot_at = state.entries
            self.store.create(paths.numbered(folder, state.entries), to_json(state))
            # The one before stays, for a reader that has just listed it.
            self.store.delete(sorted(self.store.list(folder))[:-2])

    def _latest_snapshot(self) -> S:
        """The log is the truth, so a snapshot that cannot be read only costs time."""
        for path in sorted(self.store.list(paths.snapshots(self._folder)), reverse=True):
            content = self.store.find(path)
            with suppress(StoreError):
                return from_json(content or b"", type(self.state), path)
        return self.state

    def _check_in_place(self, number: int) -> None:
        """A volume that has gone away looks just like a log with nothing new."""
        if number:
            self.store.get(self._path(number))

    def _path(self, number: int) -> str:
        return paths.numbered(self._folder, number)
