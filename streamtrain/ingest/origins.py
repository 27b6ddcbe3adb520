"""Traces landed files, and offsets that no entry has, back to Kafka."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from streamtrain.store.catalog import DeadLetterFile, EventFile, LabelFile, Listed, RowFile
from streamtrain.store.formats import from_json
from streamtrain.store.ingest_log import Ingested, IngestState
from streamtrain.store.log import Lost, Restated

_Spanning = LabelFile | EventFile | DeadLetterFile
Place = tuple[str, int]
"""A topic and a partition."""


class Stretch(NamedTuple):
    place: Place
    start: int
    end: int
    """The offset after the last."""
    entry: int
    """The one that landed them, or 0 if none did."""


@dataclass
class Origins:
    """Follows the ingest log from its first entry, for what its holes have cost."""

    snapshot_entries: int
    commit_entries: int
    unlanded: list[Stretch] = field(default_factory=list)
    """Offsets that were passed, and whose records the state lacks."""
    unlogged: list[Stretch] = field(default_factory=list)
    """Offsets that no entry has, though a snapshot or a repair has their records."""
    dropped_early: list[RowFile] = field(default_factory=list)
    """Rows that were dropped for steps that the commit log has lost."""
    holes: list[int] = field(default_factory=list)
    _rows: dict[str, RowFile] = field(default_factory=dict)
    _reached: dict[Place, tuple[int, int]] = field(default_factory=dict)
    """For each partition, its next offset and the entry that said so."""
    _ids: dict[str, str | None] = field(default_factory=dict)

    def follow(self, number: int, entry: object) -> None:
        """`entry` is None for one that is missing or cannot be read."""
        if entry is None or isinstance(entry, Lost):
            self.holes.append(number)
        elif isinstance(entry, Restated):
            self._follow_repair(number, from_json(bytes(entry.state), IngestState, "a repair"))
        elif isinstance(entry, Ingested):
            self._follow_batch(number, entry)

    def reach(self, offsets: dict[str, dict[int, int]]) -> None:
        """Notes that partitions are known to have been read up to these offsets."""
        for name, own in offsets.items():
            for partition, offset in own.items():
                reached, since = self._reached.get((name, partition), (0, 0))
                holes = [hole for hole in self.holes if hole > since]
                # A snapshot has all that the entries before it had.
                lost = [hole for hole in holes if hole > self.snapshot_entries]
                if offset > reached and (since or holes):
                    gap = Stretch((name, partition), reached, offset, min(lost or holes, default=0))
                    (self.unlanded if lost or not holes else self.unlogged).append(gap)
                    self._reached[name, partition] = (offset, since)

    def _follow_repair(self, number: int, state: IngestState) -> None:
        self.reach(state.offsets)
        self.unlogged += (gap._replace(entry=gap.entry or number) for gap in self.unlanded)
        self.unlanded, self.dropped_early, self.holes = [], [], []
        self._ids = {name: topic.id for name, topic in state.topics.items()}
        self._rows = {listed.file.path: listed for listed in state.catalog.rows}
        self._reached = {
            (name, at): (offset, number)
            for name, own in state.offsets.items()
            for at, offset in own.items()
        }

    def _follow_batch(self, number: int, entry: Ingested) -> None:
        for name, read in entry.reads.items():
            if self._ids.setdefault(name, read.id) not in (None, read.id):
                self._reached = {at: found for at, found in self._reached.items() if at[0] != name}
                self.unlogged = [gap for gap in self.unlogged if gap.place[0] != name]
            self._ids[name] = read.id
            self.reach({name: {at: start for at, (start, _) in read.ranges.items()}})
            self._reached |= {(name, at): (end, number) for at, (_, end) in read.ranges.items()}
        removed = [self._rows.pop(path) for path in entry.removed if path in self._rows]
        if entry.commits_seen > self.commit_entries:
            kept = sum((Counter(listed.windows) for listed in entry.row_files), Counter[int]())
            for listed in removed:
                own = Counter(listed.windows)
                self.dropped_early += [replace(listed, windows=own - kept)] if own - kept else []
                kept -= own
        self._rows |= {f.file.path: replace(f, entry=f.entry or number) for f in entry.row_files}


def may_have_fed(entry: Ingested, number: int, lost: Listed | DeadLetterFile) -> bool:
    """Whether a batch may have had some of a file's records, however often it was rewritten."""
    if isinstance(lost, RowFile):
        windows = (listed.windows.keys() for listed in entry.row_files)
        return number <= lost.entry and not all(own.isdisjoint(lost.windows) for own in windows)
    if isinstance(lost, LabelFile):
        return number <= lost.entry and any(_overlap(lost, own) for own in entry.label_files)
    if isinstance(lost, EventFile):
        files = (own for own in entry.event_files if own.stream == lost.stream)
        return number <= lost.entry and any(_overlap(lost, own) for own in files)
    return isinstance(lost, DeadLetterFile) and any(
        _overlap(lost, own) for own in entry.dead_letter_files
    )


def _overlap(first: _Spanning, second: _Spanning) -> bool:
    return first.earliest <= second.latest and second.earliest <= first.latest
