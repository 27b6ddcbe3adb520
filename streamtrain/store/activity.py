"""What the ingest log lists of activity: its event log, and what is derived from that."""

from collections.abc import Iterator
from typing import Self

import msgspec
from msgspec.structs import replace

from streamtrain.config.presets import WITH_THE_LABEL_DELAY
from streamtrain.records.aggregates import (
    LABELS,
    PAYMENTS,
    Aggregate,
    Figure,
    KeyFields,
    Measure,
    Timing,
)
from streamtrain.records.entities import Definitions
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.streams import SharedKey
from streamtrain.records.times import EARLIEST, MINUTE, NEVER
from streamtrain.store.commits.held import Withheld
from streamtrain.store.formats import StoredFile
from streamtrain.store.runs import Run
from streamtrain.store.sorted_files import SortedFile

COLUMNS = "columns"
"""The kind of the files that have rows' columns. Those of any other kind have a source's events."""
_WAITING = "waiting "
MARGIN = 10 * MINUTE
"""A checkpoint stops this far short, so that a row that is a little late gets exact columns."""
RETRIED_WITHIN = MARGIN
"""A request that comes again within this is a retry. Whoever asks later is only looking."""


class Source(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the event log keeps of one kind of event."""

    name: str
    keys: tuple[KeyFields, ...]
    measures: tuple[str, ...] = ()
    follows: bool = False
    """Whether its events are about a payment, and have that payment's id and keys."""
    shared: tuple[SharedKey, ...] = ()
    """For a stream with keys of its own, the entity of each."""

    @property
    def waiting(self) -> "Source":
        """Its events whose payments have yet to land."""
        return Source(_WAITING + self.name, (), self.measures, follows=True)

    @property
    def origin(self) -> str:
        """Its own name, or for events that wait, that of their stream."""
        return self.name.removeprefix(_WAITING)

    @property
    def plain_count(self) -> str:
        """The measure that is 1 for every event. It reads no field, so no event lacks it."""
        return Measure(self.origin, None, None).name


class LogLayout(msgspec.Struct, frozen=True):
    secret: bytes
    placeholders: tuple[str, ...] | None
    """The config's words for "none". None where keys are hashed as they were written."""
    feeds: tuple[int, ...]
    window_size: int
    sources: tuple[Source, ...]
    """The payments, and then each stream."""

    @property
    def hasher(self) -> KeyHasher:
        return KeyHasher(self.secret, self.placeholders)

    @property
    def payments(self) -> Source:
        return self.sources[0]

    @property
    def labels(self) -> Source:
        return Source(LABELS, self.payments.keys, follows=True)

    @property
    def streams(self) -> tuple[Source, ...]:
        return self.sources[1:]

    @property
    def every_source(self) -> dict[str, Source]:
        """By name, with the labels and the events that wait."""
        waiting = (stream.waiting for stream in self.streams if stream.follows)
        return {source.name: source for source in (*self.sources, self.labels, *waiting)}


class Table(msgspec.Struct, frozen=True):
    """Aggregates of the same events by the same key. A stored state has their values in order."""

    name: str
    aggregates: tuple[Aggregate, ...]

    @property
    def source(self) -> str:
        return self.aggregates[0].source

    @property
    def delay(self) -> int:
        return self.aggregates[0].delay

    @property
    def keys(self) -> tuple[KeyFields, ...]:
        """One, or a pair."""
        first = self.aggregates[0]
        return (first.key, first.partner) if first.is_of_a_pair else (first.key,)


class ActivityLayout(msgspec.Struct, frozen=True):
    """All that defines the columns, so that a server needs no config to agree with the trainer."""

    log: LogLayout
    """How events are written now."""
    filled: LogLayout
    """What the older events have too. The rest of this layout was built from that."""
    definitions: Definitions
    """Those of the trainer's config, by which rules read their columns."""
    figures: tuple[Figure, ...]
    tables: tuple[Table, ...]
    indexed: tuple[tuple[str, KeyFields], ...]
    """Each source and key by which the checkpoint's events are also stored."""
    column_sets: tuple[tuple[str, ...], ...]
    """The names of the values in files of columns. The later overrules."""
    unstated_timing: Timing
    """That of a figure which states none."""
    is_stale: bool = False
    """The log has gained events from before the checkpoint, so all must be built again."""
    refills_samples_through: int = -1
    """Steps up to this count of windows give sampled rows the columns that are stored for them."""

    def timing_of(self, figure: Figure) -> Timing:
        return figure.timing or self.unstated_timing

    @property
    def lag(self) -> int:
        return (self.definitions.timing or self.unstated_timing).lag

    @property
    def label_delays(self) -> set[int]:
        timings = (self.timing_of(f) for f in self.figures if f.name in WITH_THE_LABEL_DELAY)
        return {timing.label_delay for timing in timings}

    @property
    def longest_lag(self) -> int:
        return max((self.timing_of(figure).lag for figure in self.figures), default=self.lag)


class ActivityFile(SortedFile, frozen=True, omit_defaults=True):
    kind: str
    """A source's name, or `COLUMNS`."""
    keys: tuple[KeyFields, ...]
    """With `measures`, those that its records have."""
    earliest: int
    latest: int
    batch: int
    """The last that its records came in."""
    measures: tuple[str, ...] = ()
    entry: int = 0
    """Of labels, the last ingest entry that any of them landed in."""
    last_paid: int = EARLIEST
    """Of labels, the time of the latest of their payments."""
    column_set: int = 0
    by: KeyFields = ()
    """The key that it is sorted by, if it is of the key index. Other files are sorted by id."""
    run: int = 0
    """The key index's files of one run share out the range of the keys."""

    @property
    def is_in_the_log(self) -> bool:
        """Whether it is of the event log. The key index and rows' columns are derived from that."""
        return self.kind != COLUMNS and not self.by


class SummedReports(msgspec.Struct, frozen=True):
    """Which labels a checkpoint's sums of fraud reports have, and how they were counted."""

    until: int
    """Neither a label nor its payment is later than this."""
    batch: int
    entry: int
    keys: tuple[KeyFields, ...]
    delays: tuple[int, ...]
    feeds: tuple[int, ...]
    window_size: int
    exclusions: tuple[tuple[int, int], ...]
    withheld: tuple[Withheld, ...]


class Checkpoint(msgspec.Struct, frozen=True):
    """Each key's state in each table, which spares a reader all but the end of the event log."""

    through: int = EARLIEST
    batch: int = 0
    """Events before `through`, in batches up to this one, are indexed and have their columns."""
    cut: int = -NEVER
    """The states have those events up to this time, less each table's delay."""
    exclusions: tuple[tuple[int, int], ...] = ()
    runs: dict[str, tuple[Run, ...]] = {}
    evicted: dict[str, int] = {}
    reports: SummedReports | None = None
    revision: int = 0

    def files(self) -> Iterator[StoredFile]:
        return (f.file for runs in self.runs.values() for run in runs for f in run.files)


class History(msgspec.Struct, frozen=True, omit_defaults=True):
    """How far back the event log has what declared aggregates need."""

    first_events: dict[str, int] = {}
    """By source."""
    lacking_until: dict[str, int] = {}
    """By measure, the time of the last event that was landed without one of its fields."""
    errors: dict[str, int] = {}
    """By measure, the events for which its `where` or `of` has failed."""

    def __add__(self, other: "History") -> "History":
        first, lacking, errors = (
            dict(self.first_events),
            dict(self.lacking_until),
            dict(self.errors),
        )
        for source, time in other.first_events.items():
            first[source] = min(time, first.get(source, time))
        for measure, time in other.lacking_until.items():
            lacking[measure] = max(time, lacking.get(measure, time))
        for measure, count in other.errors.items():
            errors[measure] = errors.get(measure, 0) + count
        return History(first, lacking, errors)

    def beginnings(self, log: LogLayout) -> dict[str, int]:
        """By measure, the time of the first row that has a value for its aggregates.

        A stream that starts in the payments' first window has been there all along.
        """
        first_payment = self.first_events.get(PAYMENTS, NEVER)
        start = first_payment - first_payment % max(log.window_size, 1)
        beginnings = {}
        for source in log.sources:
            first = self.first_events.get(source.name, NEVER)
            first = min(first, start) if first < min(start + log.window_size, NEVER) else first
            for measure in source.measures:
                beginnings[measure] = max(first, self.lacking_until.get(measure, EARLIEST - 1) + 1)
        return beginnings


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


class TopicOffsets(msgspec.Struct, frozen=True):
    topic: str
    id: str | None
    offsets: dict[int, int]
    """For each partition, the first that the event log lacks."""


class ActivityState(msgspec.Struct, frozen=True):
    layout: ActivityLayout | None = None
    files: tuple[ActivityFile, ...] = ()
    checkpoint: Checkpoint = Checkpoint()
    published: int = 0
    """The event log has what landed in every ingest entry up to this one."""
    batch: int = 0
    generation: int = 0
    """It grows when the layout or published events change, and a server must load them afresh."""
    progress: ReadProgress | None = None
    history: History = History()
    offsets: dict[str, TopicOffsets] = {}
    """By source, where servers go on in Kafka. Empty while a backlog is published in parts."""

    @property
    def newest(self) -> int | None:
        """The time of the latest payment in the last batch that had any."""
        payments = (f for f in self.files if f.kind == PAYMENTS and not f.by)
        return max(((f.batch, f.latest) for f in payments), default=(0, None))[1]

    @property
    def beginnings(self) -> dict[str, int]:
        return self.history.beginnings(self.layout.filled) if self.layout else {}

    def stored_files(self) -> set[StoredFile]:
        return {*(listed.file for listed in self.files), *self.checkpoint.files()}

    def accepts(self, change: "ActivityChange") -> bool:
        return (
            change.generations[0] == self.generation
            and (change.published is None or change.published[0] == self.published)
            and (
                not change.checkpoint or change.checkpoint.revision == self.checkpoint.revision + 1
            )
            and (not change.removed or {f.file.path for f in self.files} >= set(change.removed))
        )

    def after(self, change: "ActivityChange") -> "ActivityState":
        gone = set(change.removed)
        kept = tuple(f for f in self.files if f.file.path not in gone) if gone else self.files
        is_new = change.generations[1] != change.generations[0]
        return replace(
            self,
            layout=change.layout if is_new else self.layout,
            files=kept + change.added,
            checkpoint=change.checkpoint or self.checkpoint,
            published=change.published[1] if change.published else self.published,
            batch=max(self.batch, change.batch),
            generation=change.generations[1],
            progress=change.progress or self.progress,
            history=change.history or self.history,
            offsets=self.offsets if change.offsets is None else change.offsets,
        )


class ActivityChange(msgspec.Struct, frozen=True, omit_defaults=True):
    """Only what differs, so that publishing and maintenance can go on side by side."""

    generations: tuple[int, int]
    batch: int
    layout: ActivityLayout | None = None
    """Of a new generation."""
    added: tuple[ActivityFile, ...] = ()
    removed: tuple[str, ...] = ()
    checkpoint: Checkpoint | None = None
    published: tuple[int, int] | None = None
    progress: ReadProgress | None = None
    history: History | None = None
    offsets: dict[str, TopicOffsets] | None = None

    @classmethod
    def between(cls, old: ActivityState, new: ActivityState) -> Self:
        before, after = ({f.file.path for f in state.files} for state in (old, new))
        is_new = new.generation != old.generation or new.layout != old.layout
        checkpoint = replace(new.checkpoint, revision=old.checkpoint.revision + 1)
        return cls(
            generations=(old.generation, old.generation + is_new),
            batch=new.batch,
            layout=new.layout if is_new else None,
            added=tuple(listed for listed in new.files if listed.file.path not in before),
            removed=tuple(sorted(before - after)),
            checkpoint=None if new.checkpoint == old.checkpoint else checkpoint,
            published=None if new.published == old.published else (old.published, new.published),
            progress=None if new.progress == old.progress else new.progress,
            history=None if new.history == old.history else new.history,
            offsets=None if new.offsets == old.offsets else new.offsets,
        )
