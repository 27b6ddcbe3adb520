"""The index as a part of the state. It is derived: all of it can be built again."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, groupby
from operator import itemgetter

import numpy as np

from streamtrain.records.decisions import DECISIONS
from streamtrain.records.times import EARLIEST
from streamtrain.store import paths
from streamtrain.store.catalog import EventFile, Fact, IndexFile
from streamtrain.store.commits.log import CommitState
from streamtrain.store.decisions import DECISION, decisions_of
from streamtrain.store.events import REPORTED, Events, joined
from streamtrain.store.formats import StoredFile
from streamtrain.store.index import read_index, write_index
from streamtrain.store.ingest_log import Ingested, IngestState
from streamtrain.store.logs import StoreLogs
from streamtrain.store.parts import Draft, Erasure, Found, Losses, Part
from streamtrain.store.retention import SMALL_EVENTS, CompactionPlan
from streamtrain.store.sorted_files import concatenated
from streamtrain.store.workers import Workers

BATCH_ROWS = 4_000_000
"""About so many rows are indexed for each log entry, which bounds the work that a kill loses."""
_TASK_ROWS = 500_000


class Index(Part):
    log, folder = paths.INGEST_LOG, paths.INDEX

    def files(self, commits: CommitState, ingest: IngestState) -> Iterable[StoredFile]:
        return (listed.file for listed in ingest.catalog.index)

    def find(self, draft: Draft) -> Iterator[Found]:
        for listed in draft.ingest.catalog.index:
            if (events := _read(draft, listed)) is not None:
                yield Found(listed.file, draft.door.match_ids(events["key"]))

    def erase(self, draft: Draft, erasure: Erasure) -> None:
        """Each event comes from one fact, so leaving those out is building the shard again."""
        for listed in (f for f in draft.ingest.catalog.index if erasure.concerns(f.file)):
            events = _read(draft, listed)
            if events is not None and (gone := draft.door.match_ids(events["key"]).is_erased).any():
                kept = write_index(draft.store, listed.kind, events[~gone], listed.indexed_at)
                draft.replace([listed], kept)

    def repair(self, draft: Draft, losses: Losses) -> None:
        """All of it goes, since the facts that it was built from may have changed."""
        draft.replace(draft.ingest.catalog.index)
        draft.is_index_dropped = True
        draft.notes.append("the next step builds the index again")

    def retain(self, draft: Draft) -> None:
        oldest = draft.retention.forgotten_before
        dropped: list[IndexFile] = []
        kinds: dict[str, list[IndexFile]] = defaultdict(list)
        for listed in draft.ingest.catalog.index:
            is_old = _counted_from(listed) < oldest
            (dropped if is_old else kinds[listed.kind]).append(listed)

        def merged(files: list[IndexFile]) -> list[IndexFile]:
            parts = [(read_index(draft.store, listed), listed.indexed_at) for listed in files]
            young = (events[np.maximum(events["time"], at) >= oldest] for events, at in parts)
            kept = concatenated(young, parts[0][0].dtype)
            return write_index(draft.store, files[0].kind, kept, max(f.indexed_at for f in files))

        lifetime = draft.retention.of_ids
        merges = (lifetime.merges(files, SMALL_EVENTS, _counted_from) for files in kinds.values())
        draft.compact(CompactionPlan(dropped, [*chain(*merges)]), merged)


def _counted_from(listed: IndexFile) -> int:
    """A record that came late is remembered for as long as one that came on time."""
    return max(listed.latest, listed.indexed_at)


def _read(draft: Draft, listed: IndexFile) -> Events | None:
    return draft.read(listed.file, partial(read_index, draft.store, listed))


def index_next(logs: StoreLogs, workers: Workers, through: int, trainer: int | None) -> bool:
    """Indexes a batch of the ingest entries up to `through`. False once none are left."""
    catalog, ingest = logs.ingest.state.catalog, logs.ingest.state
    done = catalog.indexed_through
    waiting = [listed for listed in catalog.landed_after(done) if listed.entry <= through]
    if not waiting or not workers.schema.id:
        return False
    last = in_groups(waiting, BATCH_ROWS)[0][-1].entry
    files = [listed for listed in waiting if listed.entry <= last]
    now = max(ingest.clock or EARLIEST, logs.commits.state.progress.moment.time)
    work = partial(_index, workers.local, now)
    written = workers.map(work, in_groups(files, _TASK_ROWS), sum(f.rows for f in files))
    is_logged = logs.append(Ingested(index_files=[*chain(*written)], indexed=(done, last)), trainer)
    return len(files) < len(waiting) or not is_logged


def in_groups(files: list[Fact], rows: int) -> list[list[Fact]]:
    before = np.cumsum([0, *(listed.rows for listed in files)])[:-1] // rows
    return [
        [f for _, f in group]
        for _, group in groupby(zip(before, files, strict=True), itemgetter(0))
    ]


def _index(workers: Workers, now: int, files: list[Fact]) -> list[IndexFile]:
    events = joined(map(workers.events, files))
    is_label = events["kind"] == REPORTED
    decided = (f for f in files if isinstance(f, EventFile) and f.stream == DECISIONS)
    decisions = concatenated(map(decisions_of, map(workers.stream_events, decided)), DECISION)
    return [
        *write_index(workers.store, "decisions", decisions, now),
        *write_index(workers.store, "records", events[~is_label], now),
        *write_index(workers.store, "labels", events[is_label], now),
        *write_index(workers.store, "labels_by_time", events[is_label], now),
    ]
