"""The latest samples and those of each version, as a part of the state."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial

from msgspec.structs import replace

from streamtrain.store import paths
from streamtrain.store.commits.entries import Samples
from streamtrain.store.commits.log import CommitState
from streamtrain.store.formats import StoredFile
from streamtrain.store.ingest_log import IngestState
from streamtrain.store.parts import Draft, Erasure, Found, Losses, Part


class StoredSamples(Part):
    log, folder = paths.COMMIT_LOG, paths.SAMPLES

    def files(self, commits: CommitState, ingest: IngestState) -> Iterable[StoredFile]:
        return (file for samples in _all_samples(commits) for file in samples.files)

    def find(self, draft: Draft) -> Iterator[Found]:
        files = (file for samples in _all_samples(draft.commits) for file in samples.tables)
        for file in dict.fromkeys(files):
            if rows := draft.table(file):
                yield Found(file, draft.door.match(rows), True, rows)

    def erase(self, draft: Draft, erasure: Erasure) -> None:
        clear = cache(partial(cleared_sample, draft, erasure))

        def cleared(samples: Samples) -> Samples:
            reservoir, holdout, traffic = map(clear, samples.tables)
            return Samples(reservoir, holdout, traffic, samples.state)

        _change(draft, cleared)

    def repair(self, draft: Draft, losses: Losses) -> None:
        before = draft.commits
        _change(draft, lambda samples: samples if draft.is_whole(*samples.files) else None)
        kept = draft.commits.versions.kept
        draft.notes += (
            f"version {number} is kept without its reservoir"
            for number, version in kept.items()
            if version.samples != before.versions.kept[number].samples
        )
        if draft.commits.samples == before.samples:
            return
        if newest := max(
            (number for number, version in kept.items() if version.samples), default=0
        ):
            draft.commits = replace(draft.commits, samples=kept[newest].samples)
            note = f"version {newest}'s reservoir, without the rows learned since"
        else:
            note = "an empty reservoir, which `fit --register` can fill"
        draft.notes.append(f"training goes on from {note}")


def cleared_sample(draft: Draft, erasure: Erasure, file: StoredFile) -> StoredFile:
    kept = erasure.cleared(draft, file)
    return file if kept is None else draft.store.write_table(paths.landed(paths.SAMPLES), kept)


def _all_samples(state: CommitState) -> Iterator[Samples]:
    return filter(None, (state.samples, *(v.samples for v in state.versions.kept.values())))


def _change(draft: Draft, change: Callable[[Samples], Samples | None]) -> None:
    state = draft.commits
    kept = {
        number: replace(version, samples=version.samples and change(version.samples))
        for number, version in state.versions.kept.items()
    }
    samples = state.samples and change(state.samples)
    draft.commits = replace(state, samples=samples, versions=replace(state.versions, kept=kept))
