"""Tells what has been erased, from the keyed hashes that the log keeps."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.entities.hashing import NO_KEY, KeyHasher
from streamtrain.records.keys import Keys, id_keys, mix
from streamtrain.records.schema import Entity
from streamtrain.records.tables import event_times, feature_columns
from streamtrain.store.commits.log import CommitState, Erasures

# These bits of an id's hash are quick to work out, and rule nearly every other id out.
_QUICK_BITS = np.uint64(2**20 - 1)
_WORDS = re.compile(r'"([^"\\]{1,1024})"|([\w.@+-]{1,1024})')


@dataclass(frozen=True)
class ErasedRecords:
    secret: bytes = b""
    erasures: Erasures = field(default_factory=Erasures)

    @classmethod
    def of(cls, state: CommitState) -> "ErasedRecords":
        return cls(
            state.secret, msgspec.structs.replace(state.erasures, asked_at=None, is_under_way=False)
        )

    def __bool__(self) -> bool:
        return bool(self.erasures.ids or self.erasures.keys)

    def hashes(self, keys: Keys) -> list[int]:
        """Of ids, by their `id_keys`."""
        hasher, mask = KeyHasher(self.secret), int(_QUICK_BITS)
        pairs = zip(keys.tolist(), self._quick(keys).tolist(), strict=True)
        return [hasher.of_values(["id", str(key)]) & ~mask | quick for key, quick in pairs]

    def has_keys(self, keys: Keys) -> NDArray[np.bool_]:
        known = np.fromiter(self.erasures.ids, np.uint64, len(self.erasures.ids))
        found = np.isin(self._quick(keys), known & _QUICK_BITS)
        found[found] = [each in self.erasures.ids for each in self.hashes(keys[found])]
        return found

    def has_rows(self, rows: pa.Table) -> NDArray[np.bool_]:
        """Of landed rows, sampled ones or labels."""
        found = self.has_keys(id_keys(rows)) & np.asarray(rows["id"].is_valid())
        by_entity = defaultdict(list)
        for key in self.erasures.keys if "features" in rows.column_names else ():
            by_entity[Entity(key.entity, key.fields)].append(key)
        for entity, erased in by_entity.items():
            times = event_times(rows)
            if times.min(initial=2**62) > max(key.until for key in erased):
                continue
            hashes = KeyHasher(self.secret).of_rows(rows, entity.fields)
            if (kept := feature_columns(rows).get(entity.key_column)) is not None:
                hashes = np.where(
                    hashes == NO_KEY, kept.cast(pa.uint64()).fill_null(NO_KEY), hashes
                )
            until = dict(sorted((key.hash, key.until) for key in erased))
            at = np.flatnonzero(np.isin(hashes, np.array([*until], np.uint64)))
            found[at] |= times[at] <= np.array(
                [until[each] for each in hashes[at].tolist()], np.int64
            )
        return np.asarray(found)

    def names_an_id(self, payload: bytes) -> bool:
        """For a record that cannot be parsed."""
        words = {a or b for a, b in _WORDS.findall(payload.decode(errors="replace"))}
        return bool(self.has_keys(id_keys(pa.table({"id": pa.array(words, pa.string())}))).any())

    def _quick(self, keys: Keys) -> Keys:
        return mix(keys, KeyHasher(self.secret).of_values(["quick"])) & _QUICK_BITS
