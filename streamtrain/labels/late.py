"""Finds the records whose label has changed since they were taken, and then their rows."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.labels.advice import UNMATCHED, count_delays
from streamtrain.labels.join import distinct_rows
from streamtrain.labels.rules import LabelRules, first_copies, looked_up
from streamtrain.records.key_sets import distinct, is_among
from streamtrain.records.keys import Keys, id_keys, keys_of
from streamtrain.store.catalog import Catalog, IndexFile, Selection
from streamtrain.store.cutoffs import Moment
from streamtrain.store.events import COPY, Events, events_of, is_an_outcome, joined
from streamtrain.store.formats import StoredFile
from streamtrain.store.index import IdIndex, read_index
from streamtrain.store.workers import Workers

CHANGE = np.dtype(
    [
        ("key", "u8"),
        ("time", "i8"),
        ("entry", "u4"),
        ("went_through", "?"),
        ("before", "f4"),
        ("after", "f4"),
        ("is_news", "?"),
    ]
)
"""A record's label has changed. Unless `is_news`, that was found only because it is sampled."""

Changes = NDArray[Any]

_KEYS_A_TASK = 1_000_000


@dataclass(frozen=True)
class LabelNews:
    changes: Changes = field(default_factory=partial(np.empty, 0, CHANGE))
    expired: int = 0
    unmatched: int = 0
    delays: Counter[int] = field(default_factory=Counter)
    """The frauds that have become known, by the bin of their delay."""
    matched: int = 0
    """The frauds that an earlier step counted as unmatched, whose records have landed since."""

    def delays_with(self, others: Counter[int]) -> dict[int, int]:
        """A fraud that is matched leaves its bin, since its true delay is counted in its turn."""
        counts = others + self.delays
        counts[UNMATCHED] -= self.matched
        return {at: count for at, count in counts.items() if count}

    def __add__(self, other: "LabelNews") -> "LabelNews":
        return LabelNews(
            np.concatenate([self.changes, other.changes]),
            self.expired + other.expired,
            self.unmatched + other.unmatched,
            self.delays + other.delays,
            self.matched + other.matched,
        )


