"""What the ingest log lists of activity: its trail of facts, and what is derived from them."""

from collections.abc import Iterator
from typing import Literal, Self

import msgspec
from msgspec.structs import replace

from streamtrain.records.entities import KeyFields
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.times import EARLIEST
from streamtrain.store.formats import StoredFile
from streamtrain.store.runs import Run
from streamtrain.store.sorted_files import SortedFile

FileKind = Literal["payments", "labels", "columns"]


class ActivityLayout(msgspec.Struct, frozen=True):
    """All that defines the columns, so that a server needs no config to agree with the trainer."""

    secret: bytes
    keys: tuple[KeyFields, ...]
    lag: int
    label_delay: int
    feeds: tuple[int, ...] = ()
    placeholders: tuple[str, ...] | None = None
    """The config's words for "none". None where keys are hashed as they were written."""

    @property
    def hasher(self) -> KeyHasher:
        return KeyHasher(self.secret, self.placeholders)


class ActivityFile(SortedFile, frozen=True):
    kind: FileKind
    keys: tuple[KeyFields, ...]
    """Those of the layout that it was written under."""
    earliest: int
    latest: int
    batch: int
    """The last that its records came in."""


class Sums(msgspec.Struct, frozen=True):
    """Each key's decayed sums, which spare a reader all but the end of the trail."""

    through: int = EARLIEST
    batch: int = 0
    """Payments before `through`, in batches up to this one, have had their columns worked out."""
    exclusions: tuple[tuple[int, int], ...] = ()
    runs: dict[str, tuple[Run, ...]] = {}
    evicted: dict[str, int] = {}

    def files(self) -> Iterator[StoredFile]:
        return (f.file for runs in self.runs.values() for run in runs for f in run.files)


class Watermark(msgspec.Struct, frozen=True, array_like=True):
    """How far one partition, or all of them together, has been read in event time."""

    times: tuple[int, ...]
    """Those of its last few payments, in order. Any one of them may be wrong."""
    landed_at: int
    """The wall time at which the last of them landed."""
    silence: int = 0
    """For how long after that it is known to have had no payment."""

    @property
    def median(self) -> int:
        return self.times[(len(self.times) - 1) // 2]


class ReadProgress(msgspec.Struct, frozen=True, omit_defaults=True):
    """How much of the records' topic has been published."""

    newest: Watermark
    slowest: Watermark | None = None
    """Of the partitions that have a backlog, if any has."""
    quiet_until: int = 0
    """Until this wall time, no news means no payment: Kafka had none, and the trainer would say."""


class ActivityState(msgspec.Struct, frozen=True):
    layout: ActivityLayout | None = None
    files: tuple[ActivityFile, ...] = ()
    sums: Sums = Sums()
    published: int = 0
    """The trail has the records and labels of every ingest entry up to this one."""
    batch: int = 0
    edition: int = 0
    """It grows when facts that were published change, and a server must load them afresh."""
    progress: ReadProgress | None = None

    @property
    def newest(self) -> int | None:
        """The time of the latest payment in the last batch that had any."""
        return max(
            ((f.batch, f.latest) for f in self.files if f.kind == "payments"), default=(0, None)
        )[1]

    def stored_files(self) -> set[StoredFile]:
        return {*(listed.file for listed in self.files), *self.sums.files()}

    def accepts(self, change: "ActivityChange") -> bool:
        return (
            change.editions[0] == self.edition
            and (change.published is None or change.published[0] == self.published)
            and (not change.removed or {f.file.path for f in self.files} >= set(change.removed))
        )

    def after(self, change: "ActivityChange") -> "ActivityState":
        gone = set(change.removed)
        kept = tuple(f for f in self.files if f.file.path not in gone) if gone else self.files
        return replace(
            self,
            layout=change.layout,
            files=kept + change.added,
            sums=self.sums if change.sums is None else change.sums,
            published=change.published[1] if change.published else self.published,
            batch=max(self.batch, change.batch),
            edition=change.editions[1],
            progress=change.progress or self.progress,
        )


class ActivityChange(msgspec.Struct, frozen=True, omit_defaults=True):
    """Only what differs, so that publishing and maintenance can go on side by side."""

    layout: ActivityLayout | None
    editions: tuple[int, int]
    batch: int
    added: tuple[ActivityFile, ...] = ()
    removed: tuple[str, ...] = ()
    sums: Sums | None = None
    published: tuple[int, int] | None = None
    progress: ReadProgress | None = None

    @classmethod
    def between(cls, old: ActivityState, new: ActivityState) -> Self:
        before, after = ({f.file.path for f in state.files} for state in (old, new))
        return cls(
            new.layout,
            (old.edition, new.edition),
            new.batch,
            tuple(listed for listed in new.files if listed.file.path not in before),
            tuple(sorted(before - after)),
            None if new.sums == old.sums else new.sums,
            None if new.published == old.published else (old.published, new.published),
            None if new.progress == old.progress else new.progress,
        )
