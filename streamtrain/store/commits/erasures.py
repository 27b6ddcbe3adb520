"""What must not be in the store, as keyed hashes, and how far its removal has come."""

import msgspec
from msgspec.structs import replace

from streamtrain.store.commits.actions import Erased, ErasedKey
from streamtrain.store.commits.entries import Entry, Traced


class Erasures(msgspec.Struct, frozen=True):
    ids: frozenset[int] = frozenset()
    keys: tuple[ErasedKey, ...] = ()
    lengths: frozenset[int] = frozenset()
    """Of the erased texts, by which they are found in bytes that cannot be read."""
    requests: int = 0
    is_pending: bool = False
    is_under_way: bool = False
    """The commit log's parts have been cleared, and the ingest log's may not have been."""
    keys_done: int = 0
    """How many of `keys` have left every part."""
    unread: tuple[str, ...] = ()
    """Damaged files, which were deleted unread. One that is put back must be cleared."""
    ids_are_pending: bool = False
    """Some ids have yet to leave every part, and no pending key leads to them."""

    @property
    def pending_keys(self) -> tuple[ErasedKey, ...]:
        return self.keys[self.keys_done :]

    def after(self, entry: Entry) -> "Erasures":
        match entry:
            case Erased():
                return replace(
                    self,
                    ids=self.ids.union(entry.ids),
                    keys=(*self.keys, *entry.keys),
                    lengths=self.lengths.union(entry.lengths),
                    requests=self.requests + 1,
                    is_pending=True,
                    is_under_way=False,
                    ids_are_pending=self.ids_are_pending or bool(entry.ids),
                )
            case Traced():
                return replace(
                    self,
                    ids=self.ids.union(entry.ids),
                    is_pending=True,
                    ids_are_pending=self.ids_are_pending or not entry.were_stored,
                )
        return self
