"""The contract that every part of the stored state meets. maintenance/parts.py lists them.

A part never writes to a log and never deletes. It writes new files, and says in a draft what they
replace. So a kill at any point leaves only files that no entry lists.
"""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import ClassVar, TypeVar

import pyarrow as pa
import structlog

from streamtrain.config.settings import Config
from streamtrain.errors import DamageError
from streamtrain.records.keys import Keys, id_keys
from streamtrain.records.tables import feature_columns
from streamtrain.store.activity import ActivityChange
from streamtrain.store.backends import Store
from streamtrain.store.catalog import (
    DeadLetterFile,
    EventFile,
    IdFile,
    IndexFile,
    LabelFile,
    Listed,
    RowFile,
)
from streamtrain.store.commits.log import CommitState
from streamtrain.store.door import Door, Match
from streamtrain.store.formats import StoredFile
from streamtrain.store.ingest_log import Ingested, IngestState
from streamtrain.store.monitoring import MonitoringChange
from streamtrain.store.retention import CompactionPlan, F, Retention
from streamtrain.store.sorted_files import Records
from streamtrain.store.workers import Workers

# Bounds how long a window that matures meanwhile has to wait.
_REWRITES_AT_A_TIME = 8

T = TypeVar("T")

log = structlog.get_logger()


@dataclass
class Draft:
    """A change to the state. It counts once maintenance has logged it."""

    config: Config
    workers: Workers
    commits: CommitState
    """A part that the commit log lists puts its changed state here."""
    ingest: IngestState
    damaged: set[str] = field(default_factory=set)
    """The paths of listed files that cannot be read."""
    added: list[Listed | DeadLetterFile] = field(default_factory=list)
    """With `removed` and `counts`, the change to a part that the ingest log lists."""
    removed: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    is_index_dropped: bool = False
    monitoring: MonitoringChange | None = None
    notes: list[str] = field(default_factory=list)
    """What was done and what is lost, for the operator."""

    def __post_init__(self) -> None:
        self.activity_before = self.activity = self.ingest.catalog.activity

    @property
    def replaced(self) -> list[str]:
        """The files that the ingest log no longer lists once it has the draft."""
        before, after = self.activity_before, self.activity
        gone = set() if after is before else before.stored_files() - after.stored_files()
        of_monitoring = (
            self.ingest.monitoring.replaced_by(self.monitoring) if self.monitoring else []
        )
        return [*self.removed, *(file.path for file in gone), *of_monitoring]

    @property
    def changes_ingest(self) -> bool:
        return bool(self.removed or self.monitoring) or self.activity != self.activity_before

    @property
    def store(self) -> Store:
        return self.workers.store

    @property
    def door(self) -> Door:
        return Door.of(self.commits)

    @property
    def retention(self) -> Retention:
        return Retention(self.commits, self.config)

    def is_whole(self, *files: StoredFile) -> bool:
        return not any(file.path in self.damaged for file in files)

    def read(self, file: StoredFile, read: Callable[[], T]) -> T | None:
        """None for a damaged file, which is noted and stops nothing."""
        self.workers.on_progress()
        try:
            return read() if self.is_whole(file) else None
        except DamageError:
            self.damaged.add(file.path)
            return None

    def table(self, file: StoredFile) -> pa.Table | None:
        return self.read(file, lambda: self.store.read_table(file))

    def replace(self, old: Iterable[F], new: Iterable[Listed | DeadLetterFile] = ()) -> None:
        self.added += new
        self.removed += (listed.file.path for listed in old)

    def compact(self, plan: CompactionPlan[F], merge: Callable[[list[F]], list[F]]) -> None:
        self.replace(plan.dropped)
        groups = (group for group in plan.rewritten if self.is_whole(group[0].file))
        for group in islice(groups, _REWRITES_AT_A_TIME):
            try:
                self.replace(group, merge(group))
            except DamageError as error:
                self.damaged.add(group[0].file.path)
                log.warning("some files cannot be merged, since one is damaged", reason=str(error))

    def ingest_entry(self) -> Ingested:
        before, after = self.activity_before, self.activity
        return Ingested(
            row_files=[new for new in self.added if isinstance(new, RowFile)],
            label_files=[new for new in self.added if isinstance(new, LabelFile)],
            dead_letter_files=[new for new in self.added if isinstance(new, DeadLetterFile)],
            id_files=[new for new in self.added if isinstance(new, IdFile)],
            index_files=[new for new in self.added if isinstance(new, IndexFile)],
            event_files=[new for new in self.added if isinstance(new, EventFile)],
            removed=self.removed,
            counts=dict(self.counts),
            commits_seen=self.commits.entries,
            activity=None if after == before else ActivityChange.between(before, after),
            monitoring=self.monitoring,
        )


