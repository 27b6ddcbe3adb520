"""Gives rows their labels when they are first taken: by a step, or from a whole file."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.labels.rules import HINDSIGHT, LabelRules, first_copies, own_labels
from streamtrain.labels.served import with_decisions
from streamtrain.labels.standing import Labels
from streamtrain.labels.weights import weighed
from streamtrain.records.keys import Keys, mix, row_keys
from streamtrain.records.outcome_sources import NOT_TOLD
from streamtrain.records.tables import (
    event_times,
    labels,
    plain_labels,
    weights_of,
    window_starts,
    with_column,
)
from streamtrain.store.commits.entries import Window
from streamtrain.store.cutoffs import Moment
from streamtrain.store.events import events_of, joined
from streamtrain.store.index import IdIndex


def split_labels(rows: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Moves out the labels that have a time of their own, since they may not be known yet."""
    is_moved = np.asarray(pc.and_(rows["label_time"].is_valid(), rows["id"].is_valid()))
    is_moved = is_moved & ~np.isnan(labels(rows))
    moved = rows.select(["label_time", "id", "label"]).filter(is_moved)
    kept = np.where(is_moved, np.float32("nan"), labels(rows))
    return with_column(rows, "label", kept), plain_labels(moved)


@dataclass(frozen=True)
class LabelJoin:
    rules: LabelRules
    index: IdIndex
    window: Window
    before: Moment
    now: Moment
    kept_keys: Keys
    """The keys of the rows that samples hold, which the index may have forgotten."""

    def __call__(self, rows: pa.Table) -> pa.Table:
        """Each record once, with `label`, `key`, `fraud_delay`, `is_presumed` and `is_repeat`.

        A label is presumed if it is good only because nobody has said that the payment was stopped.
        A repeat is a copy of a record that an earlier step took.
        """
        rows = with_decisions(rows, self.index, self.now.entry)
        rules, has_id, seen = self.rules, np.asarray(rows["id"].is_valid()), self.kept_keys
        # Without an id a label stays on its row, where it must still not be seen early.
        given, told_at = own_labels(rows), _label_times(rows)
        found = np.where(told_at > self.now.time, np.float32("nan"), given)
        called_at = np.where(given == 1, told_at, np.nan)
        observed = np.asarray(rows["observed"]).copy()
        is_settled = np.asarray(rows["outcome_source"]) != NOT_TOLD
        is_settled |= np.asarray(rows["label_time"].is_valid()) & ~np.isnan(found)
        if has_id.any():
            own = events_of(rows)
            events = joined([own, self.index.labels_of(own["key"])])
            told = rules.told_at(own, events, self.now)
            found[has_id], observed[has_id] = told.labels, told.went_through
            is_settled[has_id] = told.has_outcome | told.is_reported
            called_at[has_id] = rules.first_told(own, events, self.now)
            others = self.index.other_copies_of(own, self.window.end)
            is_earlier = rules.knows(self.before, others) & (
                others["time"] >= self.before.time - rules.memory
            )
            seen = np.concatenate([seen, others["key"][is_earlier]])
        rows = weighed(with_column(rows, "observed", observed), rules)
        found = rules.presumed(found, observed)
        rows = with_column(rows, "is_presumed", (found == 0) & ~is_settled)
        if rules.has_label_topic and rules.presume_negative:
            # Its labels may be gone, so silence means nothing. Frauds alone must not be learned.
            # The earlier moment is the later time if the clock has just come back.
            passed = min(self.before.time, self.now.time)
            found[event_times(rows) < passed - rules.memory] = np.nan
        found[weights_of(rows) == 0] = np.nan
        ends = window_starts(rows, rules.window_size) + rules.window_size
        rows = distinct_rows(
            with_column(with_column(rows, "label", found), "fraud_delay", called_at - ends)
        )
        is_seen = pc.and_(pc.is_in(rows["key"], pa.array(seen)), rows["id"].is_valid())
        return with_column(rows, "is_repeat", is_seen)


def final_labels(
    rows: pa.Table, rules: LabelRules, feed: pa.Table | None = None
) -> tuple[Labels, NDArray[np.float64]]:
    """The labels that a file's rows have in hindsight, and how long after its window each came.

    Of a record's copies, only the first has either. `feed` has labels from another file.
    """
    ends = window_starts(rows, rules.window_size) + rules.window_size
    if rows["id"].null_count:
        found = rules.presumed(own_labels(rows), np.asarray(rows["observed"]))
        return found, np.where(np.isnan(labels(rows)), np.nan, _label_times(rows) - ends)
    own, reports = map(events_of, split_labels(rows))
    events, first = joined([own, reports, *map(events_of, filter(None, [feed]))]), first_copies(own)
    found, delays = np.full(len(own), np.nan, np.float32), np.full(len(own), np.nan)
    found[first] = rules.label_at(own[first], events, HINDSIGHT)
    for label in (0, 1):
        given = first[found[first] == label]
        delays[given] = rules.first_told(own[given], events, HINDSIGHT, label) - ends[given]
    return found, delays


def distinct_rows(rows: pa.Table) -> pa.Table:
    """The first copy of each record, with its `key`.

    Rows without an id are all kept, since identical payments do happen.
    """
    keys = row_keys(rows)
    order = np.argsort(keys)
    if (np.diff(keys[order]) == 0).any():
        order = np.lexsort((rows["offset"], rows["sent_at"], event_times(rows), keys))
    rows, keys = rows.take(order), keys[order]
    occurrence = (np.arange(len(keys)) - np.searchsorted(keys, keys)).astype(np.uint64)
    is_copy = np.asarray(rows["id"].is_valid()) & (occurrence > 0)
    return with_column(rows, "key", mix(keys, occurrence)).filter(~is_copy)


def _label_times(rows: pa.Table) -> NDArray[np.int64]:
    return np.asarray(pc.coalesce(rows["label_time"], rows["time"]).cast(pa.int64()), np.int64)
