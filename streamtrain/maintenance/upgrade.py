"""Brings a store up to date when a trainer takes it over. With nothing to do, it writes nothing."""

from streamtrain.config.settings import Config
from streamtrain.maintenance.parts import FOLDERS, parts_of
from streamtrain.store import paths
from streamtrain.store.logs import StoreLogs
from streamtrain.store.parts import Draft
from streamtrain.store.workers import Workers

_OTHER_FOLDERS = (
    paths.COMMIT_LOG,
    paths.INGEST_LOG,
    paths.VERDICT_LOG,
    paths.SNAPSHOTS,
    paths.SET_ASIDE,
    paths.STAGING,
)


def upgrade(config: Config, logs: StoreLogs, workers: Workers, trainer: int) -> None:
    logs.store.restrict((*FOLDERS, *_OTHER_FOLDERS))
    while True:
        draft = Draft(config, workers, logs.commits.state, logs.ingest.state)
        for part in parts_of():
            part.upgrade(draft)
        reason = "; ".join(draft.notes)
        if not reason or logs.restate(draft.commits, reason, "upgrade", trainer):
            return
