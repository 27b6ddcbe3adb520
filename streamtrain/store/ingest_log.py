"""The ingest log: which offsets have been taken, and the files that they ended in.

A file that no entry lists does not exist, and an offset that an entry covers is never read again.
"""

import msgspec
from msgspec.structs import replace

from streamtrain.records.clock import PartitionClock, stream_clock
from streamtrain.records.times import EARLIEST
from streamtrain.store import paths
from streamtrain.store.activity import ActivityChange
from streamtrain.store.backends import Store
from streamtrain.store.catalog import (
    Catalog,
    DeadLetterFile,
    EventFile,
    Fact,
    IdFile,
    IndexFile,
    LabelFile,
    Listed,
    RowFile,
)
from streamtrain.store.log import Log, Logged, LogState, Repair
from streamtrain.store.monitoring import MonitoringChange, MonitoringState

OUTCOMES = ("landed", "label", "event", "dead_letter", "tombstone", "lost")
"""Every Kafka record ends in exactly one of these outcomes."""


class IngestStarted(msgspec.Struct, frozen=True, tag="trainer"):
    trainer: int


class TopicRead(msgspec.Struct, frozen=True):
    id: str | None
    ranges: dict[int, tuple[int, int]]
    """For each partition, its first offset and the one after its last."""
    latest_times: dict[int, list[int]] = {}
    """For each partition, the times of its last valid records."""
    replayed: dict[int, list[int]] = {}
    """For each partition, the offsets of the dead letters that have landed after all."""
    is_baseline: bool = False
    """It reads nothing, and says where each partition that has not been read begins."""


class Ingested(msgspec.Struct, frozen=True, tag="batch", omit_defaults=True):
    """A micro-batch, a replay of dead letters, a skip of offsets, or work on what has landed."""

    topic: str | None = None
    """The topic of the records. Any other in `reads` has labels or events."""
    reads: dict[str, TopicRead] = {}
    row_files: list[RowFile] = []
    label_files: list[LabelFile] = []
    dead_letter_files: list[DeadLetterFile] = []
    removed: list[str] = []
    counts: dict[str, int] = {}
    id_files: list[IdFile] = []
    index_files: list[IndexFile] = []
    indexed: tuple[int, int] | None = None
    """The entries, after the first and through the second, that `index_files` are of."""
    commits_seen: int = 0
    """The length of the commit log by which a compaction chose what to drop."""
    begun_at: int | None = None
    """The length of this log before the entry's records went through the door, if it has any."""
    is_fence: bool = False
    """An erasure's: records that were on their way in must go through the door again."""
    traced: list[int] = []
    """The hashed ids of the records that the door turned away for their keys."""
    settled: list[int] = []
    """Those of them that the commit log has now."""
    activity: ActivityChange | None = None
    monitoring: MonitoringChange | None = None
    event_files: list[EventFile] = []

    @property
    def replaces_files(self) -> bool:
        change = self.activity
        return bool(self.removed or (change and (change.removed or change.checkpoint)))

    @property
    def landed_files(self) -> list[RowFile | LabelFile | EventFile | DeadLetterFile]:
        return [*self.row_files, *self.label_files, *self.event_files, *self.dead_letter_files]


IngestEntry = IngestStarted | Ingested


class LastValid(msgspec.Struct, frozen=True, array_like=True):
    """The last batch that had a valid record from a partition."""

    end_offset: int = 0
    wall_time: int = 0


class TopicProgress(msgspec.Struct, frozen=True):
    id: str | None = None
    offsets: dict[int, int] = {}
    """For each partition, the next offset to read."""
    clocks: dict[int, PartitionClock] = {}
    last_valid: dict[int, LastValid] = {}
    has_baseline: bool = False
    """If so, a partition that `offsets` lacks was added later, and began at offset 0."""

    def is_of(self, topic_id: str | None) -> bool:
        """Only two ids tell topics apart, and an old broker gives none."""
        return self.id == topic_id or None in (self.id, topic_id)

    def ends_in_no_valid_record(self, partition: int) -> bool:
        return (
            self.offsets.get(partition, 0) > self.last_valid.get(partition, LastValid()).end_offset
        )

    def after(self, read: TopicRead, wall_time: int) -> "TopicProgress":
        clocks = {
            partition: self.clocks.get(partition, PartitionClock()).after(times, wall_time)
            for partition, times in read.latest_times.items()
        }
        for partition in self.clocks.keys() & clocks.keys() - read.ranges.keys():
            # Replayed dead letters are old, and must not turn a clock back.
            pair = (self.clocks[partition], clocks[partition])
            clocks[partition] = max(pair, key=lambda clock: clock.time or EARLIEST)
        ends = {partition: end for partition, (_, end) in read.ranges.items()}
        earlier = self.offsets if self.is_of(read.id) else {}
        valid = {at: LastValid(end, wall_time) for at, end in ends.items() if at in clocks}
        if read.is_baseline:
            # The offsets before a partition's beginning are not rejected records.
            valid = {at: LastValid(end) for at, end in ends.items()}
        return TopicProgress(
            id=read.id or self.id,
            offsets=earlier | ends,
            clocks=self.clocks | clocks,
            last_valid=self.last_valid | valid,
            has_baseline=self.has_baseline or read.is_baseline,
        )


