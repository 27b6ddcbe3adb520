"""Activity in memory: some tables' checkpoint, the events since, and reports. It never changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from streamtrain.features.aggregates.event_log import WITH_ID
from streamtrain.features.aggregates.plan import Lookup
from streamtrain.features.aggregates.series import Parts, Series
from streamtrain.features.aggregates.tables import MeetingsBy, hashes_of, updated
from streamtrain.records.encoding import Matrix
from streamtrain.records.times import NEVER
from streamtrain.store.activity import LogLayout, Table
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

    @cached_property
    def by_id(self) -> Series:
        """Each value is an event's place."""
        places = np.flatnonzero(self.events["kind"] == WITH_ID)
        return Series.of(
            self.events["key"][places], self.events["time"][places], places[:, None].astype(float)
        )


@dataclass(frozen=True)
class Activity:
    log: LogLayout
    tables: Sequence[Table]
    """Pairs come first."""
    checkpoint: Mapping[str, tuple[Series, ...]] = field(default_factory=dict)
    cut: int = -NEVER
    beginnings: Mapping[str, int] = field(default_factory=dict)
    levels: Mapping[Feed, tuple[Level, ...]] = field(default_factory=dict)
    reports: Mapping[str, tuple[Series, ...]] = field(default_factory=dict)

    @property
    def feeds(self) -> list[Feed]:
        return feeds_of(self.tables)

    @cached_property
    def parts(self) -> dict[str, Parts]:
        """By table."""
        parts = {name: Parts(recent=tiers) for name, tiers in self.reports.items()}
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
        older = self.levels.get(feed, ())
        while older and len(older[-1].events) <= min(_GROWTH * len(events), _FULL_LEVEL):
            older, events = older[:-1], concatenated([older[-1].events, events], events.dtype)
        before = replace(self, levels={**self.levels, feed: older})
        source, meetings = self.log.every_source[feed[0]], MeetingsBy()
        series = {
            table.name: updated(table, events, source, before.parts[table.name], meetings)
            for table in self.tables
            if (table.source, table.delay) == feed
        }
        return replace(self, levels={**self.levels, feed: (*older, Level(events, series))})

    def columns(self, lookups: Sequence[Lookup], payments: Records, width: int) -> Matrix:
        values = np.full((len(payments), width), np.nan, np.float32)
        times, amounts = (np.ascontiguousarray(payments[name]) for name in ("time", "amount"))
        for lookup in lookups:
            keys = hashes_of(payments, self.log.payments, lookup.keys)
            values[:, lookup.places] = lookup.values(
                self.parts, self.beginnings, keys, times, amounts
            )
        return values


def feeds_of(tables: Sequence[Table]) -> list[Feed]:
    return list(dict.fromkeys((table.source, table.delay) for table in tables))
