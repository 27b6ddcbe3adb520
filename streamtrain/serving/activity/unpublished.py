"""The events that a server has read from Kafka, and that the store does not have yet."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamtrain.features.aggregates.event_join import EventJoin
from streamtrain.features.aggregates.event_log import counted, match, type_of
from streamtrain.features.aggregates.news import News
from streamtrain.features.aggregates.view import Activity
from streamtrain.features.aggregates.watermarks import QUIET_AFTER, Backlogs, KafkaLag, progress_of
from streamtrain.records.aggregates import PAYMENTS
from streamtrain.records.key_sets import distinct, is_among
from streamtrain.records.spans import Spans
from streamtrain.records.times import EARLIEST
from streamtrain.store.activity import LogLayout, ReadProgress, TopicOffsets
from streamtrain.store.door import Door
from streamtrain.store.ingest_log import TopicProgress, TopicRead
from streamtrain.store.sorted_files import Records, concatenated

PLACE = np.dtype([("partition", "<i8"), ("offset", "<i8"), ("sent_at", "<i8")])


class Fetched(NamedTuple):
    """What one turn has read of one source's topic."""

    source: str
    events: Records
    """Before any join."""
    places: NDArray[np.void]
    """A `PLACE` for each."""
    reached: dict[int, int]
    """For each partition, the next offset to read."""
    ends: dict[int, int]
    asked_at: int
    """The wall time at which the partitions had those ends."""


class UnpublishedEvents:
    """Offsets alone say which events the store has, so that one without an id counts once too."""

    def __init__(
        self, layout: LogLayout, covered: Mapping[str, TopicOffsets], payments: TopicProgress
    ) -> None:
        self.layout, self._covered, self._payments = layout, covered, payments
        self._reached = {source: dict(own.offsets) for source, own in covered.items()}
        self._held: dict[str, list[Fetched]] = defaultdict(list)
        self._backlogs: dict[str, Backlogs] = defaultdict(Backlogs)
        self.asked_at = 0
        self.drained_at = 0
        """All that had been sent to any of the topics by this wall time has been read."""

    def goes_on_with(self, layout: LogLayout, covered: Mapping[str, TopicOffsets]) -> bool:
        """False once the config or a topic has changed, or the store has gone back."""
        if layout != self.layout or covered.keys() != self._covered.keys():
            return False
        for source, old in self._covered.items():
            new = covered[source]
            has_gone_back = any(new.offsets.get(at, 0) < n for at, n in old.offsets.items())
            if has_gone_back or (new.topic, new.id) != (old.topic, old.id):
                return False
        return True

    def cover(self, covered: Mapping[str, TopicOffsets]) -> None:
        """Forgets what the store has now."""
        self._covered = covered
        for source, held in self._held.items():
            if held:
                events = concatenated((each.events for each in held), held[0].events.dtype)
                places = concatenated((each.places for each in held), PLACE)
                kept = self._uncovered(held[-1]._replace(events=events, places=places))
                self._held[source] = [kept] if len(kept.events) else []

    def add(self, fetched: Fetched) -> Fetched:
        """Gives the part of it that the store lacks."""
        source, reached = fetched.source, self._reached[fetched.source]
        reached |= fetched.reached
        self._backlogs[source].follow(fetched.asked_at, fetched.ends, reached)
        self.drained_at = min(
            self._backlogs[name].drained_at.get(partition, 0)
            for name, own in self._reached.items()
            for partition in own
        )
        if source == PAYMENTS:
            self.asked_at = fetched.asked_at
            self._payments = self._payments.after(_as_read(fetched), fetched.asked_at)
        if len((kept := self._uncovered(fetched)).events):
            self._held[source].append(kept)
        return kept

    @property
    def held(self) -> list[Fetched]:
        return [each for own in self._held.values() for each in own]

    @property
    def has_payments(self) -> bool:
        return bool(self._held.get(PAYMENTS))

    def resume(self) -> dict[str, TopicOffsets]:
        """By source, where to go on reading. It skips what the store has."""
        starts = {}
        for source, own in self._covered.items():
            self._reached[source] = _furthest(own.offsets, self._reached[source])
            starts[source] = TopicOffsets(own.topic, own.id, dict(self._reached[source]))
        return starts

    @property
    def overtaken_by(self) -> int:
        """The offsets that the store has, and that have yet to be read."""
        return sum(
            max(offset - self._reached[source].get(partition, 0), 0)
            for source, own in self._covered.items()
            for partition, offset in own.offsets.items()
        )

    @property
    def newest(self) -> int:
        clocks = self._payments.clocks.values()
        return max((clock.time or EARLIEST for clock in clocks), default=EARLIEST)

    def progress(self) -> ReadProgress | None:
        backlogs, partitions = self._backlogs[PAYMENTS], self._reached[PAYMENTS]
        lagging = backlogs.lagging(partitions, self.asked_at)
        times = (backlogs.drained_at[at] for at in partitions.keys() - lagging.keys())
        quiet_at = min(times, default=0)
        paid_at = max((last.wall_time for last in self._payments.last_valid.values()), default=0)
        is_quiet = not lagging and quiet_at - paid_at >= QUIET_AFTER
        lag = KafkaLag(lagging, quiet_at, quiet_at + QUIET_AFTER if is_quiet else 0)
        return progress_of(self._payments, lag)

    def _uncovered(self, fetched: Fetched) -> Fetched:
        covered, partitions = self._covered[fetched.source].offsets, fetched.places["partition"]
        firsts = np.array([covered.get(at, 0) for at in range(partitions.max(initial=0) + 1)])
        is_new = fetched.places["offset"] >= firsts[partitions]
        return fetched._replace(events=fetched.events[is_new], places=fetched.places[is_new])


