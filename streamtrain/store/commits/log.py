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
    Imported,
    Registered,
    Samples,
    Shadow,
    StepPlanned,
    TrainerStarted,
    Version,
    Window,
    WindowClosed,
    WindowCommitted,
)
from streamtrain.store.commits.measurements import RowCounts, ShadowQuality
from streamtrain.store.commits.trend import Trend
from streamtrain.store.commits.versions import VersionSet
from streamtrain.store.cutoffs import EVERY_ENTRY, Cutoff, Cutoffs, Moment, with_cutoff
from streamtrain.store.formats import StoredFile
from streamtrain.store.log import Log, Logged, LogState, Repair
from streamtrain.store.memory import Memory

DECISIONS = ("promoted", "withheld", "rejected", "held", "self_released", "failed", "no_fit")


_GAPS_KEPT = 4
# The counts of fraud delays stand for about this many of the latest frauds.
_DELAYS_KEPT = 20_000

Gaps = tuple[tuple[int, int], ...]
"""Spans of event time that were passed over for having no rows."""


class Erasures(msgspec.Struct, frozen=True):
    """What must not be in the store, as keyed hashes."""

    ids: frozenset[int] = frozenset()
    keys: tuple[actions.ErasedKey, ...] = ()
    asked_at: int | None = None
    """The wall time of the latest that has yet to be carried out."""
    is_under_way: bool = False


