"""Activity as parts of the state: the event log, which is facts, and what is derived from it."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate
from operator import attrgetter

from msgspec.structs import replace

from streamtrain.features.aggregates.checkpointing import Checkpointer
from streamtrain.features.aggregates.erasing import DerivedEraser, LogEraser
from streamtrain.features.aggregates.event_log import EventLog, alike
from streamtrain.features.aggregates.filling import Filling
from streamtrain.features.aggregates.guard import Guard
from streamtrain.features.aggregates.joining import Joining, LabelFinder
from streamtrain.features.aggregates.layout import within_reach
from streamtrain.features.aggregates.news import News
from streamtrain.features.aggregates.restating import first_landed, restate
from streamtrain.records.aggregates import PAYMENTS
from streamtrain.records.times import DAY, EARLIEST, micros
from streamtrain.store import paths
from streamtrain.store.activity import COLUMNS, ActivityFile, ActivityState
from streamtrain.store.catalog import Catalog, EventFile, LabelFile, RowFile
from streamtrain.store.commits.log import CommitState
from streamtrain.store.formats import StoredFile
from streamtrain.store.indexing import in_groups
from streamtrain.store.ingest_log import IngestState
from streamtrain.store.parts import Draft, Erasure, Found, Losses, Part
from streamtrain.store.retention import Lifetime
from streamtrain.store.sorted_files import concatenated

KEPT_FOR = 180 * DAY
"""By then a payment is left with one part in 400 in a sum of 30 days."""
_SMALL_RECORDS = 16_384
# The log's end is where so many payments have been, so that a few wrong times expire nothing.
_PAYMENTS_THAT_DECIDE = 1000


class StoredEventLog(Part):
    log, folder = paths.INGEST_LOG, paths.EVENT_LOG

    def files(self, commits: CommitState, ingest: IngestState) -> Iterable[StoredFile]:
        return (listed.file for listed in _facts(ingest.catalog.activity))

    def find(self, draft: Draft) -> Iterator[Found]:
        if draft.activity.layout:
            yield from LogEraser(draft, _log(draft), _oldest(draft)).find()

    def erase(self, draft: Draft, erasure: Erasure) -> None:
        if draft.activity.layout:
            log = _log(draft)
            LogEraser(draft, log, _oldest(draft)).erase(erasure)
            draft.activity = log.state

    def repair(self, draft: Draft, losses: Losses) -> None:
        damaged = [listed for listed in _facts(draft.activity) if not draft.is_whole(listed.file)]
        layout, workers = draft.activity.layout, draft.workers
        if not (layout and (damaged or losses.has_holes)):
            return
        log, catalog = _log(draft), _mended(draft)
        log.drop(damaged)
        log.update(layout=replace(layout, log=within_reach(layout.log, workers.schema)))
        files = [f for f in catalog.landed_after(0) if f.entry <= log.state.published]

        def parts() -> Iterator[News]:
            for group in in_groups(files, workers.events_at_a_time):
                yield News.together(News.of_file(listed, workers, log.layout) for listed in group)

        labels, memory = LabelFinder.of(catalog, workers), micros(draft.config.id_memory)
        restate(Joining(log, labels, draft.door, memory, batch=0), parts)
        draft.activity = replace(log.state, layout=layout)
        draft.notes.append(
            "activity's event log is written again from what is landed; if it lacks older events "
            "now, `backfill` can bring them back"
        )

    def retain(self, draft: Draft) -> None:
        if not draft.activity.layout:
            return
        log, of_events = _log(draft), _lifetime(draft)
        # By then the index has forgotten the id, so no payment that lands could be theirs.
        of_waiting = Lifetime(micros(draft.config.id_memory), of_events.now)
        waiting = {stream.waiting.name for stream in log.layout.streams}

        def lifetime(listed: ActivityFile) -> Lifetime:
            return of_waiting if listed.kind in waiting else of_events

        log.drop(listed for listed in _facts(log.state) if listed.latest < lifetime(listed).oldest)
        for files in alike(listed for listed in _facts(log.state) if draft.is_whole(listed.file)):
            for group in lifetime(files[0]).merges(files, _SMALL_RECORDS):
                _merge(draft, log, group)
        draft.activity = log.state


class StoredCheckpoint(Part):
    """The tables' states, the key index and the rows' columns. All can be built again."""

    log, folder = paths.INGEST_LOG, paths.ACTIVITY

    def files(self, commits: CommitState, ingest: IngestState) -> Iterable[StoredFile]:
        state = ingest.catalog.activity
        return [*state.checkpoint.files(), *(f.file for f in state.files if not f.is_in_the_log)]

    def find(self, draft: Draft) -> Iterator[Found]:
        if draft.activity.layout:
            yield from DerivedEraser(draft, _log(draft), _oldest(draft)).find()

    def erase(self, draft: Draft, erasure: Erasure) -> None:
        """Other rows keep the columns that they were served."""
        if not draft.activity.layout:
            return
        log = _log(draft)
        DerivedEraser(draft, log, _oldest(draft)).erase(erasure)
        # A damaged file is deleted unread, and no state may keep what it may have had.
        damaged = [f for f in _facts(log.state) if not draft.is_whole(f.file)]
        derived = (*log.state.checkpoint.files(), *(f.file for f in log.state.files if f.by))
        if damaged or not draft.is_whole(*derived):
            log.drop(damaged)
            _filling(draft, log).rebuild()
            log.update(files=(*log.state.files, *damaged))
        log.clear_cache()
        draft.activity = log.state

    def repair(self, draft: Draft, losses: Losses) -> None:
        logged = draft.activity_before
        columns = (listed.file for listed in logged.files if listed.kind == COLUMNS)
        has_columns = draft.activity is logged and draft.is_whole(*columns)
        derived = (*logged.checkpoint.files(), *(f.file for f in logged.files if f.by))
        if logged.layout and not (has_columns and draft.is_whole(*derived)):
            log = _log(draft)
            _filling(draft, log).rebuild(with_columns=not has_columns)
            draft.activity = log.state
            draft.notes.append("activity is built again from its event log")

    def retain(self, draft: Draft) -> None:
        if layout := draft.activity.layout:
            log, oldest = _log(draft), _oldest(draft)
            log.drop(listed for listed in log.state.files if listed.by and listed.latest < oldest)
            if draft.commits.progress.windows > layout.refills_samples_through:
                start = first_landed(draft.ingest.catalog)
                log.drop(listed for listed in log.files(COLUMNS) if listed.latest < start)
            draft.activity = log.state


def _facts(state: ActivityState) -> list[ActivityFile]:
    return [listed for listed in state.files if listed.is_in_the_log]


def _log(draft: Draft) -> EventLog:
    return EventLog(draft.store, draft.activity, draft.workers.on_progress)


def _merge(draft: Draft, log: EventLog, files: list[ActivityFile]) -> None:
    """Unless one of them turns out to be damaged."""
    read = [draft.read(listed.file, partial(log.read_as_written, listed)) for listed in files]
    whole = [events for events in read if events is not None]
    if len(whole) == len(files):
        log.drop(files)
        log.write(files[0].kind, concatenated(whole, whole[0].dtype), log.source_of(files[0]))


def _end(log: EventLog) -> int:
    newest = sorted(log.files(PAYMENTS), key=attrgetter("latest"), reverse=True)
    counts = zip(newest, accumulate(listed.rows for listed in newest), strict=True)
    return next((f.earliest for f, rows in counts if rows >= _PAYMENTS_THAT_DECIDE), EARLIEST)


def _lifetime(draft: Draft) -> Lifetime:
    log = _log(draft)
    return Lifetime(_kept_for(draft), min(_end(log), log.state.checkpoint.through))


def _oldest(draft: Draft) -> int:
    """Files that end before this time expire."""
    return _lifetime(draft).oldest


def _kept_for(draft: Draft) -> int:
    """A payment also stays while a label may come for it, and while its row is landed."""
    layout = draft.activity.layout
    assert layout is not None
    aggregates = [each for table in layout.tables for each in table.aggregates]
    for_sums = (max(KEPT_FOR, 2 * each.span) + each.delay for each in aggregates)
    return max(KEPT_FOR, draft.retention.remembered_for, *for_sums)


def _filling(draft: Draft, log: EventLog) -> Filling:
    guard = Guard.of(draft.commits, draft.ingest.catalog, draft.config)
    checkpointer = Checkpointer(log, draft.workers, guard, draft.config.retention.entity_keys)
    return Filling(checkpointer, first_landed(_mended(draft)))


def _mended(draft: Draft) -> Catalog:
    """The landed files as the draft leaves them. Those with no entry yet are published later."""
    gone = set(draft.removed)
    files = (*draft.ingest.catalog.files, *draft.added)
    facts = (f for f in files if isinstance(f, RowFile | LabelFile | EventFile) and f.entry)
    return Catalog(listed for listed in facts if listed.file.path not in gone)
