"""Traces each landed file, and each stretch of offsets that no entry has, back to Kafka."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from streamtrain.store.catalog import LabelFile, RowFile
from streamtrain.store.formats import from_json
from streamtrain.store.ingest_log import Ingested, IngestState
from streamtrain.store.log import Restated

OffsetSpans = dict[tuple[str, int], tuple[int, int]]
"""For each topic and partition, a first offset and the one after the last."""


@dataclass(frozen=True)
class Unlanded:
    """Offsets that were passed, and that no entry lists."""

    spans: OffsetSpans
    entry: int | None
    """The lost entry that had them, if there is one."""


@dataclass
class Origins:
    """Follows the ingest log from its first entry."""

    snapshot_entries: int
    commit_entries: int
    of_file: dict[str, OffsetSpans] = field(default_factory=dict)
    unlanded: list[Unlanded] = field(default_factory=list)
    dropped_early: list[RowFile] = field(default_factory=list)
    """Files that were dropped for steps that the commit log has lost."""
    holes: list[int] = field(default_factory=list)
    _rows: dict[str, RowFile] = field(default_factory=dict)
    _reached: dict[tuple[str, int], tuple[int, int]] = field(default_factory=dict)
    """For each partition, its next offset and the entry that said so."""
    _ids: dict[str, str | None] = field(default_factory=dict)

    def follow(self, number: int, entry: object) -> None:
        """`entry` is None for one that is missing or cannot be read."""
        if entry is None:
            self.holes.append(number)
        elif isinstance(entry, Restated):
            state = from_json(bytes(entry.state), IngestState, "a repair")
            self.unlanded, self.dropped_early, self.holes = [], [], []
            self._ids = {name: topic.id for name, topic in state.topics.items()}
            offsets = (
                (name, at, n) for name, t in state.topics.items() for at, n in t.offsets.items()
            )
            self._reached = {(name, at): (offset, number) for name, at, offset in offsets}
        elif isinstance(entry, Ingested):
            self._follow_batch(number, entry)

    def reach(self, place: tuple[str, int], offset: int) -> None:
        """Notes that a partition is known to have been read up to an offset."""
        reached, since = self._reached.get(place, (0, 0))
        holes = [hole for hole in self.holes if hole > since]
        lost = [hole for hole in holes if hole > self.snapshot_entries]
        # A snapshot has all that the entries before it had.
        if offset > reached and (lost or (since and not holes)):
            self.unlanded.append(Unlanded({place: (reached, offset)}, min(lost, default=None)))

    def _follow_batch(self, number: int, entry: Ingested) -> None:
        spans: OffsetSpans = {}
        for name, read in entry.reads.items():
            if self._ids.setdefault(name, read.id) not in (None, read.id):
                self._reached = {at: found for at, found in self._reached.items() if at[0] != name}
            self._ids[name] = read.id
            for partition, (start, end) in read.ranges.items():
                self.reach((name, partition), start)
                self._reached[name, partition], spans[name, partition] = (end, number), (start, end)
        for path in entry.removed:
            is_early = entry.commits_seen > self.commit_entries and path in self._rows
            self.dropped_early += [self._rows[path]] if is_early else []
            self._rows.pop(path, None)
            for place, (start, end) in (self.of_file.get if is_early else self.of_file.pop)(
                path, {}
            ).items():
                known = spans.get(place, (start, end))
                spans[place] = (min(known[0], start), max(known[1], end))
        self._rows |= {f.file.path: replace(f, entry=f.entry or number) for f in entry.row_files}
        files: list[RowFile | LabelFile] = [*entry.row_files, *entry.label_files]
        self.of_file |= {listed.file.path: spans for listed in files}
