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

RECENT_INGEST_ENTRIES = 10_000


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
    """Reads every log from its first entry, as a repair must."""
    return _examine_twice(store, None)


def examine_recent(store: Store) -> Examination:
    """Leaves out old ingest entries, of which a busy store has one for each second of its age.

    A snapshot stands for them, so only a repair would read them.
    """
    return _examine_twice(store, RECENT_INGEST_ENTRIES)


def _examine_twice(store: Store, recent: int | None) -> Examination:
    """The trainer may be running, and a file that it drops meanwhile is no fault."""
    first = _examine(store, recent, None)
    return _examine(store, recent, first.damaged) if first.faults() else first


def _examine(store: Store, recent: int | None, suspects: Container[str] | None) -> Examination:
    read_commits = partial(read_past_holes, CommitLog(store))
    commits, ingest_log = read_commits(), IngestLog(store)
    plan = commits.state.progress.latest_plan
    origins = Origins(ingest_log.latest_snapshot().entries, commits.state.entries)
    ingest = read_past_holes(ingest_log, plan.ingest_entry if plan else 0, origins.follow, recent)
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
    verdicts = read_past_holes(VerdictLog(store))
    in_order = dict(sorted(damaged.items()))
    return Examination(commits, ingest, verdicts, origins, len(files), in_order)
