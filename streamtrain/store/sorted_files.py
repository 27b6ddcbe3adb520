"""Files of fixed-size records in the order of a key, of which a lookup reads only a few.

A file is a header, a 32-bit sort key for each record, and the records. A lookup searches the sort
keys, or a guide to many files, and reads the records that match. A record's last word is its `kind`
and a `check` of all the rest, since a lookup reads too little to check the file's checksum.
"""

import math
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamtrain.errors import DamageError
from streamtrain.records.key_sets import distinct, is_among, order_by
from streamtrain.records.keys import Keys, mix
from streamtrain.store import paths
from streamtrain.store.backends import MemoryStore, Store
from streamtrain.store.formats import FORMAT, StoredFile, check_format
from streamtrain.store.guide_files import KNOWN_BITS, Places, places_in
from streamtrain.store.guides import Guides

SHARD_RECORDS = 131_072
_CACHED_BYTES = 256_000_000
"""The most sort keys that a process keeps for one folder, of files that no guide covers."""

# A few ranges are read with little between them. Thousands cost more than the gaps that they skip.
_FEW_RANGES, _SMALL_GAP, _LARGE_GAP = 1000, 4, 256
_HEADER = struct.Struct("<4sI")
_MAGIC = b"STIX"

Records = NDArray[Any]
SortKeys = NDArray[np.uint32]
_caches: dict[str, dict[str, SortKeys]] = defaultdict(dict)
_listed: dict[str, set[str]] = {}


class _Hits(NamedTuple):
    """Spans of places in one file, in order, and which of the sought sort keys each has."""

    at: Places
    firsts: Places
    ends: Places


class SortedFile(msgspec.Struct, frozen=True):
    file: StoredFile
    rows: int
    low: int
    high: int
    """With `low`, the range of the file's sort keys."""
    keys_crc: int


def prefixes(keys: Keys) -> SortKeys:
    return np.asarray(keys >> np.uint64(32), "<u4")


def concatenated(parts: Iterable[Records], dtype: np.dtype[Any]) -> Records:
    # As plain bytes, which NumPy copies many times faster than fields.
    raw = [np.ascontiguousarray(part).view(np.uint8) for part in (np.empty(0, dtype), *parts)]
    return np.concatenate(raw).view(dtype)


def keep_cached(store: Store, folder: str, files: Iterable[SortedFile]) -> None:
    """These are all of the folder's files that are still listed. This process forgets the rest."""
    cache = _caches[folder]
    listed = _listed[store.place_of(folder)] = {each.file.path for each in files}
    for path in cache.keys() - listed:
        cache.pop(path, None)


def clear_cache(folder: str) -> None:
    _caches[folder].clear()