class IngestState(LogState, frozen=True):
    """Successive states share one catalogue, which is always that of the latest."""

    trainer: int = 0
    topic: str | None = None
    topics: dict[str, TopicProgress] = {}
    counts: dict[str, int] = msgspec.field(default_factory=lambda: dict.fromkeys(OUTCOMES, 0))
    replayed: int = 0
    """Dead letters that have landed since, and are counted there instead."""
    catalog: Catalog = msgspec.field(default_factory=Catalog)
    dead_letters: list[DeadLetterFile] = []
    commits_seen: int = 0
    fenced_at: int = 0
    """The last entry that was a fence."""
    removed_at: int = 0
    """The last entry after which files were deleted."""
    traced: frozenset[int] = frozenset()
    """Hashed ids that the door has found on erased keys' records, for the next erasure."""
    monitoring: MonitoringState = MonitoringState()

    def progress(self, topic: str | None) -> TopicProgress:
        return self.topics.get(topic or "", TopicProgress())

    @property
    def offsets(self) -> dict[str, dict[int, int]]:
        return {name: read.offsets for name, read in self.topics.items()}

    @property
    def clock(self) -> int | None:
        """The latest time of any partition of the records' topic."""
        return stream_clock(self.progress(self.topic).clocks, ())

    def is_fenced_off(self, entry: Ingested) -> bool:
        """Its files may hold erased records, or have been swept as a crash's."""
        return entry.begun_at is not None and entry.begun_at < self.fenced_at

    def follows_on(self, entry: Ingested) -> bool:
        """False if another writer has taken its offsets or removed its files meanwhile."""
        if self.is_fenced_off(entry):
            return False
        for name, read in entry.reads.items():
            taken = self.progress(name).offsets if self.progress(name).is_of(read.id) else {}
            if any(taken.get(at, start) != start for at, (start, _) in read.ranges.items()):
                return False
        if entry.indexed and entry.indexed[0] != self.catalog.indexed_through:
            return False
        if entry.activity and not self.catalog.activity.accepts(entry.activity):
            return False
        if entry.monitoring and entry.monitoring.follows != self.monitoring.revision:
            return False
        letters = {path for path in entry.removed if path not in self.catalog}
        return not letters or letters <= {listed.file.path for listed in self.dead_letters}

    def after(self, logged: Logged[IngestEntry]) -> "IngestState":
        entry, number = logged.entry, logged.number
        if isinstance(entry, IngestStarted):
            seen = max(self.commits_seen, entry.trainer)
            return replace(self, trainer=entry.trainer, commits_seen=seen)
        moved = {n: self.progress(n).after(r, logged.wall_time) for n, r in entry.reads.items()}
        letters = self.dead_letters
        if gone := {path for path in entry.removed if path not in self.catalog}:
            letters = [listed for listed in letters if listed.file.path not in gone]
        # A compacted file keeps the entry of the files that it came from.
        facts: list[Fact] = [
            *entry.row_files,
            *entry.label_files,
            *entry.id_files,
            *entry.event_files,
        ]
        added: list[Listed] = [*facts, *entry.index_files]
        self.catalog.change(
            [replace(new, entry=new.entry or number) for new in added], entry.removed
        )
        if entry.indexed:
            self.catalog.indexed_through = entry.indexed[1]
        if entry.activity:
            self.catalog.activity = self.catalog.activity.after(entry.activity)
        monitoring = self.monitoring
        if entry.monitoring:
            monitoring = monitoring.after(entry.monitoring)
        return replace(
            self,
            monitoring=monitoring,
            topic=entry.topic or self.topic,
            topics=self.topics | moved,
            counts={name: n + entry.counts.get(name, 0) for name, n in self.counts.items()},
            replayed=self.replayed + max(-entry.counts.get("dead_letter", 0), 0),
            dead_letters=letters + entry.dead_letter_files if entry.dead_letter_files else letters,
            commits_seen=max(self.commits_seen, entry.commits_seen),
            fenced_at=number if entry.is_fence else self.fenced_at,
            removed_at=number if entry.replaces_files else self.removed_at,
            traced=self.traced.union(entry.traced).difference(entry.settled),
        )


class IngestLog(Log[IngestEntry, IngestState]):
    def __init__(self, store: Store) -> None:
        super().__init__(store, paths.INGEST_LOG, Logged[IngestEntry | Repair], IngestState())
