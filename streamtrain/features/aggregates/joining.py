"""Adds news to the event log, with the labels that have landed for its payments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamtrain.features.aggregates.event_join import EventJoin, with_ids
from streamtrain.features.aggregates.event_log import EventLog
from streamtrain.features.aggregates.news import News, joined_labels
from streamtrain.records.aggregates import LABELS, PAYMENTS
from streamtrain.records.key_sets import distinct, firsts, is_among
from streamtrain.records.keys import Keys, float_bits, mix
from streamtrain.store.catalog import Catalog, IndexFile, LabelFile
from streamtrain.store.door import Door
from streamtrain.store.events import Events, joined, without_outcomes
from streamtrain.store.formats import StoredFile
from streamtrain.store.guide_files import places_in
from streamtrain.store.index import IdIndex
from streamtrain.store.sorted_files import Records
from streamtrain.store.workers import Workers

LabelsOf = Callable[[Keys], Events]

_unindexed: dict[StoredFile, tuple[Keys, Events]] = {}
"""Each process keeps the files that its last `LabelFinder` read, in the order of their ids."""


@dataclass(frozen=True)
class LabelFinder:
    """Finds the labels that have landed for some ids. A task can take it along."""

    workers: Workers
    index: Sequence[IndexFile]
    unindexed: Sequence[LabelFile]

    @classmethod
    def of(cls, catalog: Catalog, workers: Workers) -> Self:
        # In this order, a file that is indexed meanwhile is found twice and not missed.
        waiting = catalog.landed_after(catalog.indexed_through)
        labels = [f for f in waiting if isinstance(f, LabelFile) and not f.has_only_outcomes]
        return cls(workers.local, catalog.index, labels)

    def __call__(self, keys: Keys) -> Events:
        found = [without_outcomes(IdIndex(self.workers.store, self.index).labels_of(keys))]
        files = {f.file: _unindexed.get(f.file) or self._sorted(f) for f in self.unindexed}
        _unindexed.clear()
        _unindexed.update(files)
        for known, events in files.values():
            ends = (np.searchsorted(known, keys, side) for side in ("left", "right"))
            found.append(events.take(places_in(*ends)))
        return joined(found)

    def _sorted(self, listed: LabelFile) -> tuple[Keys, Events]:
        events = without_outcomes(self.workers.events(listed))
        events = events.take(np.argsort(events["key"]))
        return events["key"].copy(), events


@dataclass(frozen=True)
class Joining:
    """For one range of ids, or for all."""

    log: EventLog
    landed_labels: LabelsOf
    door: Door
    memory: int
    """How long after a payment its duplicates and followers are still known for its own."""
    batch: int

    def add(self, news: News) -> None:
        join = EventJoin(self.log.layout, self._logged, self.door, self.memory)
        added = join(news)
        added[LABELS] = self._labels(join, news, with_ids(added[PAYMENTS]))
        for name, events in added.items():
            events["batch"] = self.batch
            self.log.write(name, events)

    def _labels(self, join: EventJoin, news: News, new_payments: Records) -> Records:
        """A label waits for its payment in the index by id."""
        layout, given = self.log.layout, news.unjoined_labels
        touched = distinct(new_payments["key"], given["key"])
        stored = self.log.find(LABELS, self.log.files(LABELS), touched)
        told = joined([given, self.landed_labels(touched)])
        # A good label matters only as a reversal.
        frauds = distinct(told["key"][told["label"] == 1], stored["key"])
        told = told.compress(is_among(told["key"], frauds))
        told = told[firsts(_identities(told))]
        told = told[~is_among(_identities(told), _identities(stored))]
        has_payment, payments = join.payments_of(told, new_payments)
        labels = joined_labels(told[has_payment], payments, layout)
        labels = self.log.joined(LABELS, [labels, news.of(layout.labels)])
        return join.admitted(
            layout.labels, labels[labels["time"] <= labels["paid_at"] + self.memory]
        )

    def _logged(self, kind: str, events: Records) -> Records:
        """What the log has under these events' ids."""
        files = self.log.files(kind, int(events["time"].min()) - self.memory) if len(events) else []
        return self.log.find(kind, files, distinct(events["key"]))


def _identities(labels: Records) -> Keys:
    hashes = mix(labels["key"], float_bits(labels["label"]))
    for name in ("time", "sent_at", "offset", "kind", "feed", "source"):
        hashes = mix(hashes, labels[name].astype(np.uint64))
    return hashes