@dataclass(frozen=True)
class SortedFiles:
    store: Store
    folder: str
    dtype: np.dtype[Any]
    series: str = ""
    """Names files that pile up with time, each with keys of the whole range. They get guides."""

    def write(self, records: Records, keys: SortKeys) -> Iterator[tuple[SortedFile, Records]]:
        """Each file with its records. Those with one sort key stay in their order."""
        order = order_by(keys)
        for part in (
            np.array_split(order, math.ceil(len(order) / SHARD_RECORDS)) if len(order) else ()
        ):
            shard, in_order = records.take(part), keys[part]
            shard["check"] = _checks(shard)
            head = _HEADER.pack(_MAGIC, FORMAT) + in_order.tobytes()
            file = self.store.write_file(paths.landed(self.folder), ".ids", head + shard.tobytes())
            yield (
                SortedFile(file, len(shard), int(in_order[0]), int(in_order[-1]), zlib.crc32(head)),
                shard,
            )

    def read(self, listed: SortedFile) -> Records:
        return self.parts_of(listed, self.store.read_file(listed.file))[1]

    def parts_of(self, listed: SortedFile, content: bytes | memoryview) -> tuple[SortKeys, Records]:
        """A whole file's sort keys and records, without a copy."""
        check_format(_HEADER.unpack_from(content)[1], listed.file.path)
        sort_keys = np.frombuffer(content, "<u4", listed.rows, _HEADER.size)
        return sort_keys, np.frombuffer(content, self.dtype, offset=_records_start(listed))

    def find(self, files: Sequence[SortedFile], keys: Keys, only_copies: bool = False) -> Records:
        """With `only_copies`, just for keys that the files have more often than `keys` does."""
        if not len(keys):
            return np.empty(0, self.dtype)
        sought, own = np.unique(prefixes(keys), return_counts=True)
        hits = self._guided(files, keys, sought)
        for listed in files:
            if listed.file.path not in hits:
                hits[listed.file.path] = self._searched(listed, sought)
        hit_files = [(listed, hit) for listed in files if (hit := hits[listed.file.path])]
        matches = np.zeros(len(sought), np.int64)
        for _, (at, firsts, ends) in hit_files:
            np.add.at(matches, at, ends - firsts)
        is_read = matches > (own if only_copies else 0)
        parts = (self.ranges(f, a[is_read[at]], b[is_read[at]]) for f, (at, a, b) in hit_files)
        found = concatenated(parts, self.dtype)
        return found.compress(is_among(found["key"], keys))

    def _searched(self, listed: SortedFile, sought: SortKeys) -> _Hits | None:
        bounds = np.array([listed.low, listed.high], np.uint32)
        start = np.searchsorted(sought, bounds[0])
        if not len(wanted := sought[start : np.searchsorted(sought, bounds[1], "right")]):
            return None
        sort_keys = self._cached_sort_keys(listed)
        first = np.searchsorted(sort_keys, wanted)
        at = np.flatnonzero(sort_keys[first] == wanted)
        return _Hits(start + at, first[at], np.searchsorted(sort_keys, wanted[at], "right"))

    def _guided(
        self, files: Sequence[SortedFile], keys: Keys, sought: SortKeys
    ) -> dict[str, _Hits | None]:
        """By path, for each file that a guide covers."""
        if not self.series or isinstance(self.store, MemoryStore):
            return {}
        by_path = {listed.file.path: listed for listed in files}
        place = self.store.place_of(self.folder)
        guides = Guides.named(f"{place} {self.series}").covering(
            {path: listed.rows for path, listed in by_path.items()},
            _listed.get(place),
            lambda path: self.read(by_path[path])["key"].copy(),
        )
        hits: dict[str, _Hits | None] = {}
        wanted = distinct(keys & KNOWN_BITS) if guides else keys
        for guide in guides:
            which, places = guide.find(wanted)
            order = np.argsort(places)
            at = np.searchsorted(sought, prefixes(wanted[which]))[order]
            places = places[order]
            spans = pairwise(np.searchsorted(places, guide.starts).tolist())
            for (path, _), first, (start, end) in zip(
                guide.files, guide.starts, spans, strict=False
            ):
                hits[path] = None
                if start < end:
                    own = places[start:end] - first
                    hits[path] = _Hits(at[start:end], own, own + 1)
        cache = _caches[self.folder]
        for path in hits.keys() & [*cache]:
            cache.pop(path, None)
        return hits

    def _cached_sort_keys(self, listed: SortedFile) -> SortKeys:
        cache = _caches[self.folder]
        if (keys := cache.get(path := listed.file.path)) is None:
            keys = self.read_sort_keys(listed)
            if keys.nbytes + sum(kept.nbytes for kept in [*cache.values()]) <= _CACHED_BYTES:
                cache[path] = keys
        return keys

    def read_sort_keys(self, listed: SortedFile) -> SortKeys:
        """Without the cache, for a file that is searched only while it is new."""
        path = listed.file.path
        head = self.store.get_ranges(path, [0], [_records_start(listed)])
        if zlib.crc32(head) != listed.keys_crc:
            raise DamageError.of(self.store.place_of(path), "does not match its checksum")
        check_format(_HEADER.unpack_from(head)[1], path)
        return np.frombuffer(head, "<u4", offset=_HEADER.size)

    def ranges(self, listed: SortedFile, firsts: NDArray[Any], ends: NDArray[Any]) -> Records:
        """The records in these spans of places, which are in order."""
        if not len(firsts):
            return np.empty(0, self.dtype)
        gap = _SMALL_GAP if len(firsts) <= _FEW_RANGES else _LARGE_GAP
        is_apart = firsts[1:] > ends[:-1] + gap
        edges = (firsts[np.r_[True, is_apart]], ends[np.r_[is_apart, True]])
        starts, stops = ((_records_start(listed) + e * self.dtype.itemsize).tolist() for e in edges)
        read = np.frombuffer(self.store.get_ranges(listed.file.path, starts, stops), self.dtype)
        found = read.take(np.searchsorted(places_in(*edges), places_in(firsts, ends)))
        if (found["check"] != _checks(found)).any():
            raise DamageError.of(
                self.store.place_of(listed.file.path), "does not match its checksum"
            )
        return found


def _records_start(listed: SortedFile) -> int:
    return _HEADER.size + 4 * listed.rows


def _checks(records: Records) -> NDArray[np.uint32]:
    words = records.view("<u8").reshape(len(records), -1)
    found = mix(records["kind"].astype(np.uint64), 1)
    for word in words.T[:-1]:
        found = mix(found, word)
    return found.astype(np.uint32)
