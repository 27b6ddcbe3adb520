"""Fraud reports by key. Each stands from when it was made until it is reversed or suspended.

The label check may change its mind about a report long after, so reports are summed from their
keys' labels when they are read. stored_reports.py spares a reader the old ones.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import exp, nan

import numpy as np

from streamtrain.features.aggregates.decayed import is_first, running_sums, shares_left
from streamtrain.features.aggregates.event_log import EventLog
from streamtrain.features.aggregates.guard import Guard
from streamtrain.features.aggregates.presets import FORGOTTEN_AFTER, MONTH, WEEK
from streamtrain.features.aggregates.series import KeyState, Parts, Series, Times, sums_reader
from streamtrain.features.aggregates.tables import preset_values
from streamtrain.labels.standing import Feeds, timeline
from streamtrain.records.aggregates import (
    AMOUNT,
    DECAYED_SUM,
    LABELS,
    ONE,
    PRICED,
    SPENDING,
    SPENT,
    Aggregate,
    KeyFields,
)
from streamtrain.records.hashing import NO_KEY
from streamtrain.records.key_sets import distinct, is_among, order_by
from streamtrain.records.keys import Keys
from streamtrain.records.label_parser import AT_ONCE
from streamtrain.records.periods import COARSE_LENGTHS
from streamtrain.records.tables import Floats
from streamtrain.records.times import DAY, NEVER, SECOND
from streamtrain.store.activity import LogLayout, Table
from streamtrain.store.events import EVENT, REPORTED, as_type
from streamtrain.store.sorted_files import Records

_COUNTED_OVER = (DAY, WEEK, MONTH, FORGOTTEN_AFTER)
_MONEY = (AMOUNT, PRICED, SPENT, SPENDING)

Suspensions = Mapping[int, int]
"""By a window's start, the time from which its reports wait for the label check."""


@lru_cache(maxsize=256)
def report_tables(key: KeyFields, delay: int) -> tuple[Table, Table]:
    """The reports' number, and the reported payments' money from when they are mature."""
    counts = (Aggregate(LABELS, key, DECAYED_SUM, ONE, span, delay) for span in _COUNTED_OVER)
    money = (Aggregate(LABELS, key, DECAYED_SUM, of, MONTH, delay) for of in _MONEY)
    return (
        Table(f"reports {key} {delay}", tuple(counts)),
        Table(f"reported money {key} {delay}", tuple(money)),
    )


class ReportSums:
    """Reads one of those tables: the seconds since a report that stands, and then its sums."""

    def __init__(self, table: Table) -> None:
        self._spans = [aggregate.span for aggregate in table.aggregates]
        self._unpack = sums_reader(1 + len(self._spans))

    def read(self, parts: Parts, keys: Keys, moments: Times) -> Floats:
        return np.maximum(self.sums(parts, keys, moments), 0)

    def sums(self, parts: Parts, keys: Keys, moments: Times) -> Floats:
        """Refunds and rounding may leave one below 0."""
        outputs = np.zeros((1 + len(self._spans), len(keys)))
        outputs[0] = np.nan
        for series in parts.recent:
            places = series.places(keys, moments)
            own = np.flatnonzero(places >= 0)
            elapsed, values = moments[own] - series.times[places[own]], series.values[places[own]]
            outputs[0, own] = np.fmin(outputs[0, own], elapsed / SECOND + values[:, 0])
            outputs[1:, own] += values.T[1:] * shares_left(self._spans, elapsed)
        return outputs

    def read_one(self, stored: KeyState, parts: Parts, key: int, moment: int) -> list[float]:
        outputs = [nan, *[0.0] * len(self._spans)]
        rows = [row for series in parts.recent if (row := series.last(key, moment))]
        if not rows and stored == b"":
            return outputs
        if stored != b"" and key not in parts.restated:
            if stored is None or (values := self._unpack(stored))[0] > moment:
                return [nan] * len(outputs)
            rows.append((values[0], values[1:]))
        for time, (age, *sums) in rows:
            elapsed = moment - time
            if age == age and not outputs[0] <= (since := elapsed / SECOND + age):
                outputs[0] = since
            for at, span in enumerate(self._spans):
                outputs[at + 1] += sums[at] * exp(-elapsed / span)
        return [outputs[0], *(max(total, 0.0) for total in outputs[1:])]


