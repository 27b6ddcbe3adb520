"""Equal ranges of the keys' hashes, by which work on sorted files is shared out."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamtrain.records.key_sets import order_by
from streamtrain.records.keys import Keys
from streamtrain.store.sorted_files import SortedFile

F = TypeVar("F", bound=SortedFile)


class KeyRange(NamedTuple):
    number: int
    of: int

    def has(self, keys: Keys) -> NDArray[np.bool_]:
        return np.asarray(ranges_of(keys, self.of) == self.number)

    def files(self, files: Iterable[F]) -> list[F]:
        """Those that may have any of its keys."""
        return [f for f in files if f.low * self.of >> 32 <= self.number <= f.high * self.of >> 32]


def ranges_of(keys: Keys, count: int) -> NDArray[np.intp]:
    return ((keys >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)).astype(np.intp)


def by_range(keys: Keys, count: int) -> Iterator[tuple[int, NDArray[np.intp] | slice]]:
    """Each range that has any of the keys, with their places."""
    if count == 1:
        yield 0, slice(None)
        return
    order = order_by(ranges := ranges_of(keys, count))
    for number, places in enumerate(np.split(order, np.cumsum(np.bincount(ranges))[:-1])):
        if len(places):
            yield number, places
