"""Gives predictions the labels that have landed for them.

No model learns from these, so a label counts as soon as it has landed, held or not.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.labels.delays import AGE_EDGES
from streamtrain.labels.rules import HINDSIGHT, LabelRules, first_copies, looked_up, own_labels
from streamtrain.labels.standing import Labels
from streamtrain.learning.monitoring.predictions import NO_ID
from streamtrain.records.key_sets import is_among
from streamtrain.records.keys import Keys, keys_of, mix
from streamtrain.records.tables import event_times, labels, weights_of, with_column
from streamtrain.store.commits.entries import Window
from streamtrain.store.events import EVENT, Events, joined
from streamtrain.store.index import IdIndex


def duplicate_hashes(copies: Events) -> Keys:
    """What tells a record from its duplicates."""
    hashes = copies["key"]
    for name in ("time", "sent_at", "offset"):
        hashes = mix(hashes, copies[name].astype(np.uint64))
    return hashes


@dataclass(frozen=True)
class Labeller:
    """For one window. A task can take it along."""

    rules: LabelRules
    index: IdIndex
    window: Window

    def first(self, rows: pa.Table, landed: pa.Table, copies: Events) -> pa.Table:
        """For new predictions of `landed` rows. `copies` has them, and all of their duplicates."""
        told_at = np.asarray(pc.coalesce(landed["label_time"], landed["time"]).cast(pa.int64()))
        is_in_time = told_at <= self.window.end + self.rules.horizon
        told = own_labels(with_column(landed, "observed", rows["observed"]))
        told = np.where(is_in_time, told, np.float32("nan"))
        rows = with_column(rows, "label", self._presumed(rows, told, np.asarray(rows["observed"])))
        rows = with_column(rows, "age", self._ages(np.where(np.isnan(told), np.nan, told_at)))
        return self._relabelled(rows, copies, least_age=0, is_first=True)

    def again(self, rows: pa.Table, copies: Events, now: int) -> pa.Table:
        """A label that is timed early and lands late is as late as its landing, which is `now`."""
        least_age = int(self._ages(np.array([float(now)]))[0])
        return self._relabelled(rows, copies, least_age, is_first=False)

    def _relabelled(
        self, rows: pa.Table, copies: Events, least_age: int, is_first: bool
    ) -> pa.Table:
        records = np.zeros(len(rows), EVENT)
        records["key"], records["time"] = keys_of(rows), event_times(rows)
        is_indexed = (records["key"] != NO_ID) & is_among(records["key"], copies["key"])
        events = joined([copies, self.index.labels_of(records["key"][is_indexed])])
        would_pass = np.asarray(rows["observed"])
        told, _, went_through, _ = self.rules.told_at(records, events, HINDSIGHT, True, would_pass)
        told_at = np.full(len(rows), np.nan)
        for label in (0, 1):
            has_it = told == label
            told_at[has_it] = self.rules.first_told(records[has_it], events, HINDSIGHT, label)
        ages = np.where(np.isnan(told), 0, np.maximum(self._ages(told_at), least_age))

        before, after = labels(rows), self._presumed(rows, told, went_through)
        is_same = (before == after) | (np.isnan(before) & np.isnan(after))
        is_changed = is_indexed & (is_first | ~is_same)
        rows = with_column(rows, "label", np.where(is_changed, after, before))
        ages = np.where(is_changed, ages, np.asarray(rows["age"]))
        rows = with_column(rows, "age", ages.astype(np.int32))
        return with_column(rows, "is_counted", self._are_earliest(rows, records, copies))

    def _presumed(self, rows: pa.Table, told: Labels, went_through: NDArray[np.bool_]) -> Labels:
        presumed = self.rules.presumed(told, went_through)
        return np.where(weights_of(rows) > 0, presumed, np.float32("nan"))

    def _ages(self, told_at: NDArray[Any]) -> NDArray[np.int32]:
        """Rounded up to an edge of the delay model's bins, so that the totals stay small."""
        windows = np.nan_to_num(told_at - self.window.matures) / self.rules.window_size
        places = np.minimum(np.searchsorted(AGE_EDGES, windows), len(AGE_EDGES) - 1)
        return np.asarray(np.minimum(AGE_EDGES[places], 2**31 - 1), np.int32)

    def _are_earliest(self, rows: pa.Table, records: Events, copies: Events) -> NDArray[np.bool_]:
        """One that the index does not know, as after a repair, stays as it was."""
        own = np.asarray(rows["duplicate"])
        earliest = copies[first_copies(copies)]
        is_earliest = looked_up(earliest, duplicate_hashes(earliest), records, 0) == own
        is_known = is_among(own, duplicate_hashes(copies))
        return np.where(is_known, is_earliest, np.asarray(rows["is_counted"]))
