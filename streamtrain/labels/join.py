"""Joins labels to rows by id. Files are read one by one, so memory does not grow with the delay."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.records.tables import LABELS, event_times, labels, window_starts, with_column
from streamtrain.records.times import EARLIEST
from streamtrain.store.backends import Store
from streamtrain.store.catalog import LabelFile
from streamtrain.store.commits.entries import StepPlanned
from streamtrain.store.retention import LOOKBACK


def split_labels(rows: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Moves out the labels that have a time of their own, since they may not be known yet."""
    is_moved = np.asarray(pc.and_(rows["label_time"].is_valid(), rows["id"].is_valid()))
    is_moved = is_moved & ~np.isnan(labels(rows))
    moved = rows.select(["label_time", "id", "label"]).filter(is_moved)
    kept = np.where(is_moved, np.float32("nan"), labels(rows))
    return with_column(rows, "label", kept), moved.rename_columns(LABELS.names)


@dataclass(frozen=True)
class LabelEvents:
    """The labels that a step can see: timed by its window's maturity, and landed by its plan."""

    store: Store
    files: Sequence[LabelFile]
    plan: StepPlanned

    def for_ids(self, ids: pa.ChunkedArray, since: int) -> pa.Table:
        wanted = ids.combine_chunks()
        found = (table.filter(pc.is_in(table["id"], wanted)) for table in self._since(since))
        return pa.concat_tables([LABELS.empty_table(), *found])

    def unseen_by(self, previous: StepPlanned | None) -> Iterator[pa.Table]:
        for landed in self.files:
            since = EARLIEST
            if previous and landed.entry <= previous.ingest_entry:
                since = previous.window.matures + 1
            yield from self._read(landed, since)

    def _since(self, since: int) -> Iterator[pa.Table]:
        for landed in self.files:
            yield from self._read(landed, since)

    def _read(self, landed: LabelFile, since: int) -> Iterator[pa.Table]:
        until, entry = self.plan.window.matures, self.plan.ingest_entry
        if landed.entry <= entry and landed.latest >= since and landed.earliest <= until:
            table = self.store.read_table(landed.file)
            times = event_times(table)
            yield table.filter((times >= since) & (times <= until))


def latest_labels(rows: pa.Table, found: pa.Table) -> NDArray[np.float32]:
    """For each row its latest label, a tie going to the greater, or else the one that it has."""
    latest_first = found.sort_by([("time", "descending"), ("label", "descending")])
    places = pc.index_in(rows["id"], latest_first["id"].combine_chunks())
    reported = np.asarray(latest_first["label"].take(places), np.float32)
    return np.where(np.isnan(reported), labels(rows), reported)


def presumed_labels(
    rows: pa.Table, presume_negative: bool | NDArray[np.bool_]
) -> NDArray[np.float32]:
    """A row with no label is taken for a good one only if its outcome could be seen."""
    known = labels(rows)
    is_good = np.isnan(known) & np.asarray(rows["observed"]) & presume_negative
    return np.where(is_good, np.float32(0), known)


@dataclass(frozen=True)
class LabelJoin:
    events: LabelEvents
    presume_negative: bool
    horizon: int

    def __call__(self, rows: pa.Table) -> pa.Table:
        window = self.events.plan.window
        size = window.end - window.start
        starts = window_starts(rows, size)
        # A very late row's label may be gone, so its silence means nothing.
        is_covered = starts + size + self.horizon >= window.matures
        since = int(starts[is_covered].min(initial=window.start)) - LOOKBACK
        is_early = np.asarray(pc.fill_null(self._is_timed_later(rows), False))
        rows = with_column(rows, "label", np.where(is_early, np.float32("nan"), labels(rows)))
        if self.events.files:
            found = self.events.for_ids(rows["id"], since)
            rows = with_column(rows, "label", latest_labels(rows, found))
        return with_column(rows, "label", presumed_labels(rows, is_covered & self.presume_negative))

    def _is_timed_later(self, rows: pa.Table) -> pa.ChunkedArray:
        """Without an id a label stays on its row, where it must still not be seen early."""
        return pc.greater(rows["label_time"].cast(pa.int64()), self.events.plan.window.matures)
