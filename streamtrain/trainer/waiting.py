"""Says what the stream clock waits for, from the logs and the broker alone."""

from collections.abc import Iterator

from connectors.kafka.admin import Offsets
from streamtrain.config.settings import Config
from streamtrain.ingest.offset_poller import Topics
from streamtrain.ingest.offsets import lags
from streamtrain.learning.schedule import Schedule
from streamtrain.records.times import iso, micros, now
from streamtrain.store.commits.log import CommitState
from streamtrain.store.ingest_log import IngestState, LastValid, TopicProgress

_PARTITIONS_NAMED = 3


def waiting_for(config: Config, state: CommitState, ingest: IngestState, topics: Topics) -> str:
    """`topics` is empty if the broker cannot be reached."""
    if plan := state.progress.open_plan:
        return f"the trainer, to finish its step for the window of {iso(plan.window.start)}"
    name = config.kafka.topic if config.kafka else ingest.topic
    read, clock = ingest.progress(name), ingest.clock
    unread = {each: lags(ingest.progress(each), topic) for each, topic in topics.items()}
    unread_records = unread.pop(name or "", {})
    blocked = topics[name].blocked if name and name in topics else {}
    schedule = Schedule.of(config.window)
    window = schedule.next_to_mature(ingest.catalog, state, clock) if clock else None
    if clock is None or window is None:
        causes = _causes(config, read, unread_records, blocked, None)
        return "; ".join([f"valid records for {'a new' if clock else 'the first'} window", *causes])
    goal = f"{iso(window.matures)}, when the window of {iso(window.start)} matures"
    causes = _causes(config, read, unread_records, blocked, window.matures)
    if causes or clock < window.matures:
        return "; ".join([f"records from {goal}", *causes])
    if labels := sum(sum(own.values()) for own in unread.values()):
        causes = [
            f"partition {partition} of {feed} has {offsets:,} behind an open transaction"
            for feed in unread
            for partition, offsets in sorted(topics[feed].blocked.items())
        ]
        return "; ".join([f"{labels:,} unread labels, which may be due by {goal}", *_few(causes)])
    if not schedule.due(ingest.catalog, state, clock, clock, trusts_gaps=False):
        return f"more records after a long gap, before it believes that it is past {goal}"
    return f"the trainer, since the records are past {goal}"


def _causes(
    config: Config, read: TopicProgress, unread: Offsets, blocked: Offsets, goal: int | None
) -> list[str]:
    idle_before = now() - micros(config.window.idle_after)
    return _few(list(_holding(read, unread, blocked, goal, idle_before)))


def _few(causes: list[str]) -> list[str]:
    more = len(causes) - _PARTITIONS_NAMED
    return causes[:_PARTITIONS_NAMED] + [f"and so on for {more} more partitions"] * (more > 0)


def _holding(
    read: TopicProgress, unread: Offsets, blocked: Offsets, goal: int | None, idle_before: int
) -> Iterator[str]:
    """The partitions that are short of the goal, other than those that are merely silent."""
    for partition in sorted({*read.offsets, *unread}):
        time = read.clocks[partition].time if partition in read.clocks else None
        is_recent = read.last_valid.get(partition, LastValid()).wall_time > idle_before
        if goal and time and time >= goal:
            continue
        if partition in blocked:
            yield (
                f"partition {partition} has {blocked[partition]:,} records "
                "behind an open transaction"
            )
        elif read.ends_in_no_valid_record(partition):
            yield (
                f"partition {partition}'s latest records are not valid (see `streamtrain "
                "dead-letters`), so it holds the clock only for window.idle_after"
            )
        elif unread.get(partition):
            yield f"partition {partition} has {unread[partition]:,} unread records"
        elif is_recent:
            position = f"is at {iso(time)}" if time else "has too few records"
            yield f"partition {partition} {position}"
