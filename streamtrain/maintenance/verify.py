"""Checks the logs and every file that a part lists. It changes nothing."""

from collections.abc import Container
from dataclasses import dataclass
from functools import partial

from streamtrain.ingest.origins import Origins
from streamtrain.maintenance.parts import listed_files
from streamtrain.store import paths
from streamtrain.store.backends import Store
from streamtrain.store.commits.log import CommitLog, CommitState
from streamtrain.store.holes import Fault, ReadLog, read_past_holes
from streamtrain.store.ingest_log import IngestLog, IngestState
from streamtrain.store.verdicts import VerdictLog, VerdictState


@dataclass(frozen=True)
class Examination:
    commits: ReadLog[CommitState]
    ingest: ReadLog[IngestState]
    verdicts: ReadLog[VerdictState]
    origins: Origins
    files: int
    damaged: dict[str, str]
    """The listed files that cannot be read, each with the reason."""

    def faults(self) -> list[Fault]:
        return [
            *self.commits.faults(),
            *self.ingest.faults(),
            *self.verdicts.faults(),
            *(
                Fault(paths.INGEST_LOG, f"skips offsets {a} to {b - 1} of {name}, partition {at}")
                for (name, at), a, b, entry in self.origins.unlanded
                if not entry
            ),
            *(Fault(path, problem) for path, problem in self.damaged.items()),
        ]


def examine(store: Store) -> Examination:
    """Safe while the trainer runs: a file that it drops meanwhile is no fault."""
    found = _examine(store, None)
    return _examine(store, found.damaged) if found.faults() else found


def _examine(store: Store, suspects: Container[str] | None) -> Examination:
    read_commits = partial(read_past_holes, CommitLog(store), follow=lambda *_: None)
    commits, ingest_log = read_commits(), IngestLog(store)
    plan = commits.state.progress.latest_plan
    origins = Origins(ingest_log.latest_snapshot().entries, commits.state.entries)
    ingest = read_past_holes(ingest_log, plan.ingest_entry if plan else 0, origins.follow)
    if origins.holes:
        origins.reach(ingest.state.offsets)
        origins.reach(plan.offsets if plan else {})
    if ingest.state.commits_seen > commits.state.entries:
        commits = read_commits(ingest.state.commits_seen)
    if commits.last_found >= ingest.state.commits_seen:
        origins.dropped_early.clear()  # the trainer has only gone on meanwhile
    files = listed_files(commits.state, ingest.state)
    checked = (file for file in files if suspects is None or file.path in suspects)
    damaged = {file.path: problem for file in checked if (problem := store.problem_of(file))}
    verdicts = read_past_holes(VerdictLog(store), follow=lambda *_: None)
    in_order = dict(sorted(damaged.items()))
    return Examination(commits, ingest, verdicts, origins, len(files), in_order)
