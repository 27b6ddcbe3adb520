"""Mends the logs, so that they have no hole and list no file that cannot be read."""

from collections.abc import Callable, Container, Iterator
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from streamtrain.records.times import iso
from streamtrain.store import paths
from streamtrain.store.commits.log import CommitState
from streamtrain.store.formats import StoredFile, to_json
from streamtrain.store.ingest_log import IngestState
from streamtrain.store.log import Lost, Restated
from streamtrain.store.verify import Examination, ReadLog

S = TypeVar("S", CommitState, IngestState)


def restate(read: ReadLog[S], mend: Callable[[S], S], reason: str) -> None:
    """Appends the mended state, and only then fills the holes, so that a kill hides none."""
    log, state = read.log, read.state
    while not log.write(state.entries + 1, Restated(msgspec.Raw(to_json(mend(state))), reason)):
        for logged in log.read(state.entries):
            state = log.fold(state, logged)
    for number in read.holes:
        if (content := log.store.find(path := log.path(number))) is not None:
            log.store.create(paths.set_aside(path), content)
            log.store.delete([path])
        log.write(number, Lost())


def repair_commits(found: Examination) -> Iterator[str]:
    """Says what it has done."""
    read, store = found.commits, found.commits.log.store
    # A number is never given to two versions, even if the first one's entry is lost.
    numbers = (
        [paths.version_of(path) or 0 for path in store.list(paths.VERSIONS)] if read.holes else []
    )
    mended, notes = _without_damage(read.state, found.damaged)
    if read.holes:
        notes.append(
            f"{len(read.holes):,} lost entries of the commit log are given up: "
            "check `streamtrain history --events`, and repeat any action that is not there"
        )
    if notes:

        def mend(state: CommitState) -> CommitState:
            state = _without_damage(state, found.damaged)[0]
            count = max([state.versions.count, *numbers])
            return replace(state, versions=replace(state.versions, count=count))

        restate(read, mend, "; ".join(notes))
        yield from notes
        yield f"version {mended.live.number} is live" if mended.live else "no version is live"


def _without_damage(state: CommitState, damaged: Container[str]) -> tuple[CommitState, list[str]]:
    def is_whole(*files: StoredFile) -> bool:
        return not any(file.path in damaged for file in files)

    kept, notes = dict(state.versions.kept), []
    lost = [
        n
        for n, version in kept.items()
        if not is_whole(version.model.booster, version.model.manifest)
    ]
    notes += [f"version {number} is dropped" for number in lost]
    for number, version in state.versions.kept.items():
        if version.samples and not is_whole(*version.samples.files):
            kept[number] = replace(version, samples=None)
            notes.append(f"version {number} is kept without its reservoir")
    samples = state.samples
    if samples and not is_whole(*samples.files):
        newest = max((number for number, version in kept.items() if version.samples), default=None)
        samples = kept[newest].samples if newest else None
        notes.append(
            f"training goes on from version {newest}'s reservoir, without the rows learned since"
            if newest
            else "training goes on from an empty reservoir, which `fit --register` can fill"
        )
    held, released = (
        tuple(w for w in each if is_whole(w.rows)) for each in (state.held, state.released)
    )
    gone = (w for w in (*state.held, *state.released) if not is_whole(w.rows))
    notes += [f"the held window of {iso(window.start)} is discarded" for window in gone]
    versions = replace(state.versions, kept=kept).without(lost)
    if (memory := state.memory.without(damaged)) != state.memory:
        lost_entities = state.memory.entities.keys() - memory.entities.keys()
        notes += [f"the memory of {name} starts afresh" for name in sorted(lost_entities)]
        notes += ["the entity memory is kept without its damaged files"] * (not lost_entities)
    mended = replace(state, versions=versions, samples=samples, held=held, released=released)
    if state.shadow and state.shadow.scores and not is_whole(state.shadow.scores):
        mended = replace(mended, last_shadow=None)
        notes.append("the shadow's figures start again")
    return replace(mended, memory=memory), notes
