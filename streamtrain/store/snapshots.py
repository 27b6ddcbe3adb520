"""What a log added up to at some entry, so that nobody need read it from its start."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from connectors.errors import StoreError
from connectors.storage import Store
from streamtrain.store.formats import from_json, to_json

S = TypeVar("S", bound=msgspec.Struct)

ENTRIES_BETWEEN = 100


@dataclass(frozen=True)
class Snapshots(Generic[S]):
    store: Store
    folder: str
    kind: type[S]

    def latest(self) -> S:
        """The log is the truth, so a snapshot that cannot be read only costs time."""
        for path in sorted(self.store.list(self.folder), reverse=True):
            content = self.store.find(path)
            with suppress(StoreError):
                return from_json(content or b"", self.kind, path)
        return self.kind()

    def save(self, state: S, entries: int) -> None:
        path = f"{self.folder}/{entries:012}.json"
        self.store.create(path, to_json(state))
        # The one before stays, for a reader that has just listed it.
        self.store.delete(sorted(self.store.list(self.folder))[:-2])
