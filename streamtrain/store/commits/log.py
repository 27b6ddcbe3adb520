"""The commit log, and the state that it adds up to. A trainer has no other memory."""

from msgspec.structs import replace

from streamtrain.errors import Fenced
from streamtrain.store import paths
from streamtrain.store.backends import Store
from streamtrain.store.commits import actions
from streamtrain.store.commits.controls import Controls
from streamtrain.store.commits.entries import (
    Entry,
    Imported,
    Registered,
    Samples,
    TrainerStarted,
    Version,
    WindowCommitted,
)
from streamtrain.store.commits.erasures import Erasures
from streamtrain.store.commits.held import Held
from streamtrain.store.commits.progress import Progress
from streamtrain.store.commits.surges import Surge, SurgesSeen, with_surges
from streamtrain.store.commits.tally import Tally
from streamtrain.store.commits.trend import Trend
from streamtrain.store.commits.versions import VersionSet
from streamtrain.store.log import Log, Logged, LogState, Repair
from streamtrain.store.memory import Memory


class CommitState(LogState, frozen=True):
    """A field for each owner, which folds the entries that concern it."""

    trainer: int = 0
    started: TrainerStarted | None = None
    progress: Progress = Progress()
    versions: VersionSet = VersionSet()
    trend: Trend = Trend()
    samples: Samples | None = None
    held: Held = Held()
    exclusions: tuple[tuple[int, int], ...] = ()
    erasures: Erasures = Erasures()
    secret: bytes = b""
    """The key of every keyed hash. It is made once."""
    memory: Memory = Memory()
    tally: Tally = Tally()
    controls: Controls = Controls()
    surges: tuple[Surge, ...] = ()

    @property
    def live(self) -> Version | None:
        return self.versions.live

    def after(self, logged: Logged[Entry]) -> "CommitState":
        entry = logged.entry
        versions = self.versions.after(entry, logged.wall_time, self.progress.last_plan)
        own = self._own_fields_after(entry, logged.number)
        return replace(
            own,
            progress=self.progress.after(entry),
            versions=versions.tainted() if self._excludes_learned_rows(entry) else versions,
            trend=self.trend.after(entry, self.held),
            held=self.held.after(entry, self.progress.moment),
            erasures=self.erasures.after(entry),
            secret=self._secret_after(entry),
            memory=self._memory_after(entry, versions),
            tally=self.tally.after(entry),
            controls=self._controls_under(own.started).after(entry, logged.wall_time),
        )

    def _controls_under(self, started: TrainerStarted | None) -> Controls:
        """Rules and lists follow a trainer's new names for entities and their fields."""
        if started is None or self.started is None or started is self.started:
            return self.controls
        before, after = self.started.schema.entities, started.schema.entities
        return self.controls.following(before, after)

    def _own_fields_after(self, entry: Entry, number: int) -> "CommitState":
        """Those that only hold what the latest entry of some kind said."""
        match entry:
            case TrainerStarted():
                return replace(self, trainer=number, started=entry)
            case WindowCommitted():
                return replace(self, samples=entry.samples)
            case Registered() if entry.brings_rows:
                return replace(self, started=entry.settings, samples=entry.version.samples)
            case Imported():
                return replace(self, started=self.started or entry.settings)
            case actions.RolledBack(discard_since=True) if target := self.versions.target_of(entry):
                return replace(self, samples=target.samples or self.samples)
            case SurgesSeen():
                return replace(self, surges=with_surges(self.surges, entry))
            case actions.Excluded(start=start, end=end):
                return replace(self, exclusions=(*self.exclusions, (start, end)))
        return self

    def _secret_after(self, entry: Entry) -> bytes:
        if isinstance(entry, WindowCommitted | Registered) and entry.memory:
            return entry.memory.secret
        settings = entry.settings if isinstance(entry, Registered | Imported) else entry
        return self.secret or (settings.secret if isinstance(settings, TrainerStarted) else b"")

    def _memory_after(self, entry: Entry, versions: VersionSet) -> Memory:
        if isinstance(entry, WindowCommitted | Registered) and entry.memory:
            return self.memory.after(entry.memory)
        is_needed = any(version.takes_frozen_memory for version in versions.kept.values())
        return self.memory if is_needed or not isinstance(entry, WindowCommitted) else Memory()

    def _excludes_learned_rows(self, entry: Entry) -> bool:
        if isinstance(entry, Registered):
            return any(max(entry.first, a) < min(entry.until, b) for a, b in self.exclusions)
        size = self.started.window_size if self.started else 1
        return isinstance(entry, actions.Excluded) and any(
            entry.start < cutoff.window + size for cutoff in self.progress.taken
        )


class CommitLog(Log[Entry, CommitState]):
    def __init__(self, store: Store) -> None:
        super().__init__(store, paths.COMMIT_LOG, Logged[Entry | Repair], CommitState())

    def append_as(self, trainer: int, entry: Entry) -> bool:
        """False if an operator has acted since the state was read: the entry may be stale."""
        if self.state.trainer == trainer and self.try_append(entry):
            return True
        if self.refresh().trainer != trainer:
            raise Fenced
        return False