@dataclass(frozen=True)
class Found:
    """What one file has of that which is erased."""

    file: StoredFile
    match: Match
    is_learned: bool = False
    """Whether a version may have been trained on it."""
    rows: pa.Table | None = None
    """The file's rows, if they have features."""


@dataclass
class Erasure:
    """What all the parts have found, for each to erase."""

    hit: set[str] = field(default_factory=set)
    traced: set[int] = field(default_factory=set)
    is_learned: bool = False
    categories: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By feature, the values that erased rows have and no kept row has been seen to have."""
    ids: list[Keys] = field(default_factory=list)
    """The `id_keys` of the erased rows that have been found."""
    events: dict[str, list[Records]] = field(default_factory=dict)
    """By source, those that have been taken out of activity's event log."""

    def add(self, found: Found) -> None:
        if found.match.is_erased.any():
            self.hit.add(found.file.path)
            self.traced |= found.match.traced
            self.is_learned |= found.is_learned
            rows = found.rows and found.rows.filter(found.match.is_erased)
            if rows:
                self.ids.append(id_keys(rows.filter(rows["id"].is_valid())))
            for name, values in _categories(rows):
                self.categories[name] |= values

    def concerns(self, file: StoredFile) -> bool:
        return bool(file.path in self.hit or self.traced or any(self.categories.values()))

    def cleared(self, draft: Draft, file: StoredFile) -> pa.Table | None:
        """The file's rows that stay, or None if it needs no change."""
        if not self.concerns(file) or (rows := draft.table(file)) is None:
            return None
        kept = draft.door.admit(rows)
        for name, values in _categories(kept if any(self.categories.values()) else None):
            self.categories[name] -= values
        return kept if len(kept) < len(rows) else None


@dataclass(frozen=True)
class ReadAgain:
    """Records of one ingest entry that a repair has read from Kafka, and taken through the door."""

    entry: int
    """0 for offsets that no entry ever had."""
    is_counted: bool
    """False if the entry is lost, and all its files with it."""
    topic: str
    rows: pa.Table | None
    labels: pa.Table | None
    dead_letters: pa.Table | None
    events: dict[str, pa.Table]
    """By stream."""


@dataclass
class Losses:
    """What a repair seeks in Kafka."""

    files: list[Listed | DeadLetterFile] = field(default_factory=list)
    not_in_kafka: int = 0
    """Of the records that were sought, once all have been read."""
    has_holes: bool = False
    """Whether the log has lost entries."""

    def of(self, kind: type[F]) -> list[F]:
        return [listed for listed in self.files if isinstance(listed, kind)]


class Part(ABC):
    """One serves one erasure or repair, or a trainer's retention, and may remember what it saw."""

    log: ClassVar[str]
    """The log that lists its files."""
    folder: ClassVar[str]

    @abstractmethod
    def files(self, commits: CommitState, ingest: IngestState) -> Iterable[StoredFile]:
        """Those that are still needed. `verify` checks them, and retention deletes all others."""

    @abstractmethod
    def find(self, draft: Draft) -> Iterator[Found]:
        """Reads its files for what the draft's door turns away."""

    @abstractmethod
    def erase(self, draft: Draft, erasure: Erasure) -> None:
        """Writes again each file that has any of that."""

    def land_again(self, draft: Draft, losses: Losses, records: ReadAgain) -> None:  # noqa: B027
        """Takes what it lacks of these, if it is a part that Kafka feeds."""

    @abstractmethod
    def repair(self, draft: Draft, losses: Losses) -> None:
        """Leaves no damaged file listed, and notes what is lost."""

    def retain(self, draft: Draft) -> None:  # noqa: B027
        """Drops and merges files, unless the commit log's entries release them."""

    def upgrade(self, draft: Draft) -> None:  # noqa: B027
        """Does what an earlier release left undone, if a change of format is not enough."""


def _categories(rows: pa.Table | None) -> Iterator[tuple[str, set[str]]]:
    has_features = rows is not None and "features" in rows.column_names
    for name, column in feature_columns(rows).items() if has_features else ():
        if pa.types.is_string(column.type):
            yield name, set(column.unique().drop_null().to_pylist())
