"""A log of numbered entries, each written once with a create-only put."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from connectors.storage import Store
from streamtrain.records import times
from streamtrain.store.formats import from_json, to_json

E = TypeVar("E")


class Logged(msgspec.Struct, Generic[E], frozen=True):
    number: int
    wall_time: int
    entry: E


@dataclass
class Log(Generic[E]):
    """A position in a log. Only entry `position + 1` can be created, so writers cannot fork it."""

    store: Store
    folder: str
    kind: type[Logged[E]]
    position: int = 0

    def unread(self) -> Iterator[Logged[E]]:
        while (content := self.store.find(path := self._path(self.position + 1))) is not None:
            logged = from_json(content, self.kind, path)
            self.position += 1
            yield logged
        self._check_in_place()

    def append(self, entry: E) -> Logged[E] | None:
        """None if another writer got there first."""
        if self.position:
            self._check_in_place()
        else:
            self.store.ensure()
        logged = Logged(self.position + 1, times.now(), entry)
        path, content = self._path(logged.number), to_json(logged)
        # A put that timed out and was sent again finds its own first try in place.
        if not self.store.create(path, content) and self.store.find(path) != content:
            return None
        self.position += 1
        return logged

    def _check_in_place(self) -> None:
        """A volume that has gone away looks just like a log with nothing new."""
        if self.position:
            self.store.get(self._path(self.position))

    def _path(self, number: int) -> str:
        return f"{self.folder}/{number:012}.json"
