"""The ingest log: which offsets have been taken, and the files that they ended in.

A file that no entry lists does not exist, and an offset that an entry covers is never read again.
"""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from streamtrain.records.clock import PartitionClock, stream_clock
from streamtrain.records.times import EARLIEST
from streamtrain.store import paths
from streamtrain.store.backends import Store
from streamtrain.store.catalog import Catalog, DeadLetterFile, IndexFile, LabelFile, Listed, RowFile
from streamtrain.store.log import Log, Logged, LogState, Repair

OUTCOMES = ("landed", "label", "dead_letter", "tombstone", "lost")
"""Every Kafka record ends in exactly one of these outcomes."""


class IngestStarted(msgspec.Struct, frozen=True, tag="trainer"):
    trainer: int


class TopicRead(msgspec.Struct, frozen=True):
    id: str | None
    ranges: dict[int, tuple[int, int]]
    """For each partition, its first offset and the one after its last."""
    latest_times: dict[int, list[int]] = {}
    """For each partition, the times of its last valid records."""


class Ingested(msgspec.Struct, frozen=True, tag="batch", omit_defaults=True):
    """A micro-batch, indexing, a compaction, a replay of dead letters or a skip of lost offsets."""

    topic: str | None = None
    """The topic of the records. Any other in `reads` is the label topic."""
    reads: dict[str, TopicRead] = {}
    row_files: list[RowFile] = []
    label_files: list[LabelFile] = []
    dead_letter_files: list[DeadLetterFile] = []
    removed: list[str] = []
    counts: dict[str, int] = {}
    index_files: list[IndexFile] = []
    indexed: tuple[int, int] | None = None
    """The entries, after the first and through the second, that `index_files` are of."""
    commits_seen: int = 0
    """The length of the commit log by which a compaction chose what to drop."""


IngestEntry = IngestStarted | Ingested


class TopicProgress(msgspec.Struct, frozen=True):
    id: str | None = None
    offsets: dict[int, int] = {}
    """For each partition, the next offset to read."""
    clocks: dict[int, PartitionClock] = {}

    def is_of(self, topic_id: str | None) -> bool:
        """Only two ids tell topics apart. Format 1 has the text None for a broker without them."""
        return self.id == topic_id or not {self.id, topic_id}.isdisjoint((None, "None"))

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
        return TopicProgress(read.id or self.id, earlier | ends, self.clocks | clocks)


class IngestState(LogState, frozen=True):
    """Successive states share one catalogue, which is always that of the latest."""

    trainer: int = 0
    topic: str | None = None
    topics: dict[str, TopicProgress] = {}
    counts: dict[str, int] = msgspec.field(default_factory=lambda: dict.fromkeys(OUTCOMES, 0))
    replayed: int = 0
    """Dead letters that have landed since, and are counted there instead."""
    catalog: Catalog = msgspec.field(default_factory=Catalog, name="inventory")
    dead_letters: list[DeadLetterFile] = []
    commits_seen: int = 0

    def progress(self, topic: str | None) -> TopicProgress:
        return self.topics.get(topic or "", TopicProgress())

    @property
    def clock(self) -> int | None:
        """The latest time of any partition of the records' topic."""
        return stream_clock(self.progress(self.topic).clocks, ())

    def files(self) -> list[Listed | DeadLetterFile]:
        return [*self.catalog.rows, *self.catalog.labels, *self.catalog.index, *self.dead_letters]

    def paths(self) -> Iterator[str]:
        return (listed.file.path for listed in self.files())

    def follows_on(self, entry: Ingested) -> bool:
        """False if another writer has taken its offsets or removed its files meanwhile."""
        for name, read in entry.reads.items():
            taken = self.progress(name).offsets if self.progress(name).is_of(read.id) else {}
            if any(taken.get(at, start) != start for at, (start, _) in read.ranges.items()):
                return False
        if entry.indexed and entry.indexed[0] != self.catalog.indexed_through:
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
        added: list[Listed] = [*entry.row_files, *entry.label_files, *entry.index_files]
        self.catalog.change(
            [replace(new, entry=new.entry or number) for new in added], entry.removed
        )
        if entry.indexed:
            self.catalog.indexed_through = entry.indexed[1]
        return replace(
            self,
            topic=entry.topic or self.topic,
            topics=self.topics | moved,
            counts={name: n + entry.counts.get(name, 0) for name, n in self.counts.items()},
            replayed=self.replayed + max(-entry.counts.get("dead_letter", 0), 0),
            dead_letters=letters + entry.dead_letter_files if entry.dead_letter_files else letters,
            commits_seen=max(self.commits_seen, entry.commits_seen),
        )


class IngestLog(Log[IngestEntry, IngestState]):
    def __init__(self, store: Store) -> None:
        super().__init__(store, paths.INGEST_LOG, Logged[IngestEntry | Repair], IngestState())
