"""The work of one checkpoint, as pure stages with a shuffle between each and the next.

1. Read the new events from the log, and send each to the ranges of its pairs of keys.
2. For a range of pairs: update their tables, and tell each key of the partners that it has met.
   Read the events again, and send each to the ranges of its keys.
3. For a range of keys: update their tables and the key index, and work out the rows' columns.
4. Put each row's columns together, and write them.

To read a file again costs much less than to pass its events through a shuffle. A task writes its
own files, and the driver gets only their names.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamtrain.features.aggregates.event_log import EventLog, PendingEvents, counted
from streamtrain.features.aggregates.key_index import KeyIndex
from streamtrain.features.aggregates.plan import Lookup, report_keys
from streamtrain.features.aggregates.reports import Suspensions
from streamtrain.features.aggregates.series import Mask, Parts, Series, Times, overruled
from streamtrain.features.aggregates.states import StateFiles
from streamtrain.features.aggregates.stored_columns import StoredColumns, column_type, signatures
from streamtrain.features.aggregates.stored_reports import StoredReports
from streamtrain.features.aggregates.tables import (
    Meetings,
    MeetingsBy,
    aggregator_of,
    hashes_of,
    updated,
)
from streamtrain.records.aggregates import LABELS, PAYMENTS, KeyFields
from streamtrain.records.encoding import Matrix
from streamtrain.records.hashing import NO_KEY
from streamtrain.records.key_sets import are_last, distinct, is_among
from streamtrain.records.keys import Keys
from streamtrain.store.activity import ActivityFile, Checkpoint, Table
from streamtrain.store.key_ranges import KeyRange, by_range
from streamtrain.store.sorted_files import Records, SortedFile
from streamtrain.store.workers import Sent, Stage

_KeysOf = tuple[KeyFields, ...]
_RowNumbers = NDArray[np.int32]


class Read(NamedTuple):
    """Some files of the log. Every stage hands it on to the task whose rows these are."""

    number: int
    pending: PendingEvents
    delay: int
    files: tuple[ActivityFile, ...]

    @property
    def rows(self) -> int:
        return sum(listed.rows for listed in self.files)


class Indexing(NamedTuple):
    unlisted: KeyIndex
    """The index, with no listing of its files."""
    merged: tuple[ActivityFile, ...]
    run: int

    @classmethod
    def of(cls, index: KeyIndex) -> "Indexing":
        unlisted = KeyIndex(index.store, index.source, index.by, ())
        return cls(unlisted, tuple(index.due_for_a_merge()), index.next_run)


class _Events(NamedTuple):
    source: str
    delay: int
    by: _KeysOf
    events: Records


class _Questions(NamedTuple):
    """Rows that ask for one lookup's columns."""

    lookup: int
    read: int
    """With `rows`, where they came from."""
    rows: _RowNumbers
    keys: Keys
    times: Times
    amounts: Matrix


class _Met(NamedTuple):
    by: tuple[KeyFields, KeyFields]
    meetings: Meetings


class _Answers(NamedTuple):
    lookup: int
    read: int
    rows: _RowNumbers
    values: Matrix


class WrittenStates(NamedTuple):
    table: str
    files: tuple[SortedFile, ...]
    evicted: int


class WrittenFiles(NamedTuple):
    files: Sequence[ActivityFile]


