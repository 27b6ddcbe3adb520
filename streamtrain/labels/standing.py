"""Which of all that has been said of a record stands.

A label on a record's copy ranks below every reported one. Feeds rank in the config's order, and
labels of no listed feed after them. Within a feed the latest stands, and a tie is positive. A
feed of a table's changes says what an export of that table would.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from streamtrain.records.key_sets import are_last, is_among, order_by
from streamtrain.records.label_parser import KEYED, NO_ROW
from streamtrain.store.events import REPORTED, Events, joined

Labels = NDArray[np.float32]
"""NaN is unknown."""
Feeds = Sequence[int]
"""Their numbers, the strongest first."""


def standing(events: Events, feeds: Feeds) -> Events:
    """For each key that has one, in order of key, the event whose label stands."""
    events = _told(events)
    is_changed = _is_of_a_table(events)
    if is_changed.any():
        changed = events[is_changed]
        rows = (own[_surviving(own)] for own in _by_key(changed))
        events = joined([events[~is_changed], *rows])
    events = events[np.lexsort((*_strengths(events, feeds), events["key"]))]
    return np.asarray(events[are_last(events["key"])])


def timeline(events: Events, feeds: Feeds) -> tuple[NDArray[np.intp], Labels]:
    """The places of events in order of key and time, each with the label that stands from then."""
    order = order_by(events["key"], events["time"])
    order = order[_is_told(events[order])]
    events, places = events[order], np.arange(len(order))
    # Ranked with their keys, so that a running maximum never looks back at another key's.
    by_strength = np.lexsort((*_strengths(events, feeds), events["key"]))
    ranks = np.empty_like(places)
    ranks[by_strength] = places
    found = events["label"][by_strength[np.maximum.accumulate(ranks)]]
    is_last = np.ones(len(events), bool)
    is_last[:-1] = (np.diff(events["key"]) != 0) | (np.diff(events["time"]) != 0)
    for at in np.flatnonzero(is_last & _is_of_a_table(events)).tolist():
        first = np.searchsorted(events["key"], events["key"][at])
        found[at] = next(iter(standing(events[first : at + 1], feeds)["label"]), np.nan)
    return order[is_last], found[is_last]


def _is_told(events: Events) -> NDArray[np.bool_]:
    return np.asarray(~np.isnan(events["label"]) | (events["source"] != NO_ROW))


def _told(events: Events) -> Events:
    return np.asarray(events[_is_told(events)])


def _is_of_a_table(events: Events) -> NDArray[np.bool_]:
    """Whether any event of its key is a change to a table."""
    return is_among(events["key"], events["key"][events["source"] != NO_ROW])


def _strengths(events: Events, feeds: Feeds) -> tuple[NDArray[np.generic], ...]:
    """For `np.lexsort`: the last decides first."""
    is_reported = events["kind"] == REPORTED
    rank = is_reported.astype(np.int64)
    for strength, number in enumerate(reversed(feeds), 2):
        rank[is_reported & (events["feed"] == number)] = strength
    order = (events["offset"] * ~is_reported, events["sent_at"] * ~is_reported)
    return events["label"], *order, events["stated"], rank


def _by_key(events: Events) -> Iterator[Events]:
    events = events[np.argsort(events["key"], kind="stable")]
    return iter(np.split(events, np.flatnonzero(np.diff(events["key"])) + 1))


def _surviving(events: Events) -> list[int]:
    """Of one key's events, the places of those that no later change has taken back.

    A change that is delivered twice, or a second snapshot, leaves the same rows.
    """
    is_added, is_plain = ~np.isnan(events["label"]), events["source"] == NO_ROW
    order = np.lexsort((is_added, events["offset"], events["sent_at"]))
    order = order[~is_plain[order]]
    changes = events[order][["feed", "source", "stated", "time"]].tolist()
    rows: dict[tuple[int, int], tuple[int, int]] = {}
    met = set()
    for at, (feed, source, stated, time) in zip(order.tolist(), changes, strict=True):
        if is_added[at]:
            rows[feed, source] = (at, stated)
            met.add((feed, source))
        elif (feed, source) in met:
            rows.pop((feed, source), None)
        else:
            # The row was not logged whole, or the table has gained a column since. Rather than
            # leave it standing, take back those with its time, or failing any, all of the record's.
            own = [] if source & KEYED else [name for name in rows if name[0] == feed]
            for name in [name for name in own if rows[name][1] == stated] or own:
                del rows[name]
            is_own = (events["kind"] == REPORTED) & np.isin(events["feed"], (feed, 0))
            is_plain &= ~(is_own & (events["time"] <= time))
    return [*np.flatnonzero(is_plain).tolist(), *(at for at, _ in rows.values())]
