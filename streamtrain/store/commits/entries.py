"""What the commit log holds. Times are microseconds since the Unix epoch."""

import os
from typing import Literal, Self

import msgspec

from streamtrain.config.settings import Config
from streamtrain.records.schema import Schema
from streamtrain.records.times import EARLIEST, micros
from streamtrain.store.commits.actions import AnyAction
from streamtrain.store.commits.measurements import (
    Comparison,
    Drift,
    LabelCheck,
    Quality,
    RowCounts,
    RuleCounts,
    Segments,
    Stakes,
)
from streamtrain.store.commits.surges import SurgesSeen
from streamtrain.store.cutoffs import Cutoff, RowRange
from streamtrain.store.formats import StoredFile
from streamtrain.store.memory import MemoryChange

Mode = Literal["warm", "cold"]
Cause = Literal[
    "first",
    "routine",
    "change",
    "exclusion",
    "rejections",
    "auc_fall",
    "growth",
    "registered",
    "damage",
    "imported",
]
RejectionReason = Literal["loss", "segment", "not_finite", "flag_rate", "incumbent"]


class Window(msgspec.Struct, frozen=True):
    start: int
    end: int
    matures: int
    """The end plus the label delay. The version trained on the window is live from then."""


class Fit(msgspec.Struct, frozen=True):
    mode: Mode
    cause: Cause
    engine: str
    rounds: int
    kept_rounds: int
    cold_rounds: int
    """The first rounds, which a cold fit made."""
    trees: int
    rows: int
    seconds: float
    parameters: dict[str, object]
    cold_examples: int | None = None
    """How many frauds, or other scarce examples, the reservoir had at that cold fit."""
    continues_import: bool = False

    @property
    def stands_on_import(self) -> bool:
        """Whether its `cold_rounds` are those of a model that was trained elsewhere."""
        return self.continues_import or self.cause == "imported"


class Samples(msgspec.Struct, frozen=True):
    reservoir: StoredFile
    holdout: StoredFile
    traffic: StoredFile
    state: StoredFile | None = None
    """A SampleState."""

    @property
    def tables(self) -> tuple[StoredFile, ...]:
        return (self.reservoir, self.holdout, self.traffic)

    @property
    def files(self) -> tuple[StoredFile, ...]:
        return (*self.tables, self.state) if self.state else self.tables


class ModelFiles(msgspec.Struct, frozen=True):
    booster: StoredFile
    manifest: StoredFile

    @property
    def files(self) -> tuple[StoredFile, ...]:
        return (self.booster, self.manifest)


class Version(msgspec.Struct, frozen=True):
    number: int
    parent: int | None
    promoted: bool
    fit: Fit
    model: ModelFiles
    samples: Samples | None
    """None once the version is kept only to score the windows that wait for their labels."""
    comparison: Comparison | None = None
    objection: RejectionReason | None = None
    """Why the gate rejected this version, if it did."""
    feature_set: int | None = None
    """A hash of the features, if known, by which versions with the same ones need no loading."""
    next_codes: dict[str, int] = {}
    """For each categorical field, the first code that had not been given out."""
    entities: tuple[str, ...] = ()
    """Those whose columns it takes."""
    trained_at: int | None = None
    """The stream time at which its window matured, if it has one."""
    families: dict[str, tuple[str, ...]] = {}
    """For each entity, the families of its activity that it takes."""

    @property
    def takes_frozen_memory(self) -> bool:
        return bool(self.entities and not self.families)


class HeldWindow(msgspec.Struct, frozen=True):
    start: int
    check: LabelCheck
    rows: StoredFile
    taken: RowRange
    """The rows that are held."""
    is_late: bool = False
    """The window has been learned, and what is held is the rows whose labels changed later."""
    has_old_labels: bool = False
    """Its rows lack the labels that have come since it was held, until an upgrade."""
    labels_after: tuple[int, int] = (EARLIEST, 0)
    """Labels that were timed and landed by this time and ingest entry are not among those held."""
    evidence: str = ""
    """Why its frauds were not taken for real. Empty until that has been weighed."""

    @property
    def key(self) -> tuple[int, bool]:
        return self.start, self.is_late


