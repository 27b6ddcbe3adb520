"""What a server has of the activity that the trainer has published."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter

from msgspec.structs import replace

from streamtrain.features.aggregates.event_log import EventLog, PendingEvents, counted
from streamtrain.features.aggregates.guard import Guard
from streamtrain.features.aggregates.report_checkpoint import summed_tables
from streamtrain.features.aggregates.view import Activity
from streamtrain.records.aggregates import PAYMENTS
from streamtrain.records.times import CLOCK_SKEW, EARLIEST, NEVER, now
from streamtrain.serving.activity.reports import ServedReports
from streamtrain.serving.activity.state_source import StateSource
from streamtrain.store.activity import ActivityState
from streamtrain.store.sorted_files import Records

MOST_PENDING = 2_000_000
"""Past so many events that no checkpoint has, a server falls behind and does not grow."""
_MATURING_AHEAD = 50_000


@dataclass(frozen=True)
class Published:
    state: ActivityState
    """Its `batch`, `progress` and `offsets` are those of the events that are held."""
    activity: Activity
    waiting: Mapping[str, Records]
    """By kind, the recent events whose payments have yet to land."""
    reports: ServedReports
    held_through: Mapping[int, int]
    """By delay, the time through which it has the payments that are yet to mature."""
    newest: int | None
    due_at: int
    """When payments have reached this time, it must read more of those that mature."""

    @classmethod
    def following(
        cls, old: "Published | None", log: EventLog, guard: Guard, source: StateSource, seen: int
    ) -> "Published | None":
        """None while a new checkpoint cannot be read yet. `seen` is the latest payment in Kafka."""
        state, last = log.state, old
        assert state.layout is not None
        old = old if old and old.state.generation == state.generation else None
        reports = ServedReports.following(old.reports if old else None, log, guard)
        if old and (old.state.checkpoint, old.reports.summed) == (state.checkpoint, reports.summed):
            activity, waiting = old.activity, dict(old.waiting)
            batch, held_from = old.state.batch, old.held_through
        else:
            tables = (*state.layout.tables, *summed_tables(reports.summed))
            stored = source.open({t: state.checkpoint.runs.get(t.name, ()) for t in tables})
            if stored is None:
                return None
            activity = Activity(log.layout, state.layout.tables, {}, state.checkpoint.cut)
            activity, waiting = dataclasses.replace(activity, stored=stored), {}
            batch, held_from = -1, {}
        activity = dataclasses.replace(activity, reports=reports.parts, beginnings=state.beginnings)

        if _pending_events(log) > MOST_PENDING:
            # The next state that can be held is read from where this one stopped.
            progress, newest = (last.state.progress, last.newest) if last else (None, None)
            progress = replace(progress, quiet_until=0) if progress else None
            state = replace(state, batch=batch, progress=progress, offsets={})
            return cls(state, activity, waiting, reports, held_from, newest, NEVER)

        clock = max(min(max(state.newest or EARLIEST, seen), now()), state.checkpoint.through)
        held_through, due_at = {}, NEVER
        for name, delay in activity.feeds:
            if delay:
                through, has_more = _maturing_through(log, delay, clock)
                held_through[delay] = max(held_from.get(delay, EARLIEST), through)
                due_at = min(due_at, (clock + through + delay) // 2 if has_more else NEVER)
            pending = PendingEvents.after(state, name, delay, held_through.get(delay, NEVER))
            had = (batch, held_from.get(delay, EARLIEST) if delay else NEVER)
            events = dataclasses.replace(pending, had=(*pending.had, had)).read(log)
            activity = activity.adding((name, delay), counted(events, state.checkpoint.exclusions))
        for kind in (stream.waiting.name for stream in log.layout.streams if stream.follows):
            had_any = ((batch, NEVER), (NEVER, state.checkpoint.cut))
            events = PendingEvents(kind, had_any).read(log)
            waiting[kind] = log.joined(kind, [waiting.get(kind, events[:0]), events])
        return cls(state, activity, waiting, reports, held_through, state.newest, due_at)


def _pending_events(log: EventLog) -> int:
    files = (listed for source in log.layout.sources for listed in log.files(source.name))
    return sum(listed.rows for listed in files if listed.earliest > log.state.checkpoint.cut)


def _maturing_through(log: EventLog, delay: int, clock: int) -> tuple[int, bool]:
    """The time through which payments are held to mature, and whether the log has later ones.

    A whole label delay's could be too many.
    """
    rows = 0
    for listed in sorted(log.files(PAYMENTS), key=attrgetter("earliest")):
        if listed.earliest > clock - delay:
            if rows >= _MATURING_AHEAD:
                return listed.earliest - 1, True
            rows += listed.rows
    # The last batch may have had only late payments, which leaves the clock short of the others.
    latest = max((listed.latest for listed in log.files(PAYMENTS)), default=EARLIEST)
    return max(clock + CLOCK_SKEW, min(latest, now())), False