@dataclass(frozen=True)
class CheckpointStep:
    log: EventLog
    old: Checkpoint
    new: Checkpoint
    ranges: int
    tables: tuple[Table, ...]
    runs_kept: Mapping[str, int]
    """By table. Its later runs are merged with the new one."""
    most_keys: int
    indexing: Mapping[tuple[str, KeyFields], Indexing]
    lookups: tuple[Lookup, ...]
    column_set: int
    columns_from: int
    sampled: Keys
    beginnings: Mapping[str, int]
    labels: Mapping[KeyFields, KeyIndex]
    reports: StoredReports
    suspensions: Mapping[int, Suspensions]
    """By label delay."""

    @property
    def stages(self) -> list[Stage]:
        if any(len(table.keys) > 1 for table in self.tables):
            return [self._send_pairs, self._update_pairs, self._update_keys, self._write_columns]
        return [self._send_keys, self._update_keys, self._write_columns]

    def _send_pairs(self, _: int, reads: list[Read]) -> Sent:
        for read in reads:
            yield read.number % self.ranges, read
            yield from self._send(read, keys_each=2)

    def _send_keys(self, _: int, reads: list[Read]) -> Sent:
        for read in reads:
            yield read.number % self.ranges, read
            yield from self._send(read, keys_each=1)

    def _send(self, read: Read, keys_each: int) -> Sent:
        source = self.log.source(read.pending.source)
        feed = (source.name, read.delay)
        wanted = [table.keys for table in self.tables if (table.source, table.delay) == feed]
        wanted += [(key,) for name, key in self.indexing if (name, 0) == feed]
        wanted = [by for by in dict.fromkeys(wanted) if len(by) == keys_each]
        if not (wanted or self._has_rows(read)):
            return
        events = self._events_of(read)
        for by in wanted:
            keys = hashes_of(events, source, by)
            # Events without the key would all go to the first range.
            has_key = keys != NO_KEY
            own, keys = (events, keys) if has_key.all() else (events[has_key], keys[has_key])
            for number, places in by_range(keys, self.ranges):
                part = own[places] if isinstance(places, slice) else own.take(places)
                yield number, _Events(source.name, read.delay, by, part)
        if self._has_rows(read):
            yield from self._ask(read, self._needing_columns(events), keys_each)

    def _events_of(self, read: Read) -> Records:
        def is_due(events: Records) -> Mask:
            return read.pending(events) & (events["batch"] <= self.new.batch)

        return self.log.read(read.pending.source, read.files, is_due)

    def _has_rows(self, read: Read) -> bool:
        return bool(self.lookups) and (read.pending.source, read.delay) == (PAYMENTS, 0)

    def _needing_columns(self, payments: Records) -> Records:
        is_sampled = is_among(payments["key"], self.sampled)
        is_wanted = (payments["time"] >= self.columns_from) | is_sampled
        return payments.compress(is_wanted & self._is_fresh(payments))

    def _ask(self, read: Read, payments: Records, keys_each: int) -> Sent:
        times, amounts = (np.ascontiguousarray(payments[name]) for name in ("time", "amount"))
        for at, lookup in enumerate(self.lookups):
            if len(lookup.keys) != keys_each or not len(payments):
                continue
            keys = hashes_of(payments, self.log.layout.payments, lookup.keys)
            rows = np.flatnonzero(keys != NO_KEY).astype(np.int32)
            for number, places in by_range(keys[rows], self.ranges):
                own = rows[places]
                yield number, _Questions(at, read.number, own, keys[own], times[own], amounts[own])

    def _update_pairs(self, number: int, messages: list[object]) -> Sent:
        others = [each for each in messages if not isinstance(each, Read)]
        yield from self._update(KeyRange(number, self.ranges), others, keys_each=2)
        yield from self._send_keys(number, [each for each in messages if isinstance(each, Read)])

    def _update_keys(self, number: int, messages: list[object]) -> Sent:
        return self._update(KeyRange(number, self.ranges), messages, keys_each=1)

    def _update(self, within: KeyRange, messages: list[object], keys_each: int) -> Sent:
        """From a range's stored states and its new events: its rows' columns and its new states."""
        batches: dict[tuple[str, int, _KeysOf], list[Records]] = defaultdict(list)
        questions: dict[int, list[_Questions]] = defaultdict(list)
        met: dict[tuple[KeyFields, KeyFields], list[Meetings]] = defaultdict(list)
        for each in messages:
            if isinstance(each, _Events):
                batches[each.source, each.delay, each.by].append(each.events)
            elif isinstance(each, _Questions):
                questions[each.lookup].append(each)
            elif isinstance(each, _Met):
                met[each.by].append(each.meetings)
            else:
                yield within.number, each

        def events_for(source: str, delay: int, by: _KeysOf) -> Records:
            return self.log.joined(source, batches[source, delay, by])

        asked = self._asked_keys(questions)
        meetings = {
            by: Meetings(*map(np.concatenate, zip(*own, strict=True))) for by, own in met.items()
        }
        parts: dict[str, Parts] = {}
        for table in (table for table in self.tables if len(table.keys) == keys_each):
            events = counted(events_for(table.source, table.delay, table.keys), self.old.exclusions)
            parts[table.name], written = self._updated(
                table, within, events, asked[table.name], meetings
            )
            yield within.number, written
        if keys_each == 2:
            for by, own in meetings.items():
                for number, places in by_range(own.keys, self.ranges):
                    yield (
                        number,
                        _Met(by, Meetings(own.keys[places], own.times[places], own.signs[places])),
                    )
        else:
            fresh = {}
            for (source, key), (index, merged, run) in self.indexing.items():
                events = events_for(source, 0, (key,))
                fresh[source, key] = events[self._is_fresh(events)]
                events = self.log.joined(source, [index.read(merged, within), fresh[source, key]])
                yield within.number, WrittenFiles(index.write(events, run))
            parts |= self._reports(questions, fresh)
        for at, own_questions in questions.items():
            yield from self._answer(at, own_questions, parts)

    def _asked_keys(self, questions: Mapping[int, list[_Questions]]) -> dict[str, list[Keys]]:
        """By table."""
        asked: dict[str, list[Keys]] = defaultdict(list)
        for at, own in questions.items():
            keys = distinct(*(each.keys for each in own))
            for reading in self.lookups[at].readings:
                asked[reading.name].append(keys)
        return asked

    def _updated(
        self,
        table: Table,
        within: KeyRange,
        events: Records,
        asked: list[Keys],
        meetings: MeetingsBy,
    ) -> tuple[Parts, WrittenStates]:
        files, aggregator = StateFiles(self.log.store, table), aggregator_of(table)
        source, cut = self.log.source(table.source), self.new.cut - table.delay
        runs, kept = self.old.runs.get(table.name, ()), self.runs_kept[table.name]
        keys = distinct(hashes_of(events, source, table.keys), *asked)
        merged = [files.read(run.files, within) for run in runs[kept:]]
        stored = (*(files.find(run, keys) for run in runs[:kept]), *merged)
        known = Parts(stored, (), self.old.cut - table.delay)
        recent = updated(table, events, source, known, meetings)
        parts = known._replace(recent=(recent,))
        states = aggregator.merge(parts, distinct(recent.keys[recent.times <= cut]), cut)
        states, evicted = overruled([*merged, states]), 0
        if not kept:
            # No older run can show through, so this is the time to forget keys.
            states, evicted = self._thinned(table, states[aggregator.is_needed(states, cut)], cut)
        self.log.on_progress()
        return parts, WrittenStates(table.name, files.write(states), evicted)

    def _thinned(self, table: Table, states: Series, cut: int) -> tuple[Series, int]:
        latest = states[are_last(states.keys)]
        excess = len(latest) - self.most_keys // self.ranges
        if excess <= 0:
            return states, 0
        lowest = np.argsort(aggregator_of(table).priorities(latest, cut), kind="stable")[:excess]
        return states[~is_among(states.keys, latest.keys[lowest])], excess

    def _reports(
        self,
        questions: Mapping[int, list[_Questions]],
        fresh: Mapping[tuple[str, KeyFields], Records],
    ) -> dict[str, Parts]:
        asked: dict[tuple[KeyFields, int], list[tuple[Keys, Times]]] = defaultdict(list)
        for at, own in questions.items():
            lookup = self.lookups[at]
            for delay, keys in report_keys([lookup]).items():
                for key in keys:
                    asked[key, delay] += [(each.keys, each.times - lookup.lag) for each in own]
        parts: dict[str, Parts] = {}
        for (key, delay), rows in asked.items():
            hashes, moments = map(np.concatenate, zip(*rows, strict=True))
            labels_of = partial(self._labels_of, key, fresh.get((LABELS, key)))
            tiers = self.reports.tiers(
                key, delay, hashes, moments, labels_of, self.suspensions[delay], self.new.through
            )
            parts |= {name: Parts(recent=own) for name, own in tiers.items()}
        return parts

    def _labels_of(
        self,
        key: KeyFields,
        fresh: Records | None,
        keys: Keys,
        is_needed: Callable[[ActivityFile], bool],
    ) -> Records:
        index = self.labels[key]
        labels = [index.find(keys, [*filter(is_needed, index.files)])]
        if fresh is not None:
            labels.append(fresh[is_among(index.hashes(fresh), keys)])
        return self.log.joined(LABELS, labels)

    def _answer(self, at: int, questions: list[_Questions], parts: Mapping[str, Parts]) -> Sent:
        asked = (np.concatenate(column) for column in list(zip(*questions, strict=True))[3:])
        values = self.lookups[at].values(parts, self.beginnings, *asked)
        ends = np.cumsum([len(each.rows) for each in questions])
        for each, own in zip(questions, np.split(values, ends[:-1]), strict=True):
            yield each.read % self.ranges, _Answers(at, each.read, each.rows, own)

    def _write_columns(self, number: int, messages: list[object]) -> Sent:
        answers: dict[int, list[_Answers]] = defaultdict(list)
        for each in messages:
            if isinstance(each, _Answers):
                answers[each.read].append(each)
            elif not isinstance(each, Read):
                yield number, each
        for read in (each for each in messages if isinstance(each, Read) and self._has_rows(each)):
            records = self._with_columns(read, answers[read.number])
            keys = self.log.layout.payments.keys
            written = StoredColumns(self.log.only()).write(records, self.column_set, keys)
            yield number, WrittenFiles(written)

    def _with_columns(self, read: Read, answers: list[_Answers]) -> Records:
        assert self.log.state.layout is not None
        payments = self._needing_columns(self._events_of(read))
        width = len(self.log.state.layout.column_sets[self.column_set])
        values = np.full((width, len(payments)), np.nan, np.float32)
        for lookup, _, rows, own in answers:
            places = rows.astype(np.intp)
            for place, column in zip(self.lookups[lookup].places, own.T, strict=True):
                values[place, places] = column
        records = np.zeros(len(payments), column_type(width))
        records["key"] = signatures(payments, self.log.layout.payments)
        records["id"] = payments["key"]
        records["time"] = payments["time"]
        records["kind"] = payments["kind"]
        records["values"][:, :width] = values.T
        return records

    def _is_fresh(self, events: Records) -> Mask:
        """Whether no earlier checkpoint has met it."""
        return np.asarray((events["time"] >= self.old.through) | (events["batch"] > self.old.batch))