def summed_reports(
    labels: Records,
    keys: Iterable[KeyFields],
    delay: int,
    layout: LogLayout,
    guard: Guard,
    suspensions: Suspensions | None = None,
) -> dict[str, Series]:
    """By the name of each of these keys' tables. `labels` are `timed`, with all of an id's or none.

    Without `suspensions`, they have all that the label check has yet to judge.
    """
    reports, until = spells(labels[guard.admits(labels)], layout.feeds)
    suspensions = guard.suspensions(reports) if suspensions is None else suspensions
    since, until = reports["time"], np.minimum(until, guard.suspended_at(reports, suspensions))
    mature_at = reports["paid_at"] + delay
    spent_at = np.maximum(since, mature_at)
    spans = [MONTH] * len(_MONEY)
    money = preset_values(reports["amount"], _MONEY) * shares_left(spans, spent_at - mature_at).T
    ones = np.ones((len(reports), len(_COUNTED_OVER)))
    sums = {}
    for key in keys:
        counted, spent = report_tables(key, delay)
        hashes = reports["keys"][:, layout.payments.keys.index(key)]
        sums[counted.name] = _standing(Series(hashes, since, ones), until, list(_COUNTED_OVER))
        sums[spent.name] = _standing(Series(hashes, spent_at, money), until, spans)
    return sums


def suspensions_in(log: EventLog, guard: Guard, delay: int, end: int) -> Suspensions:
    """As of `end`. It reads only the labels that may be unjudged, and the others of their ids."""
    if guard.usual_rate is None:
        return {}
    files, judged = log.files(LABELS, end=end), guard.judged
    start = judged.time - delay - 2 * guard.window_size
    recent = (listed for listed in files if listed.latest >= start or listed.entry > judged.entry)
    labels = timed(log.read(LABELS, recent), delay)
    waiting = labels[(labels["time"] <= end) & ~guard.has_judged(labels)]
    labels = timed(log.find(LABELS, files, distinct(waiting["key"])), delay)
    labels = labels[(labels["time"] <= end) & guard.admits(labels)]
    return guard.suspensions(spells(labels, log.layout.feeds)[0])


def timed(labels: Records, delay: int) -> Records:
    """By when they begin to count: for one with no time, a label delay after its record."""
    labels = labels.copy()
    is_untimed = (labels["kind"] != REPORTED) | (labels["time"] < labels["paid_at"] + AT_ONCE)
    # So is one that only repeats its payment's date, hour or minute, and was put at the end of it.
    is_untimed |= np.isin(labels["time"] + 1 - labels["paid_at"], COARSE_LENGTHS)
    later = np.maximum(labels["time"], labels["paid_at"]) + delay
    labels["time"] = np.where(is_untimed, later, labels["time"])
    return labels


def spells(labels: Records, feeds: Feeds) -> tuple[Records, Times]:
    """The labels that make their record a fraud, each with the time until which it is one."""
    places, after = timeline(as_type(labels, EVENT), feeds)
    labels, is_fraud = labels[places], after == 1
    is_turn = is_first(labels["key"], labels["time"], NEVER) | (is_fraud != np.roll(is_fraud, 1))
    labels, is_fraud = labels[is_turn], is_fraud[is_turn]
    is_last = np.roll(is_first(labels["key"], labels["time"], NEVER), -1)
    until = np.where(is_last, NEVER, np.roll(labels["time"], -1))
    return labels[is_fraud], until[is_fraud]


def _standing(reports: Series, until: Times, spans: list[int]) -> Series:
    """`reports` are in any order. A row's first value is the seconds since one that stands."""
    counts = (reports.keys != NO_KEY) & (reports.times < until)
    reports, until = reports[counts], until[counts]
    keys, since = reports.keys, reports.times
    ends = np.flatnonzero(until < NEVER)
    owners = np.concatenate([np.arange(len(keys)), ends])
    times = np.concatenate([since, until[ends]])
    left = -reports.values[ends] * shares_left(spans, until[ends] - since[ends]).T
    order = order_by(keys[owners], times)
    owners, times = owners[order], times[order]
    events = Series(keys[owners], times, np.concatenate([reports.values, left])[order])
    sums = running_sums(events, spans, is_first(events.keys, times, NEVER))
    sums.values[:, 0] = 0
    # Only a key that has had one taken out needs its latest report looked for.
    standing: list[int] = []
    for at in np.flatnonzero(is_among(sums.keys, keys[ends])).tolist():
        if standing and keys[standing[-1]] != sums.keys[at]:
            standing = []
        standing.append(owners[at])
        while standing and until[standing[-1]] <= times[at]:
            standing.pop()
        sums.values[at, 0] = (times[at] - since[standing[-1]]) / SECOND if standing else np.nan
        sums.values[at, 1:] *= bool(standing)
    return sums
