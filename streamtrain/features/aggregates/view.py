"""Activity in memory: some tables' checkpoint, the events since, and reports. It never changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from streamtrain.features.aggregates.plan import Lookup
from streamtrain.features.aggregates.presets import FORGOTTEN_AFTER
from streamtrain.features.aggregates.series import Parts, Series, overruled
from streamtrain.features.aggregates.stored_states import StoredStates
from streamtrain.features.aggregates.tables import MeetingsBy, hashes_of, updated
from streamtrain.records.encoding import Matrix
from streamtrain.records.hashing import NO_KEY
from streamtrain.records.key_sets import distinct
from streamtrain.records.keys import Keys
from streamtrain.records.times import NEVER
from streamtrain.store.activity import LogLayout, Source, Table
from streamtrain.store.guide_files import places_in
from streamtrain.store.sorted_files import Records, concatenated

# A level is built again with those after it until it is this many times their size, or full.
_GROWTH, _FULL_LEVEL = 6, 30_000

Feed = tuple[str, int]
"""A source, and a delay. The tables that have both in common take the same events."""


@dataclass(frozen=True)
class Level:
    events: Records
    series: dict[str, Series]
    """By table."""
    pairs_stored: dict[str, Series] = field(default_factory=dict)
    """By table, what `Activity.stored` has of these events' pairs. A merge need not ask again."""

    @cached_property
    def by_id(self) -> Series:
        """Each value is an event's place."""
        places = np.arange(len(self.events), dtype=float)[:, None]
        return Series.of(self.events["key"], self.events["time"], places)

    def with_ids(self, ids: Keys) -> Records:
        ends = (np.searchsorted(self.by_id.keys, ids, side) for side in ("left", "right"))
        places = self.by_id.values[places_in(*ends), 0].astype(np.intp)
        return np.asarray(self.events.take(places))

    @cached_property
    def nbytes(self) -> int:
        series = (*self.series.values(), *self.pairs_stored.values())
        return self.events.nbytes + sum(each.nbytes for each in series)


@dataclass(frozen=True)
class Activity:
    log: LogLayout
    tables: Sequence[Table]
    """Pairs come first."""
    checkpoint: Mapping[str, tuple[Series, ...]] = field(default_factory=dict)
    cut: int = -NEVER
    beginnings: Mapping[str, int] = field(default_factory=dict)
    levels: Mapping[Feed, tuple[Level, ...]] = field(default_factory=dict)
    reports: Mapping[str, Parts] = field(default_factory=dict)
    stored: StoredStates | None = None
    """In a server, this takes the place of `checkpoint`."""
    is_whole: bool = True
    """False if `stored` could not be read when some events were added."""

    @property
    def feeds(self) -> list[Feed]:
        return feeds_of(self.tables)

    @cached_property
    def parts(self) -> dict[str, Parts]:
        """By table."""
        parts = dict(self.reports)
        for table in self.tables:
            levels = self.levels.get((table.source, table.delay), ())
            recent = tuple(level.series[table.name] for level in levels)
            parts[table.name] = Parts(
                self.checkpoint.get(table.name, ()), recent, self.cut - table.delay
            )
        return parts

    def adding(self, feed: Feed, events: Records) -> "Activity":
        """Events in any order, none of which it has."""
        if not len(events):
            return self
        levels, merged = self.levels.get(feed, ()), events
        older = levels
        while older and len(older[-1].events) <= min(_GROWTH * len(merged), _FULL_LEVEL):
            older, merged = older[:-1], concatenated([older[-1].events, merged], events.dtype)
        before = replace(self, levels={**self.levels, feed: older})
        source, meetings = self.log.every_source[feed[0]], MeetingsBy()
        level, is_whole = Level(merged, {}), self.is_whole
        for table in (each for each in self.tables if (each.source, each.delay) == feed):
            known = before.parts[table.name]
            if self.stored and len(keys := _keys_to_look_up(table, source, events, merged)):
                states = self.stored.find(table, keys)
                is_whole &= states is not None
                had = (each.pairs_stored.get(table.name) for each in levels[len(older) :])
                runs = [each for each in (*had, states) if each is not None]
                known = known._replace(checkpoint=(overruled(runs),) if runs else ())
                if runs and len(table.keys) > 1:
                    level.pairs_stored[table.name] = known.checkpoint[0]
            level.series[table.name] = updated(table, merged, source, known, meetings)
        return replace(self, levels={**self.levels, feed: (*older, level)}, is_whole=is_whole)

    def events_with_ids(self, source: str, ids: Keys) -> list[Records]:
        """Of those since the checkpoint. The ids are distinct."""
        return [level.with_ids(ids) for level in self.levels.get((source, 0), ())]

    @property
    def nbytes(self) -> int:
        reports = (series for own in self.reports.values() for series in own.recent)
        levels = (level for own in self.levels.values() for level in own)
        return sum(each.nbytes for each in reports) + sum(each.nbytes for each in levels)

    def columns(self, lookups: Sequence[Lookup], payments: Records, width: int) -> Matrix:
        values = np.full((len(payments), width), np.nan, np.float32)
        times, amounts = (np.ascontiguousarray(payments[name]) for name in ("time", "amount"))
        for lookup in lookups:
            keys = hashes_of(payments, self.log.payments, lookup.keys)
            values[:, lookup.places] = lookup.values(
                self.parts, self.beginnings, keys, times, amounts
            )
        return values


def _keys_to_look_up(table: Table, source: Source, new: Records, merged: Records) -> Keys:
    """Only a pair's first meeting, and a silence between two events, depend on stored states."""
    if len(table.keys) > 1:
        return distinct(hashes_of(new, source, table.keys))
    times = merged["time"]
    if table.aggregates[0].is_declared or np.ptp(times) <= FORGOTTEN_AFTER:
        return np.empty(0, np.uint64)
    keys = distinct(hashes_of(merged[times < times.max() - FORGOTTEN_AFTER], source, table.keys))
    return np.asarray(keys[keys != NO_KEY])


def feeds_of(tables: Sequence[Table]) -> list[Feed]:
    return list(dict.fromkeys((table.source, table.delay) for table in tables))
