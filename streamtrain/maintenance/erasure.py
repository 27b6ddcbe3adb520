"""Carries out erasures: every file that holds an erased record is written again without it."""

from collections.abc import Collection

from msgspec.structs import replace

from streamtrain.config.settings import Config
from streamtrain.maintenance.parts import FOLDERS, listed_files, listed_paths, parts_of
from streamtrain.maintenance.retention import delete_unlisted
from streamtrain.store import paths
from streamtrain.store.commits.entries import Traced
from streamtrain.store.ingest_log import Ingested
from streamtrain.store.logs import StoreLogs
from streamtrain.store.parts import Draft, Erasure
from streamtrain.store.workers import Workers


class Eraser:
    def __init__(self, config: Config, logs: StoreLogs, workers: Workers, trainer: int) -> None:
        self._config, self._logs, self._workers, self._trainer = config, logs, workers, trainer

    def run(self) -> bool:
        """One pass, which may be killed and run again. False if an operator overtook it."""
        logs, store, parts = self._logs, self._logs.store, parts_of()
        # 1. Note every file, since one that a crash left unlisted may hold a record too.
        files = {path for folder in FOLDERS for path in store.list(folder)}
        files.update(filter(paths.is_being_put, store.list(paths.STAGING)))
        # 2. From here on, nothing lands that an older door let in, or whose files were noted.
        requests = logs.commits.state.erasures.requests
        self._fence(logs.ingest.state.traced)
        # 3. Find the records. An entity's ids are logged first, as the only way to its labels.
        searched, erasure = self._draft(set()), Erasure()
        for found in (found for part in parts for found in part.find(searched)):
            erasure.add(found)
        if erasure.traced:
            self._fence(erasure.traced, were_stored=True)
        # 4. Write each part again.
        draft = self._draft(searched.damaged)
        if draft.commits.erasures.requests != requests:
            return False
        files |= listed_paths(logs)
        for part in parts:
            part.erase(draft, erasure)
        draft.damaged &= {file.path for file in listed_files(draft.commits, logs.ingest.state)}
        # 5. Log that, delete what it replaces, and only then say that it is done.
        if not self._commit(draft, erasure):
            return False
        delete_unlisted(logs, self._trainer, files)
        store.delete(draft.damaged)
        return self._finish(draft, erasure)

    def _fence(self, traced: Collection[int], were_stored: bool = False) -> None:
        logs, ids = self._logs, sorted(traced)
        while ids and not logs.commits.append_as(self._trainer, Traced(tuple(ids), were_stored)):
            pass
        fence = Ingested(is_fence=True, settled=ids, commits_seen=logs.commits.state.entries)
        logs.append(fence, self._trainer)

    def _draft(self, damaged: set[str]) -> Draft:
        logs = self._logs
        return Draft(self._config, self._workers, logs.commits.state, logs.ingest.state, damaged)

    def _commit(self, draft: Draft, erasure: Erasure) -> bool:
        state, unread = draft.commits, tuple(sorted(draft.damaged))
        erasures = replace(state.erasures, is_pending=True, is_under_way=True, unread=unread)
        versions = state.versions.tainted() if erasure.is_learned else state.versions
        draft.commits = replace(state, erasures=erasures, versions=versions)
        reason = "; ".join(["the erasure is under way", *draft.notes])
        if not self._logs.restate(draft.commits, reason, "erased", self._trainer):
            return False
        entry = replace(draft.ingest_entry(), commits_seen=state.entries + 1)
        return not draft.changes_ingest or self._logs.append(entry, self._trainer)

    def _finish(self, draft: Draft, erasure: Erasure) -> bool:
        state, erasures = self._logs.commits.state, draft.commits.erasures
        done = replace(
            erasures,
            is_pending=False,
            is_under_way=False,
            ids_are_pending=False,
            keys_done=len(erasures.keys),
        )
        reason = "the erasure is complete" if erasure.hit else "nothing in the store matched"
        if draft.damaged:
            reason += (
                f"; {len(draft.damaged):,} files that could not be read are deleted: "
                "run `streamtrain verify --repair`"
            )
        return state.erasures == erasures and self._logs.restate(
            replace(state, erasures=done), reason, "erased", self._trainer
        )