class CommitState(LogState, frozen=True):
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
    ahead: Cutoffs = ()
    """What steps took while the stream clock was ahead of where it has come back to."""
    closing_gaps: Gaps = ()
    step_gaps: Gaps = ()
    next_codes: dict[str, int] = {}
    """For each categorical field, the first code that no version has given out."""
    fraud_delays: dict[int, float] = {}
    memory: Memory = Memory()
    last_shadow: Shadow | None = None
    erasures: Erasures = Erasures()

    @property
    def live(self) -> Version | None:
        return self.versions.live

    @property
    def secret(self) -> bytes:
        return self.memory.secret

    @property
    def shadow(self) -> Shadow | None:
        if (number := self.versions.shadow) is None:
            return None
        return self.last_shadow or Shadow(ShadowQuality(number))

    @property
    def last_plan(self) -> StepPlanned | None:
        return self.last_commit.plan if self.last_commit else None

    @property
    def latest_plan(self) -> StepPlanned | None:
        return self.open_plan or self.last_plan

    @property
    def taken(self) -> Cutoffs:
        """The rows that a step, or a registered model's file, has had."""
        covered = (Cutoff(self.covered.start, EVERY_ENTRY),) if self.covered else ()
        return (*self.ahead, *covered, *([self.last_plan.cutoff] if self.last_plan else ()))

    @property
    def moment(self) -> Moment:
        """What the last step knew. Before any, a registered file has the labels of its time."""
        if plan := self.last_plan:
            return Moment(self.taken, plan.window.matures, plan.ingest_entry)
        return Moment(self.taken, self.covered.end, EVERY_ENTRY) if self.covered else Moment()

    def moment_of(self, plan: StepPlanned) -> Moment:
        return Moment(with_cutoff(self.taken, plan.cutoff), plan.window.matures, plan.ingest_entry)

    def files(self) -> Iterator[StoredFile]:
        """The files that are still needed. One that has left this list never comes back."""
        yield from (window.rows for window in (*self.held, *self.released))
        yield from self.samples.files if self.samples else ()
        yield from self.memory.files()
        yield from filter(None, [self.shadow.scores] if self.shadow else ())
        for version in self.versions.kept.values():
            yield from version.files

    def paths(self) -> Iterator[str]:
        return (file.path for file in self.files())

    def after(self, logged: Logged[Entry]) -> "CommitState":
        match entry := logged.entry:
            case TrainerStarted():
                return replace(self, trainer=logged.number, started=entry)._with_secret(entry)
            case StepPlanned():
                return replace(self, open_plan=entry)
            case WindowClosed():
                last = self.last_closed.window if self.last_closed else self.covered
                gaps = _gaps_after(self.closing_gaps, last, entry.window)
                return replace(self, last_closed=entry, closing_gaps=gaps)
            case WindowCommitted():
                return self._after_commit(entry, logged.wall_time)
            case Registered():
                return self._after_registration(entry, logged.wall_time)._with_secret(
                    entry.settings
                )
            case Imported():
                return self._after_import(entry, logged.wall_time)._with_secret(entry.settings)
            case _:
                return self._after_action(entry, logged.wall_time)

    def _with_secret(self, settings: TrainerStarted) -> "CommitState":
        return replace(self, memory=replace(self.memory, secret=self.secret or settings.secret))

    def _with_version(self, version: Version, at: int, wall_time: int) -> "CommitState":
        return replace(
            self,
            versions=self.versions.with_version(version, at),
            next_codes=dict(Counter(self.next_codes) | Counter(version.next_codes)),
            last_trained_at=wall_time,
        )

    def _after_registration(self, entry: Registered, wall_time: int) -> "CommitState":
        covered = max(entry.window, self.covered or entry.window, key=lambda window: window.start)
        plan, first = self.open_plan, entry.window.end if entry.first is None else entry.first
        has_excluded = any(max(first, a) < min(entry.window.end, b) for a, b in self.exclusions)
        return replace(
            self._with_version(entry.version, entry.at, wall_time),
            open_plan=plan if plan and plan.window.start > covered.start else None,
            started=entry.settings,
            covered=covered,
            memory=self.memory.after(entry.memory) if entry.memory else self.memory,
            trend=self.trend.with_version(entry.version),
            samples=entry.version.samples,
            tainted_through=entry.version.number if has_excluded else self.tainted_through,
        )

    def _after_import(self, entry: Imported, wall_time: int) -> "CommitState":
        state = self._with_version(entry.version, entry.at, wall_time)
        if entry.version.promoted:
            state = replace(state, trend=self.trend.with_version(entry.version))
        else:
            # Until someone promotes it, training goes on from our own.
            parent = self.versions.parent_number
            state = replace(state, versions=replace(state.versions, parent_number=parent))
        return replace(state, started=self.started or entry.settings)

    def _after_commit(self, commit: WindowCommitted, wall_time: int) -> "CommitState":
        window, state, last = commit.plan.window, self, self.last_plan
        if last and window.start < last.window.start:
            state = replace(self, versions=self.versions.rewound(window.start))
        if commit.version:
            state = state._with_version(commit.version, window.matures, wall_time)
        freed, held = self._split_held(commit.self_released)
        now_held = {w.key: w for w in (*held, *commit.also_held, commit.held) if w}
        earlier = (*self.ahead, last.cutoff) if last else ()
        return replace(
            state,
            open_plan=None,
            last_commit=commit,
            windows=self.windows + 1,
            versions=state.versions.forgetting_before(
                window.start, window.matures - commit.versions_kept_for
            ),
            last_shadow=commit.shadow,
            trend=self.trend.after(commit, [*self.released, *freed]),
            samples=commit.samples,
            held=tuple(now_held.values()),
            released=(),
            memory=self.memory.after(commit.memory) if commit.memory else self.memory,
            counts=self.counts + commit.counts,
            decisions=dict(Counter(self.decisions) + Counter(decisions_of(commit))),
            ahead=with_cutoff(earlier, commit.plan.cutoff)[:-1],
            step_gaps=_gaps_after(self.step_gaps, last.window if last else self.covered, window),
            fraud_delays=_delays_after(self.fraud_delays, commit.fraud_delays),
        )

    def _after_action(self, action: actions.AnyAction, wall_time: int) -> "CommitState":
        kept = self.versions.kept
        match action:
            case actions.RolledBack(version=wanted):
                # Only the loss of a log entry leaves an action with a version that is unknown.
                number = max((n for n in self.versions.once_live if n < wanted), default=0)
                if (number := wanted if wanted in kept else number) not in kept:
                    return self
                samples = kept[number].samples if action.discard_since else None
                versions = self.versions.rolled_back(number, action.at)
                return replace(self, versions=versions, samples=samples or self.samples)
            case actions.Promoted(version=number):
                versions = (
                    self.versions.with_live(number, action.at) if number in kept else self.versions
                )
                return replace(self, versions=versions, trend=replace(self.trend, rejections=0))
            case actions.Shadowed(version=chosen):
                versions = replace(self.versions, shadow=chosen if chosen in kept else None)
                return replace(self, versions=versions, last_shadow=None)
            case actions.Erased(ids=ids, keys=keys):
                erasures = Erasures(
                    self.erasures.ids.union(ids), (*self.erasures.keys, *keys), wall_time
                )
                return replace(self, erasures=erasures, tainted_through=self.versions.count)
            case actions.Paused():
                return replace(self, versions=replace(self.versions, promotion="paused"))
            case actions.Resumed():
                return replace(self, versions=replace(self.versions, promotion="on"))
            case actions.Excluded(start=start, end=end):
                size = self.started.window_size if self.started else 1
                was_learned = any(start < cutoff.window + size for cutoff in self.taken)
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


def _gaps_after(gaps: Gaps, last: Window | None, window: Window) -> Gaps:
    left = [(window.end if a <= window.start < b else a, b) for a, b in gaps]
    if last and window.start > last.end:
        left.append((last.end, window.start))
    return tuple((start, end) for start, end in left if start < end)[-_GAPS_KEPT:]


def _delays_after(counts: dict[int, float], new: dict[int, int]) -> dict[int, float]:
    fading = min(1, _DELAYS_KEPT / max(sum(counts.values()), 1))
    return {at: counts.get(at, 0) * fading + new.get(at, 0) for at in sorted({*counts, *new})}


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
        super().__init__(store, paths.COMMIT_LOG, Logged[Entry | Repair], CommitState())

    def append_as(self, trainer: int, entry: Entry) -> bool:
        """False if an operator has acted since the state was read: the entry may be stale."""
        if self.state.trainer == trainer and self.try_append(entry):
            return True
        if self.refresh().trainer != trainer:
            raise Fenced
        return False
