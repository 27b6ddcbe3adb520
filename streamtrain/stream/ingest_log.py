"""The ingest log: which offsets have been taken, and the files that they ended in.

A file that no entry lists does not exist, and an offset that an entry covers is never read again.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import msgspec

from connectors.storage import Store
from streamtrain.registry.formats import StoredFile
from streamtrain.registry.log import Log, Logged
from streamtrain.stream.clock import PartitionClock


class LandedFile(msgspec.Struct, frozen=True):
    file: StoredFile
    windows: dict[int, int]
    """Its row count for each window's start."""


class IngestStarted(msgspec.Struct, frozen=True, tag="trainer"):
    trainer: int


class BatchLanded(msgspec.Struct, frozen=True, tag="batch"):
    topic: str
    topic_id: str
    ranges: dict[int, tuple[int, int]]
    """For each partition, its first offset and the one after its last."""
    files: list[LandedFile]
    dead_letter_files: list[StoredFile]
    counts: dict[str, int]
    latest_times: dict[int, list[int]]
    """For each partition, the event times of its last valid records."""


IngestEntry = IngestStarted | BatchLanded

OUTCOMES = ("landed", "dead_letter", "tombstone")
"""Every record ends in exactly one of these."""


def ingest_log(store: Store, position: int = 0) -> Log[IngestEntry]:
    return Log(store, "ingest", Logged[IngestEntry], position)


@dataclass(frozen=True)
class IngestState:
    entries: int = 0
    trainer: int = 0
    topic: str | None = None
    topic_id: str | None = None
    offsets: Mapping[int, int] = field(default_factory=dict)
    """For each partition, the next offset to read."""
    counts: Mapping[str, int] = field(default_factory=lambda: dict.fromkeys(OUTCOMES, 0))
    clocks: Mapping[int, PartitionClock] = field(default_factory=dict)

    def after(self, logged: Logged[IngestEntry]) -> "IngestState":
        entry = logged.entry
        if isinstance(entry, IngestStarted):
            return replace(self, entries=logged.number, trainer=entry.trainer)
        clocks = {
            partition: self.clocks.get(partition, PartitionClock()).after(times, logged.wall_time)
            for partition, times in entry.latest_times.items()
        }
        return replace(
            self,
            entries=logged.number,
            topic=entry.topic,
            topic_id=entry.topic_id,
            offsets={**self.offsets, **{p: end for p, (_, end) in entry.ranges.items()}},
            counts={name: count + entry.counts[name] for name, count in self.counts.items()},
            clocks={**self.clocks, **clocks},
        )
