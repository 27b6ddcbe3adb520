"""Brings the index up to date. A store of format 1 gains its index this way too."""

from functools import partial
from itertools import chain, groupby
from operator import itemgetter

import numpy as np

from streamtrain.records.times import EARLIEST
from streamtrain.store.catalog import IndexFile, LabelFile, RowFile
from streamtrain.store.events import REPORTED, events_of, joined
from streamtrain.store.index import write_index
from streamtrain.store.ingest_log import Ingested
from streamtrain.store.logs import StoreLogs
from streamtrain.store.workers import Workers

BATCH_ROWS = 4_000_000
"""About so many rows are indexed for each log entry, which bounds the work that a kill loses."""
_TASK_ROWS = 500_000


def index_next(logs: StoreLogs, workers: Workers, through: int, trainer: int | None) -> bool:
    """Indexes a batch of the ingest entries up to `through`. False once none are left."""
    catalog, ingest = logs.ingest.state.catalog, logs.ingest.state
    done = catalog.indexed_through
    waiting = [listed for listed in catalog.landed_after(done) if listed.entry <= through]
    if not waiting or not workers.schema.id:
        return False
    last = _grouped(waiting, BATCH_ROWS)[0][-1].entry
    files = [listed for listed in waiting if listed.entry <= last]
    now = max(ingest.clock or EARLIEST, logs.commits.state.moment.time)
    work = partial(_index, workers.local, now)
    written = workers.map(work, _grouped(files, _TASK_ROWS), sum(f.rows for f in files))
    is_logged = logs.append(Ingested(index_files=[*chain(*written)], indexed=(done, last)), trainer)
    return len(files) < len(waiting) or not is_logged


def _grouped(files: list[RowFile | LabelFile], rows: int) -> list[list[RowFile | LabelFile]]:
    before = np.cumsum([0, *(listed.rows for listed in files[:-1])]) // rows
    return [
        [f for _, f in group]
        for _, group in groupby(zip(before, files, strict=True), itemgetter(0))
    ]


def _index(workers: Workers, now: int, files: list[RowFile | LabelFile]) -> list[IndexFile]:
    events = joined(events_of(workers.read(listed), listed.entry) for listed in files)
    is_label = events["kind"] == REPORTED
    return [
        *write_index(workers.store, "records", events[~is_label], now),
        *write_index(workers.store, "labels", events[is_label], now),
        *write_index(workers.store, "labels_by_time", events[is_label], now),
    ]
