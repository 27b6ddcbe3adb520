"""The landed records, as a part of the state."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, takewhile

import numpy as np
import pyarrow as pa

from streamtrain.records.keys import Keys, id_keys, mix, row_keys
from streamtrain.records.tables import event_times, window_starts
from streamtrain.store import paths, retention
from streamtrain.store.catalog import (
    DeadLetterFile,
    RowFile,
    Selection,
)
from streamtrain.store.commits.log import CommitState
from streamtrain.store.cutoffs import is_taken
from streamtrain.store.formats import StoredFile
from streamtrain.store.ingest_log import IngestState
from streamtrain.store.parts import Draft, Erasure, Found, Losses, Part, ReadAgain
from streamtrain.store.retention import (
    LEAST_MERGED_ON_CLOSING,
    SMALL_VALUES,
    CompactionPlan,
    by_size,
)


class LandedRows(Part):
    log, folder = paths.INGEST_LOG, paths.ROWS

    def __init__(self) -> None:
        self._seen_through = 0
        self._touched: set[int] = set()
        """The windows that may have files to merge, so that a pass costs only what has changed."""
        self._present: Counter[int] = Counter()
        self._counted: set[StoredFile] = set()
        self._recovered: Counter[tuple[int, bool]] = Counter()
        """By window, and by whether a step has taken them."""

    def files(self, commits: CommitState, ingest: IngestState) -> Iterable[StoredFile]:
        return (listed.file for listed in ingest.catalog.rows)

    def find(self, draft: Draft) -> Iterator[Found]:
        taken, size = draft.commits.progress.taken, draft.workers.window_size
        for listed in reversed(draft.ingest.catalog.rows):
            if rows := draft.table(listed.file):
                match = draft.door.match(rows)
                starts = window_starts(rows, size)[match.is_erased]
                yield Found(listed.file, match, is_taken(taken, starts, listed.entry).any(), rows)

    def erase(self, draft: Draft, erasure: Erasure) -> None:
        for listed in draft.ingest.catalog.rows:
            if (kept := erasure.cleared(draft, listed.file)) is not None:
                draft.replace([listed], _written(draft, [kept], listed.entry))

    def land_again(self, draft: Draft, losses: Losses, records: ReadAgain) -> None:
        if not (rows := records.rows and self._lacking(draft, records.rows)):
            return
        starts = window_starts(rows, draft.workers.window_size)
        lost = [start for listed in losses.of(RowFile) for start in listed.windows]
        was_landed = np.isin(starts, lost) | (not records.is_counted)
        draft.added += _written(draft, [rows.filter(was_landed)], records.entry)
        taken = is_taken(draft.commits.progress.taken, starts, records.entry)
        self._recovered.update(
            zip(starts[was_landed].tolist(), taken[was_landed].tolist(), strict=True)
        )
        # Any other that retention has not dropped was a dead letter, and the config now takes it.
        is_new = ~was_landed & (starts > draft.retention.spent_through)
        if losses.of(DeadLetterFile):
            draft.added += _written(draft, [rows.filter(is_new)], 0)
            draft.counts.update(landed=int(is_new.sum()), dead_letter=-int(is_new.sum()))

    def repair(self, draft: Draft, losses: Losses) -> None:
        expected: Counter[tuple[int, bool]] = Counter()
        for listed in losses.of(RowFile):
            for start, rows in listed.windows.items():
                if not draft.retention.is_spent(start, listed.entry):
                    expected[
                        start, is_taken(draft.commits.progress.taken, start, listed.entry)
                    ] += rows
        draft.replace(f for f in draft.ingest.catalog.rows if not draft.is_whole(f.file))
        if recovered := self._recovered.total():
            draft.notes.append(f"{recovered:,} records were read again from Kafka")
        short = expected - self._recovered
        learned = sum(rows for (_, is_learned), rows in short.items() if is_learned)
        if lost := min(short.total() - learned, losses.not_in_kafka):
            draft.counts.update(lost=lost, landed=-lost)
            draft.notes.append(f"{lost:,} records that Kafka no longer has are counted as lost")
        if learned := min(learned, losses.not_in_kafka - lost):
            draft.notes.append(
                f"{learned:,} records that had been learned are no longer in Kafka: "
                "`explain` will not find them, and late labels reach only those in the reservoir"
            )

    def retain(self, draft: Draft) -> None:
        catalog, closed = draft.ingest.catalog, draft.commits.progress.last_closed
        new = catalog.landed_after(self._seen_through)
        touched = self._touched | {f.main_window for f in new if isinstance(f, RowFile)}
        plan = _plan(draft, touched | ({closed.window.start} if closed else set()))
        draft.compact(plan, partial(_merged, draft))
        written = (listed for listed in draft.added if isinstance(listed, RowFile))
        self._touched = {f.main_window for f in chain(written, *plan.rewritten)}
        self._seen_through = draft.ingest.entries

    def _lacking(self, draft: Draft, rows: pa.Table) -> pa.Table:
        """Those that no whole file has."""
        starts = np.unique(window_starts(rows, draft.workers.window_size)).tolist()
        for listed in chain(*map(draft.ingest.catalog.files_in, starts)):
            if listed.file not in self._counted and draft.is_whole(listed.file):
                self._counted.add(listed.file)
                own = draft.workers.read(listed)
                by_offset, by_content = _identities(own)
                is_known = np.asarray(own["offset"]) >= 0
                self._present.update(np.where(is_known, by_offset, by_content).tolist())
        is_lacking = []
        for identities in zip(*(each.tolist() for each in _identities(rows)), strict=True):
            found = next((each for each in identities if self._present[each]), None)
            is_lacking.append(found is None)
            if found is not None:
                self._present[found] -= 1
        return rows.filter(is_lacking)


def _identities(rows: pa.Table) -> tuple[Keys, Keys]:
    """Two hashes of each record: one that no config alters, and one that needs no offset."""
    times = event_times(rows).view(np.uint64)
    sent_at = np.asarray(rows["sent_at"]).view(np.uint64)
    names = np.where(rows["id"].is_valid(), id_keys(rows), sent_at)
    offsets = np.asarray(rows["offset"]).view(np.uint64)
    return mix(mix(names, offsets), times), mix(row_keys(rows), times)


def _written(draft: Draft, tables: Iterable[pa.Table], entry: int) -> list[RowFile]:
    size = draft.workers.window_size
    return [RowFile.write(draft.store, rows, size, entry) for rows in tables if rows]


def _plan(draft: Draft, touched: Iterable[int]) -> CompactionPlan[RowFile]:
    """Looks only at the oldest windows, and at those `touched` by new files or by closing."""
    catalog, rules = draft.ingest.catalog, draft.retention
    old = takewhile(lambda start: start <= rules.spent_through, catalog.windows_after(None))
    dropped, rewritten, leaving = [], [], set()
    for listed in {f.file: f for start in old for f in catalog.files_in(start)}.values():
        spent = sum(n for at, n in listed.windows.items() if rules.is_spent(at, listed.entry))
        if spent == listed.rows:
            dropped.append(listed)
        elif spent >= 0.9 * listed.rows:
            # Otherwise one record from the far future would keep its whole file.
            rewritten.append([listed])
        else:
            continue
        leaving.add(listed.file)
    closed, width = draft.commits.progress.last_closed, len(draft.workers.schema.features)
    # Within a window only, or a step would read other windows' rows along with its own.
    for start in sorted(touched):
        own = [f for f in catalog.files_in(start) if f.main_window == start]
        for side in rules.sides([f for f in own if f.file not in leaving], catalog):
            small = [listed for listed in side if listed.rows * width <= SMALL_VALUES]
            is_closed = closed and start <= closed.window.start
            if is_closed and LEAST_MERGED_ON_CLOSING <= len(small) < retention.FILES_MERGED * 2:
                rewritten.append(small)
            else:
                rewritten += by_size(small, lambda f: f.rows * width, SMALL_VALUES)
    return CompactionPlan(dropped, rewritten)


def _merged(draft: Draft, files: list[RowFile]) -> list[RowFile]:
    tables, rules = [], draft.retention
    for listed in files:
        needed = tuple(start for start in listed.windows if not rules.is_spent(start, listed.entry))
        tables.append(draft.workers.rows_of(Selection(listed, needed)))
    rows = pa.concat_tables(tables)
    is_own = window_starts(rows, draft.workers.window_size) == files[0].main_window
    parts = (rows.filter(is_own), rows.filter(~is_own))
    return _written(draft, parts, max(listed.entry for listed in files))
