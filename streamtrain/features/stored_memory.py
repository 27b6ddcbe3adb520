"""The frozen entity memory, as a part of the state. It goes with the last version that takes it."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

import numpy as np
from msgspec.structs import replace

from streamtrain.features.frozen_memory import memory_runs
from streamtrain.records.key_sets import is_among
from streamtrain.records.keys import Keys
from streamtrain.store import paths
from streamtrain.store.commits.log import CommitState
from streamtrain.store.door import Match
from streamtrain.store.formats import StoredFile
from streamtrain.store.ingest_log import IngestState
from streamtrain.store.memory import EntityMemory, Memory
from streamtrain.store.parts import Draft, Erasure, Found, Losses, Part
from streamtrain.store.runs import Run
from streamtrain.store.sorted_files import SortedFile


class StoredMemory(Part):
    log, folder = paths.COMMIT_LOG, paths.MEMORY

    def files(self, commits: CommitState, ingest: IngestState) -> Iterable[StoredFile]:
        return commits.memory.files()

    def find(self, draft: Draft) -> Iterator[Found]:
        for entity, listed in draft.commits.memory.sorted_files():
            find = partial(memory_runs(draft.store).files.find, [listed], _erased(draft, entity))
            if (found := draft.read(listed.file, find)) is not None:
                match = Match(np.ones(len(found), bool), set(found["key"].tolist()))
                yield Found(listed.file, match, is_learned=True)

    def erase(self, draft: Draft, erasure: Erasure) -> None:
        """Erased keys go. Other keys' sums have no facts to be built from again, and stay."""
        runs, memory, cleared = memory_runs(draft.store), draft.commits.memory, {}
        for entity, listed in memory.sorted_files():
            read = partial(runs.files.read, listed)
            if (
                listed.file.path in erasure.hit
                and (own := draft.read(listed.file, read)) is not None
            ):
                cleared[listed] = runs.write(own[~is_among(own["key"], _erased(draft, entity))])

        def without(files: tuple[SortedFile, ...]) -> tuple[SortedFile, ...]:
            return tuple(chain(*(cleared.get(listed, (listed,)) for listed in files)))

        entities = {
            name: replace(
                entity,
                states=tuple(
                    replace(state, runs=tuple(Run(without(run.files)) for run in state.runs))
                    for state in entity.states
                ),
            )
            for name, entity in memory.entities.items()
        }
        saved = tuple(replace(window, files=without(window.files)) for window in memory.saved)
        draft.commits = replace(draft.commits, memory=Memory(entities, saved))

    def repair(self, draft: Draft, losses: Losses) -> None:
        memory = draft.commits.memory
        saved = tuple(w for w in memory.saved if draft.is_whole(*(f.file for f in w.files)))
        left = Memory(memory.entities, saved).sorted_files()
        lost = {entity.origin for entity, listed in left if not draft.is_whole(listed.file)}
        entities = {name: e for name, e in memory.entities.items() if e.origin not in lost}
        if (mended := Memory(entities, saved)) != memory:
            draft.commits = replace(draft.commits, memory=mended)
            draft.notes.append(
                "part of the entity memory is lost: a server that starts is not ready until a "
                "version that takes activity is live"
                if lost
                else "the entity memory is kept without its damaged files"
            )


def _erased(draft: Draft, entity: EntityMemory) -> Keys:
    keys = draft.commits.erasures.pending_keys
    return np.array([key.hash for key in keys if key.fields == entity.fields], np.uint64)