class TrainerStarted(msgspec.Struct, frozen=True, tag="trainer"):
    """Fences every earlier trainer. The entry's number identifies this one."""

    schema: Schema
    window_size: int
    secret: bytes = b""
    """The key of the store's keyed hashes, if it has none yet."""

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(Schema.of(config), micros(config.window.size), os.urandom(32))


class StepPlanned(msgspec.Struct, frozen=True, tag="plan"):
    """Fixes what a step reads, so that a retry reads the same."""

    window: Window
    ingest_entry: int = 0
    offsets: dict[str, dict[int, int]] = {}

    @property
    def cutoff(self) -> Cutoff:
        return Cutoff(self.window.start, self.ingest_entry)


class WindowClosed(msgspec.Struct, frozen=True, tag="closed"):
    window: Window
    version: int | None
    drift: Drift
    stakes: Stakes | None = None


class WindowCommitted(msgspec.Struct, frozen=True, tag="window"):
    plan: StepPlanned
    counts: RowCounts
    quality: Quality
    model_auc: float | None
    """The AUC of recomputed scores, whatever was served. The policy goes by it."""
    scored_by: tuple[int, ...]
    label_check: LabelCheck | None
    held: HeldWindow | None
    self_released: tuple[int, ...]
    """Held windows that this one showed to be a real attack."""
    samples: Samples
    version: Version | None
    reason: str
    fit_failed: bool = False
    also_held: tuple[HeldWindow, ...] = ()
    """Earlier windows whose late labels are now held, or whose held rows have new labels."""
    fraud_delays: dict[int, int] = {}
    """How many frauds became known, by the bin of their delay."""
    newly_held: tuple[int, ...] = ()
    """The starts of the windows whose late labels this step began to hold."""
    memory: MemoryChange | None = None
    segments: Segments = {}
    versions_kept_for: int = 0
    """How long before this window's maturity a version may have been live, and still be kept."""
    rules: dict[str, RuleCounts] = {}
    """Only of windows from before monitoring began to count rules' matches."""
    cleared: tuple[int, ...] = ()
    """Held windows whose missing labels have come, and that this step has learned."""

    @property
    def freed(self) -> tuple[int, ...]:
        return (*self.self_released, *self.cleared)


class FileEnd(msgspec.Struct, frozen=True):
    """Where a registered file ends, within its last window."""

    time: int
    """Just after its last row."""
    rows: int
    """How many it has in that window."""


class Registered(msgspec.Struct, frozen=True, tag="register"):
    """A batch fit, handed to the stream."""

    version: Version
    settings: TrainerStarted
    window: Window
    """The last window of the fit's file. The stream takes no row from before `end`."""
    at: int
    """The stream time from which the version is live, if it is promoted."""
    reason: str
    first: int
    """The start of the file's first window."""
    memory: MemoryChange | None = None
    stakes: Stakes | None = None
    end: FileEnd | None = None
    """None if the file stands for the whole of its last window."""
    by: str = ""

    @property
    def brings_rows(self) -> bool:
        """The file of a model that the gate rejected is not trusted, and changes nothing."""
        return self.version.objection is None

    @property
    def until(self) -> int:
        return self.end.time if self.end else self.window.end


class Imported(msgspec.Struct, frozen=True, tag="import"):
    """A model that was trained elsewhere. It brings no rows, and the stream skips none for it."""

    version: Version
    settings: TrainerStarted
    at: int
    """The stream time from which the version is live, if it is promoted."""
    reason: str
    by: str = ""


class Traced(msgspec.Struct, frozen=True, tag="traced"):
    """The keyed hashes of the ids of records that an erased key was found on."""

    ids: tuple[int, ...]
    were_stored: bool = False
    """If not, the records were turned away as they landed."""


Entry = (
    TrainerStarted
    | StepPlanned
    | WindowClosed
    | WindowCommitted
    | Registered
    | Imported
    | Traced
    | SurgesSeen
    | AnyAction
)
