"""The trained versions, as `history` lists them."""

import msgspec

from connectors.storage import Store
from streamtrain.records.times import iso
from streamtrain.registry.commits import window_commits
from streamtrain.registry.entries import Mode


class VersionSummary(msgspec.Struct, frozen=True):
    version: int
    parent: int | None
    window_start: str
    mode: Mode
    engine: str
    rounds: int
    kept_rounds: int
    promoted: bool
    reason: str
    trained_at: str
    train_seconds: float
    train_rows: int
    auc: float | None
    """This and the next two measure the window, as scored before this version existed."""
    auc_drift: float | None
    rmse: float | None


def read_history(store: Store) -> list[VersionSummary]:
    return [
        VersionSummary(
            version=version.number,
            parent=version.parent,
            window_start=iso(commit.plan.window.start),
            mode=version.fit.mode,
            engine=version.fit.engine,
            rounds=version.fit.rounds,
            kept_rounds=version.fit.kept_rounds,
            promoted=version.promoted,
            reason=commit.reason,
            trained_at=iso(wall_time),
            train_seconds=version.fit.seconds,
            train_rows=version.fit.rows,
            **msgspec.structs.asdict(commit.quality),
        )
        for wall_time, commit in window_commits(store)
        if (version := commit.version)
    ]
