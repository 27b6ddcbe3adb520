"""The ingest log: which offsets have been taken, and the files that they ended in.

A file that no entry lists does not exist, and an offset that an entry covers is never read again.
"""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from streamtrain.records.clock import PartitionClock
from streamtrain.store import paths
from streamtrain.store.backends import Store
from streamtrain.store.catalog import Catalog, DeadLetterFile, LabelFile, RowFile
from streamtrain.store.log import Log, Logged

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
    """A micro-batch, a compaction, a replay of dead letters, or a skip over lost offsets."""

    topic: str | None = None
    """The topic of the records. Any other in `reads` is the label topic."""
    reads: dict[str, TopicRead] = {}
    row_files: list[RowFile] = []
    label_files: list[LabelFile] = []
    dead_letter_files: list[DeadLetterFile] = []
    removed: list[str] = []
    counts: dict[str, int] = {}


IngestEntry = IngestStarted | Ingested


class TopicProgress(msgspec.Struct, frozen=True):
    id: str | None = None
    offsets: dict[int, int] = {}
    """For each partition, the next offset to read."""
    clocks: dict[int, PartitionClock] = {}

    def after(self, read: TopicRead, wall_time: int) -> "TopicProgress":
        clocks = {
            partition: self.clocks.get(partition, PartitionClock()).after(times, wall_time)
            for partition, times in read.latest_times.items()
        }
        ends = {partition: end for partition, (_, end) in read.ranges.items()}
        earlier = self.offsets if read.id == self.id else {}
        return TopicProgress(read.id, earlier | ends, self.clocks | clocks)


class IngestState(msgspec.Struct, frozen=True):
    entries: int = 0
    trainer: int = 0
    topic: str | None = None
    topics: dict[str, TopicProgress] = {}
    counts: dict[str, int] = msgspec.field(default_factory=lambda: dict.fromkeys(OUTCOMES, 0))
    replayed: int = 0
    """Dead letters that have landed since, and are counted there instead."""
    catalog: Catalog = msgspec.field(default_factory=Catalog, name="inventory")
    dead_letters: list[DeadLetterFile] = []

    def progress(self, topic: str | None) -> TopicProgress:
        return self.topics.get(topic or "", TopicProgress())

    def paths(self) -> Iterator[str]:
        for kind in (self.catalog.rows, self.catalog.labels, self.dead_letters):
            yield from (listed.file.path for listed in kind)

    def follows_on(self, entry: Ingested) -> bool:
        """False if another writer has taken its offsets or removed its files meanwhile."""
        for name, read in entry.reads.items():
            taken = self.progress(name).offsets if self.progress(name).id == read.id else {}
            if any(taken.get(at, start) != start for at, (start, _) in read.ranges.items()):
                return False
        return not entry.removed or set(entry.removed) <= set(self.paths())

    def after(self, logged: Logged[IngestEntry]) -> "IngestState":
        entry, number = logged.entry, logged.number
        if isinstance(entry, IngestStarted):
            return replace(self, entries=number, trainer=entry.trainer)
        moved = {n: self.progress(n).after(r, logged.wall_time) for n, r in entry.reads.items()}
        rows, labels, dead_letters = self.catalog.rows, self.catalog.labels, self.dead_letters
        if gone := set(entry.removed):
            rows = [listed for listed in rows if listed.file.path not in gone]
            labels = [listed for listed in labels if listed.file.path not in gone]
            dead_letters = [listed for listed in dead_letters if listed.file.path not in gone]
        return replace(
            self,
            entries=number,
            topic=entry.topic or self.topic,
            topics=self.topics | moved,
            counts={name: n + entry.counts.get(name, 0) for name, n in self.counts.items()},
            replayed=self.replayed + max(-entry.counts.get("dead_letter", 0), 0),
            # A compacted file keeps the entry of the files that it came from.
            catalog=Catalog(
                rows + [replace(new, entry=new.entry or number) for new in entry.row_files],
                labels + [replace(new, entry=new.entry or number) for new in entry.label_files],
            ),
            dead_letters=dead_letters + entry.dead_letter_files,
        )


class IngestLog(Log[IngestEntry, IngestState]):
    def __init__(self, store: Store) -> None:
        super().__init__(store, paths.INGEST_LOG, Logged[IngestEntry], IngestState())
