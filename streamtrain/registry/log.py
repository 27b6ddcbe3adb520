"""A log of numbered entries, each written once with a create-only put."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from connectors.storage import Store
from streamtrain.records import times
from streamtrain.registry.formats import from_json, to_json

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
        while (content := self.store.find(path := self._next_path())) is not None:
            logged = from_json(content, self.kind, path)
            self.position += 1
            yield logged

    def append(self, entry: E) -> Logged[E] | None:
        """None if another writer got there first."""
        logged = Logged(self.position + 1, times.now(), entry)
        if not self.store.create(self._next_path(), to_json(logged)):
            return None
        self.position += 1
        return logged

    def _next_path(self) -> str:
        return f"{self.folder}/{self.position + 1:012}.json"
