"""The entity memory, as a part of the state."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from streamtrain.errors import DamageError
from streamtrain.learning.erasing import erased_from
from streamtrain.store import paths
from streamtrain.store.catalog import RowFile
from streamtrain.store.commits.log import CommitState
from streamtrain.store.door import Match
from streamtrain.store.formats import StoredFile
from streamtrain.store.index import IdIndex
from streamtrain.store.ingest_log import IngestState
from streamtrain.store.memory import Memory
from streamtrain.store.parts import Draft, Erasure, Found, Losses, Part
from streamtrain.store.runs import Runs


class StoredMemory(Part):
    log, folder = paths.COMMIT_LOG, paths.MEMORY

    def files(self, commits: CommitState, ingest: IngestState) -> Iterable[StoredFile]:
        return commits.memory.files()

    def find(self, draft: Draft) -> Iterator[Found]:
        erased = draft.commits.erasures.pending_keys
        for entity in draft.commits.memory.entities.values():
            keys = np.array([key.hash for key in erased if key.fields == entity.fields], np.uint64)
            for listed in (
                f for state in entity.states[-1:] for run in state.runs for f in run.files
            ):
                find = partial(Runs(draft.store).files.find, [listed], keys)
                if (found := draft.read(listed.file, find)) is not None:
                    match = Match(np.ones(len(found), bool), set(found["key"].tolist()))
                    yield Found(listed.file, match, is_learned=True)

    def erase(self, draft: Draft, erasure: Erasure) -> None:
        erasures = draft.commits.erasures
        # A pass that was killed has taken its rows out of the sums already.
        files = [] if erasures.is_under_way else draft.ingest.catalog.rows
        hit = [f for f in files if f.file.path in erasure.hit and draft.is_whole(f.file)]
        if not (hit or erasures.pending_keys):
            return
        try:
            memory = _erased(draft, hit)
        except DamageError:
            files_read = draft.commits.memory.files()
            draft.damaged.update(f.path for f in files_read if draft.store.problem_of(f))
            self.repair(draft, Losses())
            try:
                memory = _erased(draft, hit)
            except DamageError:  # of the index or the samples, which say what the rows added
                memory = _erased(draft, [])
        draft.commits = replace(draft.commits, memory=memory)

    def repair(self, draft: Draft, losses: Losses) -> None:
        before = draft.commits.memory
        if (memory := before.without(draft.damaged)) != before:
            lost = sorted(before.entities.keys() - memory.entities.keys())
            notes = [f"the memory of {name} starts afresh" for name in lost]
            draft.notes += notes or ["the entity memory is kept without its damaged files"]
            draft.commits = replace(draft.commits, memory=memory)


def _erased(draft: Draft, hit: list[RowFile]) -> Memory:
    tables = zip(hit, map(draft.workers.read, hit), strict=True)
    landed = ((listed, rows.filter(draft.door.match(rows).is_erased)) for listed, rows in tables)
    index = IdIndex(draft.store, draft.ingest.catalog.index)
    return erased_from(draft.store, draft.commits, draft.config, landed, index)
