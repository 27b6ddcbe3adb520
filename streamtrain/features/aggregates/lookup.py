"""Gives rows their activity columns: those that were stored for them, or else worked out now."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from streamtrain.features.aggregates.event_log import WITH_ID, EventLog, PendingEvents, counted
from streamtrain.features.aggregates.guard import Guard
from streamtrain.features.aggregates.key_index import events_of_keys, has_any
from streamtrain.features.aggregates.news import payments_of
from streamtrain.features.aggregates.plan import (
    Lookup,
    aggregates_of,
    check_published,
    lookups_for,
    report_keys,
)
from streamtrain.features.aggregates.reports import suspensions_in
from streamtrain.features.aggregates.series import Parts
from streamtrain.features.aggregates.states import StateFiles
from streamtrain.features.aggregates.stored_columns import StoredColumns
from streamtrain.features.aggregates.stored_reports import StoredReports, Tiers
from streamtrain.features.aggregates.tables import hashes_of, tables_for
from streamtrain.features.aggregates.view import Activity
from streamtrain.records.aggregates import LABELS, PAYMENTS, Figure, KeyFields, untimed
from streamtrain.records.encoding import Matrix
from streamtrain.records.hashing import NO_KEY, as_text
from streamtrain.records.key_sets import distinct, firsts, is_among
from streamtrain.records.keys import Keys, keys_of
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times, feature_columns
from streamtrain.store.activity import RETRIED_WITHIN, ActivityFile, ActivityState, Source
from streamtrain.store.backends import Store
from streamtrain.store.sorted_files import Records

_Asked = dict[str, dict[KeyFields, Keys]]
"""By source, the keys whose events are needed."""


@dataclass(frozen=True)
class ActivityColumns:
    """Any process can use one, and reads little but what its rows' keys need."""

    store: Store
    state: ActivityState
    guard: Guard
    schema: Schema
    figures: tuple[Figure, ...]
    may_read_all: bool = False
    """For rows from before the checkpoint. Otherwise a key that has paid since has no columns."""

    def __call__(self, rows: pa.Table) -> dict[str, object]:
        names = {column.figure: name for name, column in self.schema.activity.items()}
        check_published({names.get(f, f.stored_name): f for f in self.figures}, self.state.layout)
        log = EventLog(self.store, self.state)
        log.keep_cached()
        payments, stored_names = (
            payments_of(rows, log.layout),
            [f.stored_name for f in self.figures],
        )
        values, is_stored = StoredColumns(log).of_payments(payments, stored_names)
        if not is_stored.all():
            others = _as_first_attempts(log, payments[~is_stored])
            own, is_own_stored = StoredColumns(log).of_payments(others, stored_names)
            if not is_own_stored.all():
                own[~is_own_stored] = self.worked_out(log, others[~is_own_stored])
            values[~is_stored] = own
        source = log.layout.payments
        hashes = {
            e.key_column: as_text(hashes_of(payments, source, [e.fields]))
            for e in self.schema.entities
        }
        return dict(zip(stored_names, np.ascontiguousarray(values.T), strict=True)) | hashes

    def of_sampled(self, rows: pa.Table, refills: bool) -> dict[str, object]:
        """The columns that sampled rows lack, by their ids. With `refills`, all that are stored.

        A row that the log no longer has keeps its value from under another lag or label delay.
        """
        had = feature_columns(rows)
        names = [f.stored_name for f in self.figures if refills or f.stored_name not in had]
        if not names:
            return {}
        stored = StoredColumns(EventLog(self.store, self.state))
        values, is_stored = stored.of_ids(keys_of(rows), event_times(rows), names)
        alike = {untimed(name): column for name, column in had.items()}
        columns: dict[str, object] = {}
        for name, own, is_own in zip(names, values.T, is_stored.T, strict=True):
            old = had.get(name, alike.get(untimed(name)))
            columns[name] = np.where(
                is_own, own, np.nan if old is None else np.asarray(old)
            ).astype("f4")
        return columns

    def worked_out(self, log: EventLog, payments: Records) -> Matrix:
        """For payments as the event log has them, a column for each figure."""
        layout, checkpoint = self.state.layout, self.state.checkpoint
        assert layout is not None
        lookups = lookups_for(self.figures, layout)
        tables = tables_for(aggregates_of(self.figures, layout), layout.tables)
        activity = Activity(layout.log, tables, beginnings=self.state.beginnings)
        asked = _asked_keys(lookups, payments, layout.log.payments)
        start, end = int(payments["time"].min()) - layout.longest_lag, int(payments["time"].max())
        is_stale = checkpoint.exclusions != self.guard.exclusions
        if self.may_read_all and (start < checkpoint.cut or is_stale):
            activity = self._from_history(log, activity, asked, end)
        else:
            activity = self._from_the_checkpoint(log, activity, asked, end, lookups, payments)
        tiers = self._reports(log, lookups, asked, start, end)
        activity = replace(activity, reports={n: Parts(recent=own) for n, own in tiers.items()})
        return activity.columns(lookups, payments, len(self.figures))

    def _from_history(self, log: EventLog, activity: Activity, asked: _Asked, end: int) -> Activity:
        sources = {source for source, _ in activity.feeds}
        history = {source: events_of_keys(log, source, asked[source], end) for source in sources}
        for feed in activity.feeds:
            activity = activity.adding(feed, counted(history[feed[0]], self.guard.exclusions))
        return activity

    def _from_the_checkpoint(
        self,
        log: EventLog,
        activity: Activity,
        asked: _Asked,
        end: int,
        lookups: Sequence[Lookup],
        payments: Records,
    ) -> Activity:
        checkpoint, events, states = self.state.checkpoint, {}, {}
        for source, delay in activity.feeds:
            has_a_key = partial(has_any, log.source(source), asked[source])
            own = PendingEvents.after(self.state, source, delay, end - delay).read(log, has_a_key)
            events[source, delay] = counted(own, checkpoint.exclusions)
        for table in activity.tables:
            own = events[table.source, table.delay]
            keys = [hashes_of(own, log.source(table.source), table.keys)]
            for lookup in lookups:
                if any(reading.name == table.name for reading in lookup.readings):
                    keys.append(hashes_of(payments, log.layout.payments, lookup.keys))
            files, runs = StateFiles(self.store, table), checkpoint.runs.get(table.name, ())
            states[table.name] = tuple(files.find(run, distinct(*keys)) for run in runs)
        activity = replace(activity, checkpoint=states, cut=checkpoint.cut)
        for feed, own in events.items():
            activity = activity.adding(feed, own)
        return activity

    def _reports(
        self, log: EventLog, lookups: Sequence[Lookup], asked: _Asked, start: int, end: int
    ) -> Tiers:
        stored, reports = StoredReports.of(log, self.guard), Tiers()
        for delay, keys in report_keys(lookups).items():
            suspensions = suspensions_in(log, self.guard, delay, end)
            for key in keys:
                own, labels_of = asked[LABELS][key], partial(_labels_of, log, key, end)
                moments = np.full(len(own), start)
                reports |= stored.tiers(key, delay, own, moments, labels_of, suspensions, end)
        return reports