def _furthest(first: Mapping[int, int], second: Mapping[int, int]) -> dict[int, int]:
    return {at: max(first.get(at, 0), second.get(at, 0)) for at in {*first, *second}}


def _as_read(fetched: Fetched) -> TopicRead:
    partitions = fetched.places["partition"]
    times = {
        at: fetched.events["time"][partitions == at].tolist() for at in set(partitions.tolist())
    }
    return TopicRead(None, {at: (end, end) for at, end in fetched.reached.items()}, times)


@dataclass(frozen=True)
class Joined:
    """Published activity with events from Kafka, joined as the trainer will join them.

    It knows only the ids since the checkpoint. So an event from before that, and one that follows
    such a payment, is left to the trainer.
    """

    activity: Activity
    waiting: Mapping[str, Records]
    door: Door
    memory: int
    exclusions: Spans

    def adding(self, fetched: Iterable[Fetched]) -> "Joined":
        activity = self.activity
        news = News.together(
            News({each.source: self._admitted(each)}) for each in fetched if len(each.events)
        )
        if not news.events:
            return self
        added = EventJoin(activity.log, self._known, self.door, self.memory)(news)
        for source, delay in activity.feeds:
            activity = activity.adding((source, delay), counted(added[source], self.exclusions))
        waiting = {
            kind: concatenated([events, added[kind]], events.dtype)
            for kind, events in self.waiting.items()
        }
        return replace(self, activity=activity, waiting=waiting)

    def _admitted(self, fetched: Fetched) -> Records:
        events, source = fetched.events, self.activity.log.every_source[fetched.source]
        is_kept = events["time"] > self.activity.cut
        if self.door:
            # An erasure also covers what had been sent by then, whatever its own time.
            as_sent = events.copy()
            as_sent["time"] = np.minimum(events["time"], fetched.places["sent_at"])
            is_kept &= ~match(self.door, as_sent, source).is_erased
        return np.asarray(events[is_kept])

    def _known(self, kind: str, events: Records) -> Records:
        if kind in self.waiting:
            waiting = self.waiting[kind]
            return np.asarray(waiting[is_among(waiting["key"], events["key"])])
        parts = self.activity.events_with_ids(kind, distinct(events["key"])) if len(events) else ()
        return concatenated(parts, type_of(self.activity.log.every_source[kind]))
