"""The ingest log: which offsets have been taken, and the files that they ended in.

A file that no entry lists does not exist, and an offset that an entry covers is never read again.
"""

import msgspec
from msgspec.structs import replace

from connectors.storage import Store
from streamtrain.learning.inventory import LabelFile, RowFile
from streamtrain.records.clock import PartitionClock
from streamtrain.registry.formats import StoredFile
from streamtrain.registry.log import Log, Logged

OUTCOMES = ("landed", "label", "dead_letter", "tombstone")
"""Every record ends in exactly one of these."""


class IngestStarted(msgspec.Struct, frozen=True, tag="trainer"):
    trainer: int


class TopicRead(msgspec.Struct, frozen=True):
    id: str
    ranges: dict[int, tuple[int, int]]
    """For each partition, its first offset and the one after its last."""
    latest_times: dict[int, list[int]]
    """For each partition, the times of its last valid records."""


class BatchLanded(msgspec.Struct, frozen=True, tag="batch"):
    topic: str
    """That of the records. Any other in `reads` is the label topic."""
    reads: dict[str, TopicRead]
    row_files: list[RowFile]
    label_files: list[LabelFile]
    dead_letter_files: list[StoredFile]
    counts: dict[str, int]


IngestEntry = IngestStarted | BatchLanded


def ingest_log(store: Store, position: int = 0) -> Log[IngestEntry]:
    return Log(store, "ingest", Logged[IngestEntry], position)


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
        return TopicProgress(read.id, self.offsets | ends, self.clocks | clocks)


class IngestState(msgspec.Struct, frozen=True):
    entries: int = 0
    trainer: int = 0
    topic: str | None = None
    topics: dict[str, TopicProgress] = {}
    counts: dict[str, int] = msgspec.field(default_factory=lambda: dict.fromkeys(OUTCOMES, 0))

    def progress(self, topic: str | None) -> TopicProgress:
        return self.topics.get(topic or "", TopicProgress())

    def after(self, logged: Logged[IngestEntry]) -> "IngestState":
        entry = logged.entry
        if isinstance(entry, IngestStarted):
            return replace(self, entries=logged.number, trainer=entry.trainer)
        moved = {n: self.progress(n).after(r, logged.wall_time) for n, r in entry.reads.items()}
        return replace(
            self,
            entries=logged.number,
            topic=entry.topic,
            topics=self.topics | moved,
            counts={name: count + entry.counts[name] for name, count in self.counts.items()},
        )