def _labels_of(
    log: EventLog, key: KeyFields, end: int, keys: Keys, is_needed: Callable[[ActivityFile], bool]
) -> Records:
    return events_of_keys(log, LABELS, {key: keys}, end, is_needed)


def _asked_keys(lookups: Sequence[Lookup], payments: Records, source: Source) -> _Asked:
    """A pair's events are among those of its first key."""
    asked: _Asked = {}
    for lookup in lookups:
        keys = distinct(hashes_of(payments, source, lookup.keys[:1]))
        for table in (reading.table for reading in lookup.readings):
            own = asked.setdefault(table.source, {})
            own[table.keys[0]] = distinct(own.get(table.keys[0], keys[:0]), keys[keys != NO_KEY])
    return asked


def _as_first_attempts(log: EventLog, payments: Records) -> Records:
    """As a server does, it reads a retry at its first attempt's time, and so without itself."""
    named = payments[payments["kind"] == WITH_ID]
    if not len(named):
        return payments
    files = log.files(PAYMENTS, int(named["time"].min()) - RETRIED_WITHIN, int(named["time"].max()))
    logged = log.find(PAYMENTS, files, distinct(named["key"]))
    logged = logged[firsts(logged["key"], logged["time"])]
    own = np.flatnonzero((payments["kind"] == WITH_ID) & is_among(payments["key"], logged["key"]))
    first, keys = (
        logged[np.searchsorted(logged["key"].copy(), payments["key"][own])],
        payments["keys"][own],
    )
    elapsed = payments["time"][own] - first["time"]
    is_retry = ((keys == first["keys"]) | (keys == NO_KEY)).all(axis=1)
    is_retry &= (elapsed > 0) & (elapsed <= RETRIED_WITHIN)
    payments["time"][own[is_retry]] = first["time"][is_retry]
    return payments
