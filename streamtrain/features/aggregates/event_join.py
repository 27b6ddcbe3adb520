"""A duplicate counts once, and a payment's followers take its keys. Servers use this too."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from streamtrain.features.aggregates.event_log import WITH_ID, conformed, match, type_of
from streamtrain.features.aggregates.news import News
from streamtrain.features.aggregates.series import Mask
from streamtrain.records.aggregates import PAYMENTS
from streamtrain.records.key_sets import firsts, is_among
from streamtrain.store.activity import LogLayout, Source
from streamtrain.store.door import Door
from streamtrain.store.sorted_files import Records, concatenated


@dataclass(frozen=True)
class EventJoin:
    layout: LogLayout
    logged: Callable[[str, Records], Records]
    """What is known already of one kind of event, under some events' ids."""
    door: Door
    memory: int
    """How long after a payment its followers are still known for its own."""

    def __call__(self, news: News) -> dict[str, Records]:
        """By kind, the events that are new."""
        layout = self.layout
        added = {PAYMENTS: self._without_duplicates(layout.payments, news.of(layout.payments))}
        named = with_ids(added[PAYMENTS])
        for stream in layout.streams:
            if stream.follows:
                added[stream.name], waiting = self._followers(stream, news.of(stream), named)
                added[stream.waiting.name] = waiting
            else:
                added[stream.name] = self._without_duplicates(stream, news.of(stream))
        return added

    def _without_duplicates(self, source: Source, events: Records) -> Records:
        events = self.admitted(source, events)
        named = _earliest(with_ids(events))
        named = named.compress(~is_among(named["key"], self.logged(source.name, named)["key"]))
        return self._joined(source.name, [named, events[events["kind"] != WITH_ID]])

    def _followers(
        self, stream: Source, events: Records, new_payments: Records
    ) -> tuple[Records, Records]:
        """Those that have met their payments now, and the new ones that must wait."""
        events = self.admitted(stream, events)
        events = events.take(firsts(events["identity"], events["time"]))
        for kind in (stream.name, stream.waiting.name):
            logged = self.logged(kind, events)
            events = events.compress(~is_among(events["identity"], logged["identity"]))
        waited = conformed(self.logged(stream.waiting.name, new_payments), stream.waiting, stream)
        # After a repair a payment may be new to the log, and its followers not.
        logged = self.logged(stream.name, waited)
        waited = waited.compress(~is_among(waited["identity"], logged["identity"]))
        events = self._joined(stream.name, [events, waited])
        has_payment, payments = self.payments_of(events, new_payments)
        met = events.compress(has_payment)
        met["keys"], met["paid_at"] = payments["keys"], payments["time"]
        # Or a clock that is behind could show a payment its own outcome.
        met["time"] = np.maximum(met["time"], payments["time"])
        met = self.admitted(stream, met.compress(met["time"] <= met["paid_at"] + self.memory))
        return met, conformed(events.compress(~has_payment), stream, stream.waiting)

    def payments_of(self, followers: Records, new_payments: Records) -> tuple[Mask, Records]:
        """Which followers have a payment in the log or among the new ones, and those payments."""
        is_new = is_among(followers["key"], new_payments["key"])
        own = new_payments.compress(is_among(new_payments["key"], followers["key"]))
        logged = self.logged(PAYMENTS, followers.compress(~is_new))
        payments = _earliest(self._joined(PAYMENTS, [own, logged]))
        has_payment = is_among(followers["key"], payments["key"])
        places = np.searchsorted(payments["key"].copy(), followers["key"][has_payment])
        return has_payment, payments.take(places)

    def admitted(self, source: Source, events: Records) -> Records:
        return events.compress(~match(self.door, events, source).is_erased) if self.door else events

    def _joined(self, kind: str, parts: Iterable[Records]) -> Records:
        return concatenated(parts, type_of(self.layout.every_source[kind]))


def with_ids(events: Records) -> Records:
    return events.compress(events["kind"] == WITH_ID)


def _earliest(events: Records) -> Records:
    """One for each id, in their order."""
    return np.asarray(events.take(firsts(events["key"], events["time"])))
