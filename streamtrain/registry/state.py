"""What the commit log adds up to. A trainer has no other memory."""

from dataclasses import dataclass, field, replace

from streamtrain.registry.entries import (
    Entry,
    RowCounts,
    StepPlanned,
    TrainerStarted,
    Version,
    Window,
    WindowCommitted,
)
from streamtrain.registry.log import Logged

DRIFT_BASELINE_WINDOWS = 10


@dataclass(frozen=True)
class RegistryState:
    trainer: int = 0
    started: TrainerStarted | None = None
    open_plan: StepPlanned | None = None
    """A step that began and has not been committed."""
    last_commit: WindowCommitted | None = None
    windows: int = 0
    versions: int = 0
    promoted: tuple[Version, ...] = ()
    """The live version, after those that were live during windows not yet measured."""
    recent_aucs: tuple[float, ...] = ()
    counts: RowCounts = field(default_factory=RowCounts)
    last_trained_at: int | None = None

    @property
    def live(self) -> Version | None:
        return self.promoted[-1] if self.promoted else None

    def live_during(self, window: Window) -> tuple[Version, ...]:
        return tuple(
            v for v in _live_since(self.promoted, window.start) if v.live_from < window.end
        )

    def after(self, logged: Logged[Entry]) -> "RegistryState":
        match logged.entry:
            case TrainerStarted() as started:
                return replace(self, trainer=logged.number, started=started)
            case StepPlanned() as plan:
                return replace(self, open_plan=plan)
            case WindowCommitted() as commit:
                return self._after_commit(commit, logged.wall_time)

    def _after_commit(self, commit: WindowCommitted, wall_time: int) -> "RegistryState":
        version, auc = commit.version, commit.quality.auc
        promoted = (*self.promoted, version) if version and version.promoted else self.promoted
        aucs = self.recent_aucs if auc is None else (*self.recent_aucs, auc)
        return replace(
            self,
            open_plan=None,
            last_commit=commit,
            windows=self.windows + 1,
            versions=version.number if version else self.versions,
            promoted=_live_since(promoted, commit.plan.window.end),
            recent_aucs=aucs[-DRIFT_BASELINE_WINDOWS:],
            counts=self.counts + commit.counts,
            last_trained_at=wall_time if version else self.last_trained_at,
        )


def _live_since(promoted: tuple[Version, ...], instant: int) -> tuple[Version, ...]:
    """Drops the versions that had been replaced by `instant`."""
    live_by_then = [at for at, version in enumerate(promoted) if version.live_from <= instant]
    return promoted[max(live_by_then, default=0) :]
