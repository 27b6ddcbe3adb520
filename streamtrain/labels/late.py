"""Finds the rows whose label changed after their window matured: late frauds, and reversals."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtrain.labels.duplicates import distinct_rows
from streamtrain.labels.join import LabelEvents, latest_labels
from streamtrain.records.keys import keys_of, without_keys
from streamtrain.records.tables import LABELS, event_times, labels, window_starts, with_column
from streamtrain.store.catalog import Catalog, is_taken
from streamtrain.store.commits.entries import StepPlanned
from streamtrain.store.retention import LOOKBACK
from streamtrain.store.workers import Workers


@dataclass(frozen=True)
class Corrections:
    rows: pa.Table | None = None
    expired: int = 0


@dataclass(frozen=True)
class LateLabels:
    events: LabelEvents
    previous: StepPlanned | None
    catalog: Catalog
    workers: Workers
    horizon: int

    def find(self, learned: pa.Table) -> Corrections:
        """A negative label is looked up only if it could reverse a fraud among `learned`."""
        learned_frauds = learned["id"].filter(labels(learned) == 1).combine_chunks()
        tables = (
            table.filter(pc.or_(pc.equal(table["label"], 1), pc.is_in(table["id"], learned_frauds)))
            for table in self.events.unseen_by(self.previous)
        )
        news = pa.concat_tables([LABELS.empty_table(), *tables])
        if not news.num_rows:
            return Corrections()
        matured, waiting = (self._rows_for(news["id"].unique(), taken) for taken in (True, False))
        found = [rows["id"].combine_chunks() for rows in waiting]
        changed = None
        if matured:
            rows = distinct_rows(pa.concat_tables(matured), np.empty(0, np.uint64))
            found.append(self._in_time(news, rows)["id"].combine_chunks())
            changed = self._changed(rows)
        frauds = news.filter(labels(news) == 1)["id"].unique()
        in_time = pc.is_in(frauds, pa.chunked_array(found, pa.string()).combine_chunks())
        return Corrections(changed, expired=in_time.false_count)

    @property
    def _size(self) -> int:
        return self.events.plan.window.end - self.events.plan.window.start

    def _rows_for(self, ids: pa.Array, taken: bool) -> list[pa.Table]:
        plan, previous = self.events.plan, self.previous

        def is_wanted(start: int, entry: int) -> bool:
            if entry > plan.ingest_entry or is_taken(previous, start, entry) != taken:
                return False
            if taken and previous:
                return start + self._size + self.horizon > previous.window.matures
            return start <= plan.window.matures + LOOKBACK

        found = self.workers.each(list(self.catalog.select(is_wanted)), partial(_with_ids, ids))
        return [rows for rows in found if rows.num_rows]

    def _changed(self, rows: pa.Table) -> pa.Table:
        assert self.previous is not None
        since = int(window_starts(rows, self._size).min()) - LOOKBACK
        before, now = (
            latest_labels(rows, self._in_time(events.for_ids(rows["id"], since), rows))
            for events in (replace(self.events, plan=self.previous), self.events)
        )
        return with_column(rows, "label", now).filter((before == 1) != (now == 1))

    def _in_time(self, found: pa.Table, rows: pa.Table) -> pa.Table:
        """The labels that are for one of `rows`, and within its horizon."""
        found = found.filter(pc.is_in(found["id"], rows["id"].combine_chunks()))
        places = np.asarray(pc.index_in(found["id"], rows["id"].combine_chunks()), np.int64)
        deadlines = window_starts(rows, self._size)[places] + self._size + self.horizon
        return found.filter(event_times(found) <= deadlines)


def _with_ids(ids: pa.Array, rows: pa.Table) -> pa.Table:
    return rows.filter(pc.is_in(rows["id"], ids))


def rows_to_rejoin(corrected: pa.Table, released: pa.Table, learned: pa.Table) -> pa.Table:
    """A fraud that was reported while its window was held keeps that label on its release."""
    if released:
        released = without_keys(released, keys_of(pa.concat_tables([learned, corrected])))
    return pa.concat_tables([corrected, released])
