"""Puts a file's events, or after damage the landed ones, in the place of the log's own."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from streamtrain.features.aggregates.event_log import WITH_ID, EventLog, content_key
from streamtrain.features.aggregates.joining import Joining
from streamtrain.features.aggregates.news import CONTENT_BITS, News
from streamtrain.features.aggregates.series import Mask
from streamtrain.records.aggregates import LABELS, PAYMENTS
from streamtrain.records.key_sets import is_among
from streamtrain.records.keys import Keys
from streamtrain.records.times import CLOCK_SKEW, NEVER
from streamtrain.store.activity import History
from streamtrain.store.catalog import Catalog
from streamtrain.store.events import EVENT, Events, as_type, joined
from streamtrain.store.sorted_files import Records


def restate(joining: Joining, parts: Callable[[], Iterable[News]], replaces: bool = True) -> None:
    """Events that these lack stay as they are. Without `replaces`, so do those with ids.

    It asks for the parts twice, since identical events without ids may be in several.
    """
    log = joining.log
    taken_out = joined(_take_out(log, news, replaces) for news in parts())

    def labels_of(keys: Keys) -> Events:
        return joined([joining.landed_labels(keys), taken_out[is_among(taken_out["key"], keys)]])

    for news in parts():
        replace(joining, landed_labels=labels_of).add(news)
        history = History(news.history.first_events, news.history.lacking_until)
        log.update(history=log.state.history + history)
    log.tidy()


def first_landed(catalog: Catalog) -> int:
    """Only rows that are landed can need their columns again."""
    start = catalog.next_window(None)
    return NEVER if start is None else start


def _take_out(log: EventLog, news: News, with_ids: bool) -> Events:
    """Removes these events from the log, and gives the labels that its payments had."""
    labels = []
    for source in log.layout.sources:
        events = news.of(source)
        events = events if with_ids or source.follows else events[events["kind"] != WITH_ID]
        if not len(events):
            continue
        start, end = int(events["time"].min()), int(events["time"].max())
        if source.follows:
            for kind in (source.name, source.waiting.name):
                for listed in log.files(kind, start, end + CLOCK_SKEW):
                    log.remove(listed, partial(_are_followers_among, events))
            continue
        for listed in log.files(source.name, start, end):
            log.remove(listed, partial(_are_among, events))
        for listed in log.files(LABELS, start) if source.name == PAYMENTS else ():
            labels.append(as_type(log.remove(listed, partial(_are_about, events)), EVENT))
    return joined(labels)


def _are_among(events: Records, logged: Records) -> Mask:
    return is_among(logged["key"], events["key"])


def _are_followers_among(events: Records, logged: Records) -> Mask:
    return is_among(logged["identity"] >> CONTENT_BITS, events["identity"] >> CONTENT_BITS)


def _are_about(payments: Records, labels: Records) -> Mask:
    """A payment with no id has a hash of its time and amount for its key."""
    contents = content_key(labels["paid_at"], labels["amount"])
    return np.asarray(_are_among(payments, labels) | is_among(contents, payments["key"]))
