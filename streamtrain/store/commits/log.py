"""The commit log, and the state that it adds up to. A trainer has no other memory."""

from collections import Counter
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from streamtrain.errors import Fenced
from streamtrain.store import paths
from streamtrain.store.backends import Store
from streamtrain.store.commits import actions
from streamtrain.store.commits.entries import (
    Entry,
    HeldWindow,
    Registered,
    Samples,
    StepPlanned,
    TrainerStarted,
    Version,
    Window,
    WindowClosed,
    WindowCommitted,
)
from streamtrain.store.commits.measurements import RowCounts
from streamtrain.store.commits.trend import Trend
from streamtrain.store.commits.versions import VersionSet
from streamtrain.store.log import Log, Logged

DECISIONS = ("promoted", "withheld", "rejected", "held", "self_released", "failed", "no_fit")


class CommitState(msgspec.Struct, frozen=True):
    entries: int = 0
    trainer: int = 0
    started: TrainerStarted | None = None
    open_plan: StepPlanned | None = None
    """A step that began and has not been committed."""
    last_commit: WindowCommitted | None = None
    last_closed: WindowClosed | None = None
    windows: int = 0
    covered: Window | None = None
    """The last window that a registered model's file covers."""
    versions: VersionSet = msgspec.field(default=VersionSet(), name="lineup")
    trend: Trend = Trend()
    samples: Samples | None = None
    held: tuple[HeldWindow, ...] = ()
    released: tuple[HeldWindow, ...] = ()
    """Held windows that an operator has released, for the next step to learn."""
    exclusions: tuple[tuple[int, int], ...] = ()
    tainted_through: int = 0
    """Versions up to this one may have learned rows that were excluded afterwards."""
    counts: RowCounts = RowCounts()
    decisions: dict[str, int] = {}
    last_trained_at: int | None = None

    @property
    def live(self) -> Version | None:
        return self.versions.live

    @property
    def last_plan(self) -> StepPlanned | None:
        return self.last_commit.plan if self.last_commit else None

    def paths(self) -> Iterator[str]:
        """The files that are still needed. One that has left this list never comes back."""
        files = [window.rows for window in (*self.held, *self.released)]
        files += self.samples.files if self.samples else ()
        for version in self.versions.kept.values():
            files += (version.model.booster, version.model.manifest, *version.samples.files)
        return (file.path for file in files)

    def after(self, logged: Logged[Entry]) -> "CommitState":
        entry, wall_time = logged.entry, logged.wall_time
        state = replace(self, entries=self.entries + 1)
        match entry:
            case TrainerStarted():
                return replace(state, trainer=state.entries, started=entry)
            case StepPlanned():
                return replace(state, open_plan=entry)
            case WindowClosed():
                return replace(state, last_closed=entry)
            case WindowCommitted():
                return state._after_commit(entry, wall_time)
            case Registered():
                return state._after_registration(entry, wall_time)
            case _:
                return state._after_action(entry)

    def _after_registration(self, entry: Registered, wall_time: int) -> "CommitState":
        covered = max(entry.window, self.covered or entry.window, key=lambda window: window.start)
        plan = self.open_plan
        return replace(
            self,
            open_plan=plan if plan and plan.window.start > covered.start else None,
            started=entry.settings,
            covered=covered,
            versions=self.versions.with_version(entry.version, entry.at),
            trend=self.trend.with_version(entry.version),
            samples=entry.version.samples,
            last_trained_at=wall_time,
        )

    def _after_commit(self, commit: WindowCommitted, wall_time: int) -> "CommitState":
        window, version = commit.plan.window, commit.version
        versions = self.versions.with_version(version, window.matures) if version else self.versions
        freed, held = self._split_held(commit.self_released)
        return replace(
            self,
            open_plan=None,
            last_commit=commit,
            windows=self.windows + 1,
            versions=versions.forgetting_before(window.start),
            trend=self.trend.after(commit, [*self.released, *freed]),
            samples=commit.samples,
            held=(*held, commit.held) if commit.held else held,
            released=(),
            counts=self.counts + commit.counts,
            decisions=dict(Counter(self.decisions) + Counter(decisions_of(commit))),
            last_trained_at=wall_time if version else self.last_trained_at,
        )

    def _after_action(self, action: actions.AnyAction) -> "CommitState":
        match action:
            case actions.RolledBack(version=number):
                versions = replace(self.versions.with_live(number, action.at), promotion="pinned")
                samples = versions.kept[number].samples if action.discard_since else self.samples
                return replace(self, versions=versions, samples=samples)
            case actions.Promoted(version=number):
                versions = self.versions.with_live(number, action.at)
                return replace(self, versions=versions, trend=replace(self.trend, rejections=0))
            case actions.Paused():
                return replace(self, versions=replace(self.versions, promotion="paused"))
            case actions.Resumed():
                return replace(self, versions=replace(self.versions, promotion="on"))
            case actions.Excluded(start=start, end=end):
                was_learned = self.last_plan and start < self.last_plan.window.end
                return replace(
                    self,
                    exclusions=(*self.exclusions, (start, end)),
                    tainted_through=self.versions.count if was_learned else self.tainted_through,
                )
            case actions.Released(windows=starts):
                freed, held = self._split_held(starts)
                return replace(self, held=held, released=(*self.released, *freed))
            case actions.Discarded(windows=starts):
                return replace(self, held=self._split_held(starts)[1])

    def _split_held(
        self, starts: tuple[int, ...]
    ) -> tuple[tuple[HeldWindow, ...], tuple[HeldWindow, ...]]:
        named = tuple(held for held in self.held if held.start in starts)
        return named, tuple(held for held in self.held if held.start not in starts)


def decisions_of(commit: WindowCommitted) -> list[str]:
    """The decisions that a commit counts under. The first is what became of the window."""
    version = commit.version
    if version is None:
        outcome = "held" if commit.held else "failed" if commit.fit_failed else "no_fit"
    else:
        outcome = (
            "promoted" if version.promoted else "rejected" if version.objection else "withheld"
        )
    return [outcome, "self_released"] if commit.self_released else [outcome]


class CommitLog(Log[Entry, CommitState]):
    def __init__(self, store: Store) -> None:
        super().__init__(store, paths.COMMIT_LOG, Logged[Entry], CommitState())

    def append_as(self, trainer: int, entry: Entry) -> bool:
        """False if an operator has acted since the state was read: the entry may be stale."""
        if self.state.trainer == trainer and self.try_append(entry):
            return True
        if self.refresh().trainer != trainer:
            raise Fenced
        return False
