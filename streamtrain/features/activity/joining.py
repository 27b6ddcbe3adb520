"""Adds records and labels to the trail. A copy counts once. A label takes its payment's keys."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from streamtrain.features.activity.trail import (
    WITH_ID,
    Trail,
    match,
    payments_of,
    record_type,
    signatures,
)
from streamtrain.records.key_sets import distinct, firsts, is_among
from streamtrain.records.keys import Keys, float_bits, mix
from streamtrain.store.activity import ActivityLayout
from streamtrain.store.catalog import Catalog, Fact, LabelFile, RowFile
from streamtrain.store.door import Door
from streamtrain.store.events import EVENT, REPORTED, Events, events_of, joined
from streamtrain.store.formats import StoredFile
from streamtrain.store.guide_files import places_in
from streamtrain.store.index import IdIndex
from streamtrain.store.indexing import in_groups
from streamtrain.store.sorted_files import Records, concatenated
from streamtrain.store.workers import Workers

GROUP_ROWS = 500_000
"""About so many are joined at a time."""

LabelsOf = Callable[[Keys], Events]


class News(NamedTuple):
    payments: Records
    labels: Events
    labels_without_ids: Records
    """Those on records that have none, which are joined already."""

    @classmethod
    def of(cls, rows: pa.Table, layout: ActivityLayout) -> Self:
        payments = payments_of(rows, layout)
        named = rows.set_column(rows.column_names.index("id"), "id", rows["id"].fill_null(""))
        copies = events_of(named)
        told = np.asarray(rows["label_time"].cast(pa.int64()).fill_null(0))
        is_timed = np.asarray(rows["label_time"].is_valid())
        copies["time"][is_timed], copies["kind"][is_timed] = told[is_timed], REPORTED
        copies["stated"] = copies["time"]
        has_id = payments["kind"] == WITH_ID
        is_alone = ~has_id & (copies["label"] == 1)
        alone = _joined(copies[is_alone], payments[is_alone])
        alone["key"] = mix(signatures(payments[is_alone]), alone["offset"].astype(np.uint64))
        return cls(payments, copies.compress(has_id & ~np.isnan(copies["label"])), alone)

    def without_unnamed(self, before: int) -> "News":
        """A registered file has those of its time, and only an id could show a copy of one."""
        payments, labels, alone = self
        is_kept = (payments["kind"] == WITH_ID) | (payments["time"] >= before)
        return News(payments.compress(is_kept), labels, alone[alone["paid_at"] >= before])


@dataclass
class LabelFinder:
    """Finds the labels that have landed for some ids, whether or not they are indexed yet."""

    workers: Workers
    _unindexed: dict[StoredFile, tuple[Keys, Events]] = field(default_factory=dict)

    def of(self, catalog: Catalog, keys: Keys) -> Events:
        # In this order, a file that is indexed meanwhile is found twice and not missed.
        waiting = catalog.landed_after(catalog.indexed_through)
        found = [IdIndex(self.workers.store, catalog.index).labels_of(keys)]
        self._unindexed = {
            listed.file: self._unindexed.get(listed.file) or self._sorted(listed)
            for listed in waiting
            if isinstance(listed, LabelFile)
        }
        for known, events in self._unindexed.values():
            ends = (np.searchsorted(known, keys, side) for side in ("left", "right"))
            found.append(events.take(places_in(*ends)))
        return joined(found)

    def _sorted(self, listed: LabelFile) -> tuple[Keys, Events]:
        events = self.workers.events(listed)
        events = events.take(np.argsort(events["key"]))
        return events["key"].copy(), events


def news_in(files: Sequence[Fact], workers: Workers, trail: Trail, after: int) -> Iterator[News]:
    """Of landed files, a group at a time. A merged one may have rows from before that entry."""
    for group in in_groups([f for f in files if isinstance(f, RowFile | LabelFile)], GROUP_ROWS):
        read = partial(_news, workers.local, trail.layout, after)
        yield together(workers.map(read, group, sum(listed.rows for listed in group)))


def together(parts: Sequence[News]) -> News:
    return News(*(concatenated(own, own[0].dtype) for own in zip(*parts, strict=True)))


def add(trail: Trail, news: News, landed: LabelsOf, door: Door, memory: int, batch: int) -> None:
    """`memory` is how long after a payment its copies and labels are still known for its own."""
    payments = news.payments.compress(~match(door, news.payments, trail.layout).is_erased)
    named = _earliest(payments.compress(payments["kind"] == WITH_ID))
    known = _known(trail, named, memory)
    named = named.compress(~is_among(named["key"], known["key"]))
    new = trail.joined("payments", [named, payments[payments["kind"] != WITH_ID]])

    touched = distinct(named["key"], news.labels["key"])
    stored = trail.find("labels", trail.files("labels"), touched)
    told = joined([news.labels, landed(touched)])
    # A good label matters only as a reversal.
    told = told.compress(
        is_among(told["key"], distinct(told["key"][told["label"] == 1], stored["key"]))
    )
    told = told[firsts(_identities(told))]
    told = told[~is_among(_identities(told), _identities(stored))]
    paid = trail.joined("payments", [named, known, _known(trail, told, memory)])
    paid = _earliest(paid.compress(is_among(paid["key"], told["key"])))
    told = told[is_among(told["key"], paid["key"])]
    labels = _joined(told, paid[np.searchsorted(paid["key"], told["key"])])
    labels = trail.joined("labels", [labels, news.labels_without_ids])
    is_kept = labels["time"] <= labels["paid_at"] + memory
    labels = labels[is_kept & ~match(door, labels, trail.layout).is_erased]

    new["batch"], labels["batch"] = batch, batch
    trail.write("payments", new)
    trail.write("labels", labels)


def _news(workers: Workers, layout: ActivityLayout, after: int, listed: Fact) -> News:
    if isinstance(listed, RowFile):
        rows = workers.read(listed)
        return News.of(rows.filter(np.asarray(rows["entry"]) > after), layout)
    return News.of(workers.no_rows(), layout)._replace(labels=workers.events(listed))


def _known(trail: Trail, events: Records, memory: int) -> Records:
    files = trail.files("payments", int(events["time"].min()) - memory) if len(events) else []
    return trail.find("payments", files, distinct(events["key"]))


def _earliest(payments: Records) -> Records:
    """One for each key, in their order."""
    return np.asarray(payments.take(firsts(payments["key"], payments["time"])))


def _joined(labels: Events, payments: Records) -> Records:
    found = np.zeros(len(labels), record_type("labels", payments["keys"].shape[1]))
    for name in EVENT.names or ():
        found[name] = labels[name]
    found["paid_at"], found["amount"] = payments["time"], payments["amount"]
    found["keys"] = payments["keys"]
    return found


def _identities(labels: Records) -> Keys:
    found = mix(labels["key"], float_bits(labels["label"]))
    for name in ("time", "sent_at", "offset", "kind", "feed", "source"):
        found = mix(found, labels[name].astype(np.uint64))
    return found
