"""What the commit log holds. Times are microseconds since the Unix epoch."""

from typing import Literal

import msgspec

from streamtrain.records.schema import Schema
from streamtrain.registry.formats import StoredFile

Mode = Literal["warm", "cold"]


class Window(msgspec.Struct, frozen=True):
    start: int
    end: int
    matures: int
    """Its end plus the label delay. The version trained on it is live from then."""


class Fit(msgspec.Struct, frozen=True):
    mode: Mode
    engine: str
    rounds: int
    kept_rounds: int
    trees: int
    rows: int
    seconds: float
    parameters: dict[str, float | int | str]


class Version(msgspec.Struct, frozen=True):
    number: int
    parent: int | None
    live_from: int
    promoted: bool
    fit: Fit
    booster: StoredFile
    manifest: StoredFile


class RowCounts(msgspec.Struct, frozen=True):
    """Landed rows that a step took. The last three are parts of the first."""

    rows: int = 0
    duplicate: int = 0
    late: int = 0
    unlabelled: int = 0

    def __add__(self, other: "RowCounts") -> "RowCounts":
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return RowCounts(*(ours + theirs for ours, theirs in pairs))


class Quality(msgspec.Struct, frozen=True):
    """How the versions that were live during a window did on it. None where undefined."""

    auc: float | None = None
    auc_drift: float | None = None
    rmse: float | None = None


class TrainerStarted(msgspec.Struct, frozen=True, tag="trainer"):
    """Fences every earlier trainer. The entry's number identifies this one."""

    schema: Schema
    window_size: int


class StepPlanned(msgspec.Struct, frozen=True, tag="plan"):
    """Fixes what a step reads, so that a retry reads the same."""

    window: Window
    ingest_entry: int
    offsets: dict[int, int]


class WindowCommitted(msgspec.Struct, frozen=True, tag="window"):
    plan: StepPlanned
    counts: RowCounts
    quality: Quality
    scored_by: tuple[int, ...]
    reservoir: StoredFile
    version: Version | None
    reason: str


Entry = TrainerStarted | StepPlanned | WindowCommitted