@dataclass(frozen=True)
class LateLabels:
    rules: LabelRules
    index: IdIndex
    since: Moment
    now: Moment
    registered_until: int
    """Sampled rows before this time have the labels of a registered file."""

    def find(
        self, workers: Workers, kept: pa.Table, repeats: Keys, recheck: bool = False
    ) -> LabelNews:
        """`kept` is the sampled rows. With `recheck` each is looked up, news or no news."""
        rules, due = self.rules, self.index.labels_due(self.since, self.now)
        due = due[rules.knows(self.now, due) & ~rules.knows(self.since, due)]
        news = distinct(due["key"], repeats)
        keys = distinct(news, keys_of(kept)) if recheck else news
        if not len(keys):
            return LabelNews()
        sampled = events_of(kept.filter(pc.is_in(kept["key"], pa.array(keys))))
        sampled["kind"], sampled["sent_at"] = COPY, -1
        frauds = distinct(due["key"][due["label"] == 1])
        indexed = sum(listed.rows for listed in self.index.files)
        shards = np.array_split(keys, math.ceil(len(keys) / _KEYS_A_TASK))
        compare = partial(self._compare, sampled, news, frauds)
        return sum(workers.map(compare, shards, indexed * (len(shards) > 1)), LabelNews())

    def count_matched(self, workers: Workers, kept: pa.Table) -> int:
        """The frauds whose labels fell due before their records had landed, and now have."""
        files = [f for f in self.index.files if f.kind == "records" and f.entry > self.since.entry]
        found = workers.map(self._matched_in, files, sum(listed.rows for listed in files))
        return len(np.setdiff1d(joined(found)["key"], keys_of(kept)))

    def _matched_in(self, listed: IndexFile) -> Events:
        rules, since, new = self.rules, self.since, read_index(self.index.store, listed)
        new = new[(since.entry < new["entry"]) & (new["entry"] <= self.now.entry)]
        new = new[~rules.knows(since, new) & (new["time"] >= since.time - rules.memory)]
        reports = self._known_frauds(new["key"])
        reports = reports[reports["time"] > self.registered_until]
        copies = self.index.copies_of(reports["key"])
        return reports[~is_among(reports["key"], copies["key"][copies["entry"] <= since.entry])]

    def _known_frauds(self, keys: Keys) -> Events:
        reports = self.index.labels_of(keys)
        return np.asarray(reports[self.rules.knows(self.since, reports) & (reports["label"] == 1)])

    def _compare(self, sampled: Events, news: Keys, frauds: Keys, keys: Keys) -> LabelNews:
        rules, since, now, copies = self.rules, self.since, self.now, self.index.copies_of(keys)
        was_taken = rules.knows(since, copies)
        is_remembered = ~was_taken | (copies["time"] >= since.time - rules.memory)
        taken, copies = copies[was_taken & is_remembered], copies[is_remembered]
        # A sampled row stands in for a record that the index lacks, or that came from a file.
        sampled = sampled[is_among(sampled["key"], keys)]
        sampled = sampled[
            ~is_among(sampled["key"], taken["key"]) | (sampled["time"] < self.registered_until)
        ]
        records = joined([sampled, taken])
        records = records[first_copies(records)]
        reports = self.index.labels_of(records["key"])
        before = looked_up(sampled, sampled["label"], records, np.nan)
        is_taken_back = np.isnan(reports["label"]) & ~is_an_outcome(reports["feed"])
        taken_back = reports["key"][is_taken_back & rules.knows(now, reports)]
        # Its label may be just the one that has been taken back.
        sampled["label"][is_among(sampled["key"], taken_back)] = np.nan
        events = joined([sampled, copies, reports])

        before = np.where(np.isnan(before), rules.label_at(records, events, since, True), before)
        told = rules.told_at(records, events, now, within_horizon=True)
        after = rules.presumed(told.labels, told.went_through)
        is_open = rules.deadlines(records) > since.time
        changes = np.empty(len(records), CHANGE)
        for name in ("key", "time", "entry"):
            changes[name] = records[name]
        changes["went_through"] = told.went_through
        changes["before"], changes["after"] = before, after
        changes["is_news"] = is_among(records["key"], news)

        called_at = rules.first_told(records, events, now)
        is_new = ~np.isnan(called_at) & np.isnan(rules.first_told(records, events, since))
        is_expired = is_new & (~is_open | (called_at > rules.deadlines(records)))
        # A label that is timed early and lands late is as late as its landing.
        delays = np.maximum(called_at, since.time + 1) - rules.starts(records) - rules.window_size
        landed = joined([sampled, copies[copies["entry"] <= now.entry]])
        strays = np.setdiff1d(np.intersect1d(frauds, keys), landed["key"])
        unmatched = len(np.setdiff1d(strays, self._known_frauds(strays)["key"]))
        is_withdrawn = ~np.isnan(before) & (
            is_among(records["key"], taken_back) | ~told.went_through
        )
        return LabelNews(
            changes[is_open & (is_withdrawn | ~np.isnan(after)) & (before != after)],
            int(is_expired.sum()) + unmatched,
            unmatched,
            count_delays(delays[is_new]) + Counter({UNMATCHED: unmatched}),
        )


def landed_rows(changes: Changes, catalog: Catalog, workers: Workers) -> list[pa.Table]:
    """The records that are still landed. Only the parts of files that could hold one are read."""
    times, size = np.sort(changes["time"]), workers.window_size
    selections: dict[StoredFile, Selection] = {}
    for start in np.unique(times - times % size).tolist():
        for listed in catalog.files_in(start):
            span = (max(listed.earliest, start), min(listed.latest + 1, start + size))
            if within := times[slice(*np.searchsorted(times, span))].tolist():
                known = selections.get(listed.file, Selection(listed, ()))
                selections[listed.file] = Selection(
                    listed, (*known.windows, start), (*known.times, *within)
                )
    found = workers.each([*selections.values()], partial(_with_keys, changes["key"].copy()))
    return [distinct_rows(pa.concat_tables(found))] if found else []


def _with_keys(keys: Keys, rows: pa.Table) -> pa.Table:
    return rows.filter(is_among(id_keys(rows), keys))
