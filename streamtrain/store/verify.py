"""Checks both logs and every file that they list. It changes nothing."""

import hashlib
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, Generic, TypeVar

import msgspec

from streamtrain.errors import DamageError
from streamtrain.store import paths
from streamtrain.store.backends import Store
from streamtrain.store.commits.log import CommitLog, CommitState
from streamtrain.store.formats import StoredFile
from streamtrain.store.ingest_log import IngestLog, IngestState
from streamtrain.store.log import Log
from streamtrain.store.origins import Origins

S = TypeVar("S", CommitState, IngestState)


class Fault(msgspec.Struct, frozen=True):
    path: str
    problem: str


@dataclass(frozen=True)
class ReadLog(Generic[S]):
    log: Log[Any, S]
    state: S
    """What the log adds up to without its holes, up to the last entry that it should have."""
    last_found: int
    holes: dict[int, str]
    """The entries that cannot be had, each with the reason."""

    def faults(self) -> Iterator[Fault]:
        numbered = enumerate(self.holes.items())
        for (_, problem), run in groupby(numbered, lambda at: (at[1][0] - at[0], at[1][1])):
            first, *more = (self.log.path(number) for _, (number, _) in run)
            yield Fault(first, f"{problem}, and so is each up to {more[-1]}" if more else problem)


@dataclass(frozen=True)
class Examination:
    commits: ReadLog[CommitState]
    ingest: ReadLog[IngestState]
    origins: Origins
    files: int
    damaged: dict[str, str]
    """The listed files that cannot be read, each with the reason."""

    def faults(self) -> list[Fault]:
        spans = (
            span for gap in self.origins.unlanded if not gap.entry for span in gap.spans.items()
        )
        return [
            *self.commits.faults(),
            *self.ingest.faults(),
            *(
                Fault(paths.INGEST_LOG, f"skips offsets {a} to {b - 1} of {name}, partition {at}")
                for (name, at), (a, b) in spans
            ),
            *(Fault(path, problem) for path, problem in self.damaged.items()),
        ]


def examine(store: Store) -> Examination:
    """Safe while the trainer runs: a file that it drops meanwhile is no fault."""
    found = _examine(store, None)
    return _examine(store, found.damaged) if found.faults() else found


def read_past_holes(
    log: Log[Any, S], at_least: int = 0, follow: Callable[[int, object], None] | None = None
) -> ReadLog[S]:
    """With `follow` every entry is read and given to it, and not only those after the snapshot."""
    state, holes = log.latest_snapshot(), {}
    last_found = max((paths.number_of(path) or 0 for path in log.store.list(log.folder)), default=0)
    snapshot, last = state.entries, max(last_found, state.entries, at_least)
    for number in range(1 if follow else snapshot + 1, last + 1):
        try:
            if (logged := log.find(number)) is None:
                holes[number] = "is missing"
        except DamageError:
            logged, holes[number] = None, "is damaged"
        if logged and number > snapshot:
            state = log.fold(state, logged)
        if follow:
            follow(number, logged and logged.entry)
    return ReadLog(log, msgspec.structs.replace(state, entries=last), last_found, holes)


def _examine(store: Store, suspects: Container[str] | None) -> Examination:
    read_commits = partial(read_past_holes, CommitLog(store), follow=lambda *_: None)
    commits, ingest_log = read_commits(), IngestLog(store)
    plan = commits.state.latest_plan
    origins = Origins(ingest_log.latest_snapshot().entries, commits.state.entries)
    ingest = read_past_holes(ingest_log, plan.ingest_entry if plan else 0, origins.follow)
    for name, offsets in plan.offsets.items() if plan and origins.holes else ():
        for partition, offset in offsets.items():
            origins.reach((name, partition), offset)
    if ingest.state.commits_seen > commits.state.entries:
        commits = read_commits(ingest.state.commits_seen)
    if commits.last_found >= ingest.state.commits_seen:
        origins.dropped_early.clear()  # the trainer has only gone on meanwhile
    files = {*commits.state.files(), *(listed.file for listed in ingest.state.files())}
    checked = (file for file in files if suspects is None or file.path in suspects)
    damaged = {file.path: problem for file in checked if (problem := _problem(store, file))}
    return Examination(commits, ingest, origins, len(files), dict(sorted(damaged.items())))


def _problem(store: Store, file: StoredFile) -> str | None:
    if (content := store.find(file.path)) is None:
        return "is missing"
    return (
        None
        if hashlib.sha256(content).hexdigest() == file.sha256
        else "does not match its checksum"
    )
