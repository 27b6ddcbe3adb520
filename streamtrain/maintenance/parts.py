"""The one list of the stored state's parts. store/parts.py has their contract."""

from streamtrain.features.aggregates.parts import StoredCheckpoint, StoredEventLog
from streamtrain.features.stored_memory import StoredMemory
from streamtrain.ingest.landed_dead_letters import LandedDeadLetters
from streamtrain.ingest.landed_events import LandedEvents
from streamtrain.ingest.landed_labels import LandedLabels
from streamtrain.ingest.landed_rows import LandedRows
from streamtrain.learning.held_windows import HeldWindows
from streamtrain.learning.monitoring.part import StoredMonitoring
from streamtrain.learning.sampling.stored_samples import StoredSamples
from streamtrain.registry.stored_versions import StoredVersions
from streamtrain.store.commits.log import CommitState
from streamtrain.store.formats import StoredFile
from streamtrain.store.indexing import Index
from streamtrain.store.ingest_log import IngestState
from streamtrain.store.logs import StoreLogs
from streamtrain.store.parts import Part
from streamtrain.store.retired_ids import RetiredIds

PARTS: tuple[type[Part], ...] = (
    StoredSamples,
    HeldWindows,
    LandedRows,
    LandedLabels,
    LandedEvents,
    LandedDeadLetters,
    RetiredIds,
    Index,
    StoredEventLog,
    StoredCheckpoint,
    StoredMemory,
    StoredVersions,
    StoredMonitoring,
)
"""Each comes after those that it is derived from."""

FOLDERS = tuple(dict.fromkeys(part.folder for part in PARTS))


def parts_of(log: str | None = None) -> list[Part]:
    """All of them, or those that one log lists."""
    return [part() for part in PARTS if log in (None, part.log)]


def listed_files(
    commits: CommitState, ingest: IngestState, log: str | None = None
) -> set[StoredFile]:
    return {file for part in parts_of(log) for file in part.files(commits, ingest)}


def listed_paths(logs: StoreLogs, log: str | None = None) -> set[str]:
    return {file.path for file in listed_files(logs.commits.state, logs.ingest.state, log)}
