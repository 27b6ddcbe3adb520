"""Activity in a server, kept up to date off the request path. It holds every key's state."""

import dataclasses
from operator import attrgetter

import numpy as np
from msgspec.structs import replace

from connectors.memory import release_freed_memory
from streamtrain.features.aggregates.event_log import EventLog, PendingEvents, counted
from streamtrain.features.aggregates.guard import Guard
from streamtrain.features.aggregates.one_row import RowReader
from streamtrain.features.aggregates.series import Series
from streamtrain.features.aggregates.states import StateFiles
from streamtrain.features.aggregates.tables import aggregator_of
from streamtrain.features.aggregates.view import Activity
from streamtrain.records.aggregates import PAYMENTS
from streamtrain.records.times import CLOCK_SKEW, EARLIEST, NEVER, now
from streamtrain.serving.scoring.pacing import release_gil
from streamtrain.serving.scoring.reports import ServedReports
from streamtrain.serving.scoring.staleness import Staleness
from streamtrain.store.activity import ActivityLayout, ActivityState, ReadProgress, Table, Watermark
from streamtrain.store.backends import Store
from streamtrain.store.runs import Run

MOST_PENDING = 2_000_000
"""Past so many events that no checkpoint has, a server falls behind and does not grow."""
_MATURING_AHEAD = 50_000


class ServedActivity:
    def __init__(self, store: Store) -> None:
        self.reader: RowReader | None = None
        """Replaced whole, so that a request sees one state."""
        self.activity: Activity | None = None
        self.state, self._store = ActivityState(), store
        self._runs: dict[Run, Series] = {}
        self._reports: ServedReports | None = None
        self._held_through: dict[int, int] = {}
        """By delay, the time through which it has the payments that are yet to mature."""
        self.newest: int | None = None
        self._progress: ReadProgress | None = None
        self._staleness = Staleness()

    @property
    def layout(self) -> ActivityLayout | None:
        return reader.layout if (reader := self.reader) else None

    def follow(self, state: ActivityState, guard: Guard) -> None:
        """If this fails, all stays as it was."""
        old, log, layout = self.state, EventLog(self._store, state), state.layout
        if layout is None:
            self.reader, self.activity, self.state, self._runs = None, None, state, {}
            return
        is_afresh = self.activity is None or state.generation != old.generation
        reports = ServedReports.following(None if is_afresh else self._reports, log, guard)
        has_checkpoint = is_afresh or state.checkpoint != old.checkpoint
        activity = self._checkpointed(log) if has_checkpoint or not self.activity else self.activity
        batch, held_from = (-1, {}) if has_checkpoint else (old.batch, self._held_through)
        held_through = {
            delay: max(held_from.get(delay, EARLIEST), _maturing_through(log, delay))
            for _, delay in activity.feeds
            if delay
        }
        if is_full := _pending_events(log) > MOST_PENDING:
            log.update(files=())
        for source, delay in activity.feeds:
            pending = PendingEvents.after(state, source, delay, held_through.get(delay, NEVER))
            had = (batch, held_from.get(delay, EARLIEST) if delay else NEVER)
            events = dataclasses.replace(pending, had=(*pending.had, had)).read(log)
            activity = activity.adding(
                (source, delay), counted(events, state.checkpoint.exclusions)
            )
        self.activity = dataclasses.replace(
            activity, reports=reports.tiers, beginnings=state.beginnings
        )
        if not is_full:
            self._progress = state.progress
        elif self._progress:
            self._progress = replace(self._progress, quiet_until=0)
        self.reader = RowReader(layout, self.activity, self._progress)
        self._reports, self._held_through = reports, held_through
        # With no batch read, the next state that can be held is read from where this one stopped.
        self.state = replace(log.state, batch=batch) if is_full else state
        self.newest = self.newest if is_full else state.newest
        self._staleness.follow(self._progress or _without_a_topic(self.newest))
        if has_checkpoint:
            in_use = {run for runs in state.checkpoint.runs.values() for run in runs}
            self._runs = {run: each for run, each in self._runs.items() if run in in_use}
            release_freed_memory()

    def note_request(self, event_time: int) -> None:
        self._staleness.note_request(event_time)

    def seconds_behind(self) -> float:
        return self._staleness.seconds_behind(layout.lag if (layout := self.layout) else 0)

    def clock_skew_seconds(self) -> float:
        return self._staleness.skew_seconds()

    def _checkpointed(self, log: EventLog) -> Activity:
        assert log.state.layout is not None
        checkpoint, tables = log.state.checkpoint, log.state.layout.tables
        states = {
            table.name: tuple(
                self._loaded(table, run) for run in checkpoint.runs.get(table.name, ())
            )
            for table in tables
        }
        return Activity(log.layout, tables, states, checkpoint.cut)

    def _loaded(self, table: Table, run: Run) -> Series:
        """A file at a time, so that it never holds a run twice."""
        if run not in self._runs:
            aggregator, files = aggregator_of(table), StateFiles(self._store, table)
            values = np.empty((run.rows, aggregator.width), aggregator.dtype)
            states = Series(np.empty(run.rows, "u8"), np.empty(run.rows, "i8"), values)
            end = 0
            for listed in run.files:
                part, own = files.read([listed]), slice(end, end + listed.rows)
                states.keys[own], states.times[own], values[own] = (
                    part.keys,
                    part.times,
                    part.values,
                )
                end = own.stop
                release_gil()
            self._runs[run] = states
        return self._runs[run]


def _without_a_topic(newest: int | None) -> ReadProgress | None:
    """For activity that no trainer has published from Kafka yet, such as a registered file's."""
    return None if newest is None else ReadProgress(Watermark((newest,), landed_at=newest))


def _pending_events(log: EventLog) -> int:
    files = (listed for source in log.layout.sources for listed in log.files(source.name))
    return sum(listed.rows for listed in files if listed.earliest > log.state.checkpoint.cut)


def _maturing_through(log: EventLog, delay: int) -> int:
    """The time through which payments are held to mature. A label delay's could be too many."""
    clock = max(min(log.state.newest or EARLIEST, now()), log.state.checkpoint.through)
    rows = 0
    for listed in sorted(log.files(PAYMENTS), key=attrgetter("earliest")):
        if listed.earliest > clock - delay:
            if rows >= _MATURING_AHEAD:
                return listed.earliest - 1
            rows += listed.rows
    # The last batch may have had only late payments, which leaves the clock short of the others.
    latest = max((listed.latest for listed in log.files(PAYMENTS)), default=EARLIEST)
    return max(clock + CLOCK_SKEW, min(latest, now()))
