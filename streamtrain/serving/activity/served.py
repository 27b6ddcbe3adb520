"""Activity in a server, kept up to date off the request path from the store and from Kafka."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

from connectors.memory import release_freed_memory
from streamtrain.config.settings import Config
from streamtrain.features.aggregates.event_log import EventLog
from streamtrain.features.aggregates.guard import Guard
from streamtrain.features.aggregates.one_row import RowReader
from streamtrain.features.aggregates.view import Activity
from streamtrain.features.aggregates.watermarks import LAGGING_AFTER
from streamtrain.records.aggregates import PAYMENTS
from streamtrain.records.schema import Schema
from streamtrain.records.times import EARLIEST, micros, now
from streamtrain.serving.activity.mapped_files import MappedFiles
from streamtrain.serving.activity.online_states import OnlineStore
from streamtrain.serving.activity.published import Published
from streamtrain.serving.activity.staleness import Staleness
from streamtrain.serving.activity.unpublished import Fetched, Joined, UnpublishedEvents
from streamtrain.store.activity import (
    ActivityLayout,
    ActivityState,
    ReadProgress,
    TopicOffsets,
    Watermark,
)
from streamtrain.store.backends import Store
from streamtrain.store.commits.log import CommitState
from streamtrain.store.door import Door
from streamtrain.store.ingest_log import IngestState

MOST_HELD_BYTES = 600_000_000
"""With so much in memory, a server reads no more from Kafka until a checkpoint has made room."""
# Past so many offsets, it is quicker to connect again than to read what the store has already.
_MOST_OVERTAKEN = 20_000


class Assignment(NamedTuple):
    """What to read from Kafka, and how the trainer reads it."""

    events: UnpublishedEvents
    schema: Schema
    layout: ActivityLayout
    starts: dict[str, TopicOffsets]


class ServedActivity:
    """One thread follows the store, and another adds what Kafka has. Requests take no lock."""

    def __init__(self, store: Store, config: Config) -> None:
        self.reader: RowReader | None = None
        """Replaced whole, so that a request sees one state."""
        self.kafka_drained_at = 0
        """All that had been sent to Kafka by this wall time has been read from there."""
        self._store, self._config = store, config
        serving = config.serving
        self.source = (
            OnlineStore(serving) if serving.online_store else MappedFiles(store, serving.cache_dir)
        )
        self._lock = threading.Lock()
        self._published: Published | None = None
        self._joined: Joined | None = None
        self._unpublished: UnpublishedEvents | None = None
        self._schema: Schema | None = None
        self._staleness = Staleness()

    @property
    def layout(self) -> ActivityLayout | None:
        return reader.layout if (reader := self.reader) else None

    @property
    def state(self) -> ActivityState:
        return published.state if (published := self._published) else ActivityState()

    @property
    def activity(self) -> Activity | None:
        return joined.activity if (joined := self._joined) else None

    @property
    def newest(self) -> int | None:
        """The time of the latest payment."""
        published, seen = self._published, self._seen()
        return max(published.newest or EARLIEST, seen) if published and published.newest else None

    @property
    def can_read_the_checkpoint(self) -> bool:
        activity = self.activity
        return activity is None or activity.stored is None or activity.stored.is_readable()

    def is_due(self) -> bool:
        """Whether it must follow the store again, though the logs have nothing new."""
        published, activity = self._published, self.activity
        if published is None or activity is None:
            return False
        can_be_mended = not activity.is_whole and self.can_read_the_checkpoint
        return can_be_mended or min(self._seen(), now()) > published.due_at

    def follow(self, commits: CommitState, ingest: IngestState) -> bool:
        """If this fails, or gives False, all stays as it was."""
        state, old = ingest.catalog.activity, self._published
        if state.layout is None:
            with self._lock:
                self.reader = self._published = self._joined = self._unpublished = None
            return True
        if old and not old.activity.is_whole and self.can_read_the_checkpoint:
            old = None
        log, guard = EventLog(self._store, state), Guard.of(commits, ingest.catalog, self._config)
        log.keep_cached()
        published = Published.following(old, log, guard, self.source, self._seen())
        if published is None:
            return False
        joined = Joined(
            published.activity,
            published.waiting,
            Door.of(commits),
            micros(self._config.id_memory),
            state.checkpoint.exclusions,
        )
        with self._lock:
            self._cover(published, commits.started.schema if commits.started else None, ingest)
            self._published = published
            self._show(joined.adding(self._unpublished.held) if self._unpublished else joined)
        if old is None or old.state.checkpoint != state.checkpoint:
            release_freed_memory()
        return True

    def assignment(self, last: Assignment | None) -> Assignment | None:
        """`last`, if reading can go on as it is. None while there is nothing to read."""
        with self._lock:
            events, layout, activity = self._unpublished, self.layout, self.activity
            if not (events and layout and activity and self._schema):
                return None
            if activity.nbytes > MOST_HELD_BYTES:
                return None
            if last and last.events is events and events.overtaken_by < _MOST_OVERTAKEN:
                return last
            return Assignment(events, self._schema, layout, events.resume())

    def add(self, assignment: Assignment, fetched: Sequence[Fetched]) -> None:
        with self._lock:
            if assignment.events is self._unpublished and self._joined:
                self._show(self._joined.adding([*map(assignment.events.add, fetched)]))

    def note_request(self, event_time: int) -> None:
        self._staleness.note_request(event_time)

    def seconds_behind(self) -> float:
        return self._staleness.seconds_behind(layout.lag if (layout := self.layout) else 0)

    def clock_skew_seconds(self) -> float:
        return self._staleness.skew_seconds()

    def _seen(self) -> int:
        events = self._unpublished
        return events.newest if events and events.has_payments else EARLIEST

    def _cover(self, published: Published, schema: Schema | None, ingest: IngestState) -> None:
        activity, events = published.activity, self._unpublished
        needed = {source for source, _ in activity.feeds}
        covered = {name: own for name, own in published.state.offsets.items() if name in needed}
        if PAYMENTS not in covered:
            self._unpublished = None
        elif events and schema == self._schema and events.goes_on_with(activity.log, covered):
            events.cover(covered)
        else:
            payments = ingest.progress(covered[PAYMENTS].topic)
            self._unpublished = UnpublishedEvents(activity.log, covered, payments)
        self._schema = schema

    def _show(self, joined: Joined) -> None:
        published, events = self._published, self._unpublished
        assert published is not None
        assert published.state.layout is not None
        progress = published.state.progress
        if events and (events.has_payments or now() - events.asked_at < LAGGING_AFTER):
            progress = events.progress() or progress
        self._joined = joined
        self.reader = RowReader(published.state.layout, joined.activity, progress)
        self.kafka_drained_at = max(self.kafka_drained_at, events.drained_at if events else 0)
        self._staleness.follow(progress or _without_a_topic(published.newest))


def _without_a_topic(newest: int | None) -> ReadProgress | None:
    """For activity that no trainer has published from Kafka yet, such as a registered file's."""
    return None if newest is None else ReadProgress(Watermark((newest,), landed_at=newest))
