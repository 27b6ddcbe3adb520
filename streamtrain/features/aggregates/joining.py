"""Adds news to the event log. A duplicate counts once, and a payment's followers take its keys."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamtrain.features.aggregates.event_log import WITH_ID, EventLog, conformed, match
from streamtrain.features.aggregates.news import News, joined_labels
from streamtrain.features.aggregates.series import Mask
from streamtrain.records.aggregates import LABELS, PAYMENTS
from streamtrain.records.key_sets import distinct, firsts, is_among
from streamtrain.records.keys import Keys, float_bits, mix
from streamtrain.store.activity import Source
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
        layout = self.log.layout
        new = self._without_duplicates(layout.payments, news.of(layout.payments))
        named = new.compress(new["kind"] == WITH_ID)
        added = {LABELS: self._labels(news, named)}
        for stream in layout.streams:
            if stream.follows:
                added[stream.name], waiting = self._followers(stream, news.of(stream), named)
                added[stream.waiting.name] = waiting
            else:
                added[stream.name] = self._without_duplicates(stream, news.of(stream))
        for name, events in {PAYMENTS: new, **added}.items():
            events["batch"] = self.batch
            self.log.write(name, events)

    def _without_duplicates(self, source: Source, events: Records) -> Records:
        events = self._admitted(source, events)
        named = _earliest(events.compress(events["kind"] == WITH_ID))
        named = named.compress(~is_among(named["key"], self._logged(source.name, named)["key"]))
        return self.log.joined(source.name, [named, events[events["kind"] != WITH_ID]])

    def _labels(self, news: News, new_payments: Records) -> Records:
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
        has_payment, payments = self._payments_of(told, new_payments)
        labels = joined_labels(told[has_payment], payments, layout)
        labels = self.log.joined(LABELS, [labels, news.of(layout.labels)])
        return self._admitted(
            layout.labels, labels[labels["time"] <= labels["paid_at"] + self.memory]
        )

    def _followers(
        self, stream: Source, events: Records, new_payments: Records
    ) -> tuple[Records, Records]:
        """Those that have met their payments now, and the new ones that must wait."""
        events = self._admitted(stream, events)
        events = events.take(firsts(events["identity"], events["time"]))
        for kind in (stream.name, stream.waiting.name):
            logged = self._logged(kind, events)
            events = events.compress(~is_among(events["identity"], logged["identity"]))
        waited = conformed(self._logged(stream.waiting.name, new_payments), stream.waiting, stream)
        # After a repair a payment may be new to the log, and its followers not.
        logged = self._logged(stream.name, waited)
        waited = waited.compress(~is_among(waited["identity"], logged["identity"]))
        events = self.log.joined(stream.name, [events, waited])
        has_payment, payments = self._payments_of(events, new_payments)
        met = events.compress(has_payment)
        met["keys"], met["paid_at"] = payments["keys"], payments["time"]
        # Or a clock that is behind could show a payment its own outcome.
        met["time"] = np.maximum(met["time"], payments["time"])
        met = self._admitted(stream, met.compress(met["time"] <= met["paid_at"] + self.memory))
        return met, conformed(events.compress(~has_payment), stream, stream.waiting)

    def _payments_of(self, followers: Records, new_payments: Records) -> tuple[Mask, Records]:
        """Which followers have a payment in the log or among the new ones, and those payments."""
        is_new = is_among(followers["key"], new_payments["key"])
        own = new_payments.compress(is_among(new_payments["key"], followers["key"]))
        logged = self._logged(PAYMENTS, followers.compress(~is_new))
        payments = _earliest(self.log.joined(PAYMENTS, [own, logged]))
        has_payment = is_among(followers["key"], payments["key"])
        places = np.searchsorted(payments["key"].copy(), followers["key"][has_payment])
        return has_payment, payments.take(places)

    def _logged(self, kind: str, events: Records) -> Records:
        """What the log has under these events' ids."""
        files = self.log.files(kind, int(events["time"].min()) - self.memory) if len(events) else []
        return self.log.find(kind, files, distinct(events["key"]))

    def _admitted(self, source: Source, events: Records) -> Records:
        return events.compress(~match(self.door, events, source).is_erased) if self.door else events


def _earliest(events: Records) -> Records:
    """One for each id, in their order."""
    return np.asarray(events.take(firsts(events["key"], events["time"])))


def _identities(labels: Records) -> Keys:
    hashes = mix(labels["key"], float_bits(labels["label"]))
    for name in ("time", "sent_at", "offset", "kind", "feed", "source"):
        hashes = mix(hashes, labels[name].astype(np.uint64))
    return hashes
