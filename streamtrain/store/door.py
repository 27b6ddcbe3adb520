"""The one filter that every row passes on its way into the store: it turns away what is erased.

Rows come from Kafka, a retried batch, replayed dead letters, a repair, `fit --register` and a
restored reservoir. An erasure uses the same filter on what is there already.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice, product
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.records.aggregates import KeyFields
from streamtrain.records.entities import Entity
from streamtrain.records.hashing import NO_KEY, KeyHasher
from streamtrain.records.key_sets import distinct, is_among
from streamtrain.records.keys import Keys, id_keys, mix
from streamtrain.records.remains import Remains
from streamtrain.records.schema import Schema
from streamtrain.records.streams import SharedKey
from streamtrain.records.tables import event_times, feature_columns
from streamtrain.records.times import EARLIEST
from streamtrain.records.values import tidied
from streamtrain.store.commits.controls import Controls, KeptFields
from streamtrain.store.commits.erasures import Erasures
from streamtrain.store.commits.log import CommitState

# These bits of an id's hash are quick to work out, and rule nearly every other id out.
_QUICK_BITS = np.uint64(2**20 - 1)
# Of one rejected record, for a key of several fields that cannot be read by name.
_MOST_GUESSES = 100_000


@dataclass
class Match:
    is_erased: NDArray[np.bool_]
    named: set[int] = field(default_factory=set)
    """The hashes of the erased ids and keys that were met."""
    traced: set[int] = field(default_factory=set)
    """The hashed ids of the rows that only their keys gave away. Their labels must go too."""


class Door:
    """Its cost for a row does not grow with the erasures. A task can take it along."""

    def __init__(
        self, secret: bytes = b"", erasures: Erasures | None = None, kept: KeptFields = ()
    ) -> None:
        erasures = erasures or Erasures()
        self._kept = kept
        self.requests, self._secret, self._lengths = erasures.requests, secret, erasures.lengths
        self._ids = np.sort(np.fromiter(erasures.ids, np.uint64, len(erasures.ids)))
        self._quick_ids = np.unique(self._ids & _QUICK_BITS)
        self._until: dict[Entity, dict[int, int]] = defaultdict(dict)
        for key in sorted(erasures.keys, key=lambda key: key.until):
            self._until[Entity(key.entity, key.fields)][key.hash] = key.until
        self._last = max((key.until for key in erasures.keys), default=EARLIEST)

    @classmethod
    def of(cls, state: CommitState, controls: Controls | None = None) -> "Door":
        entities = state.started.schema.entities if state.started else ()
        kept = (controls or state.controls).kept_fields(entities)
        return _door(state.secret, state.erasures, kept)

    def fields_kept_since(self, sent_at: int) -> list[str]:
        """What rules and lists have read of records that were sent then or later."""
        return [name for name, until in self._kept if until > sent_at]

    def __bool__(self) -> bool:
        return bool(len(self._ids) or self._until)

    def admit(self, rows: pa.Table) -> pa.Table:
        is_erased = self.match(rows).is_erased
        return rows.filter(~is_erased) if is_erased.any() else rows

    def match(self, rows: pa.Table) -> Match:
        """Of records, samples or labels. A key covers what had happened or been sent by then."""
        if not self:
            return Match(np.zeros(len(rows), bool))
        keys, has_id = id_keys(rows), np.asarray(rows["id"].is_valid())
        found = self.match_ids(keys)
        found.is_erased &= has_id
        if "features" not in rows.column_names:
            return found
        times, by_id = event_times(rows), found.is_erased.copy()
        if "sent_at" in rows.column_names:
            times = np.minimum(times, rows["sent_at"])
        early = np.flatnonzero(times <= self._last)
        for entity, until in self._until.items() if len(early) else ():
            for hashes in self._key_hashes(rows.take(early), entity):
                _match_keys(found, early, hashes, times, until)
        found.traced.update(self.hashes(keys[found.is_erased & has_id & ~by_id]))
        return found

    def match_ids(self, keys: Keys) -> Match:
        """Of ids, by their `id_keys`."""
        is_erased = _is_in_sorted(self._quick(keys), self._quick_ids)
        hashes = np.array(self.hashes(keys[is_erased]), np.uint64)
        is_erased[is_erased] = is_named = _is_in_sorted(hashes, self._ids)
        return Match(is_erased, set(hashes[is_named].tolist()))

    def match_hashed(
        self, ids: Keys, has_id: Any, times: Any, keys: Iterable[tuple[KeyFields, Keys]]
    ) -> Match:
        """Of records that have only their `id_keys` and the hashes of their entities' keys."""
        found = self.match_ids(ids)
        found.is_erased &= has_id
        by_id = found.is_erased.copy()
        for (fields, hashes), (entity, until) in product(keys, self._until.items()):
            if entity.fields == fields:
                _match_keys(found, np.arange(len(ids)), hashes, times, until)
        found.traced.update(self.hashes(ids[found.is_erased & has_id & ~by_id]))
        return found

    def match_events(self, events: pa.Table, keys: Sequence[SharedKey]) -> Match:
        """Of a stream's landed events, by the payments that they follow or by their own keys."""
        if not self:
            return Match(np.zeros(len(events), bool))
        hashers = (KeyHasher(self._secret), KeyHasher(self._secret, placeholders=None))
        erased = {entity.fields for entity in self._until}
        own = (key for key in keys if key.in_payments in erased and events)
        hashes = (
            (key.in_payments, hasher.of_rows(events, key.own)) for key in own for hasher in hashers
        )
        times = np.minimum(event_times(events), events["sent_at"])
        return self.match_hashed(
            id_keys(events), np.asarray(events["id"].is_valid()), times, hashes
        )

    def match_rejected(self, payloads: Sequence[bytes], sent_at: Any, schema: Schema) -> Match:
        """Of records that cannot be parsed. One with no time to read may be from before."""
        found = Match(np.zeros(len(payloads), bool))
        if not self:
            return found
        remains = [Remains(payload, self._lengths) for payload in payloads]
        ids = [each.values(schema.id) if schema.id else [] for each in remains]
        by_id = self.match_ids(keys_of_ids([text for texts in ids for text in texts]))
        owners = np.repeat(np.arange(len(ids)), list(map(len, ids)))
        found.is_erased[owners[by_id.is_erased]], found.named = True, by_id.named
        traced = []
        for at, each in enumerate(remains) if self._until and schema.features else ():
            if named := self._keys_in(
                each, schema, min(each.time(schema) or EARLIEST, sent_at[at])
            ):
                traced += (
                    each.own_values(schema.id) if schema.id and not found.is_erased[at] else []
                )
                found.is_erased[at] = True
                found.named |= named
        found.traced.update(self.hashes(keys_of_ids(traced)))
        return found

    def hashes(self, keys: Keys) -> list[int]:
        """As the log keeps ids, from their `id_keys`."""
        hasher, mask = KeyHasher(self._secret), int(_QUICK_BITS)
        pairs = zip(keys.tolist(), self._quick(keys).tolist(), strict=True)
        return [hasher.of_values(["id", str(key)]) & ~mask | quick for key, quick in pairs]

    def _keys_in(self, remains: Remains, schema: Schema, time: int) -> set[int]:
        hasher, named = KeyHasher(self._secret), set()
        shared = schema.stream.keys if schema.stream else ()
        for entity, until in self._until.items():
            for fields in {entity.fields, *(own for key, own in shared if key == entity.fields)}:
                values = ([*map(tidied, remains.values(name))] for name in fields)
                guesses = islice(product(*values), _MOST_GUESSES)
                hashes = (each for guess in guesses for each in hasher.of_each_spelling(guess))
                named |= {each for each in hashes if each in until and time <= until[each]}
        return named

    def _key_hashes(self, rows: pa.Table, entity: Entity) -> list[Keys]:
        """In the one spelling, and as written, as older erasures have it. A sample has a hash."""
        hashers = (KeyHasher(self._secret), KeyHasher(self._secret, placeholders=None))
        hashes = [hasher.of_rows(rows, entity.fields) for hasher in hashers]
        if (kept := feature_columns(rows).get(entity.key_column)) is not None:
            hashes.append(np.asarray(kept.cast(pa.uint64()).fill_null(NO_KEY)))
        return hashes

    def _quick(self, keys: Keys) -> Keys:
        return mix(keys, KeyHasher(self._secret).of_values(["quick"])) & _QUICK_BITS


def _match_keys(
    found: Match, places: NDArray[np.intp], hashes: Keys, times: Any, until: Mapping[int, int]
) -> None:
    erased = [each for each in distinct(hashes).tolist() if each in until]
    for at in np.flatnonzero(is_among(hashes, np.array(erased, np.uint64))).tolist():
        if times[places[at]] <= until[int(hashes[at])]:
            found.is_erased[places[at]] = True
            found.named.add(int(hashes[at]))


def keys_of_ids(ids: Sequence[str]) -> Keys:
    return id_keys(pa.table({"id": pa.array(ids, pa.string())}))


@lru_cache(maxsize=1)
def _door(secret: bytes, erasures: Erasures, kept: KeptFields) -> Door:
    return Door(secret, erasures, kept)


def _is_in_sorted(values: Keys, in_order: Keys) -> NDArray[np.bool_]:
    return np.asarray(
        np.searchsorted(in_order, values) < np.searchsorted(in_order, values, "right")
    )
