"""The ids of records whose rows have been dropped, as a part of the state.

Ids are remembered for longer than rows are kept. Without these, the index would know things that
nothing else does, and could not be built again.
"""

from collections.abc import Iterable, Iterator
from functools import partial

from streamtrain.errors import DamageError
from streamtrain.store import paths
from streamtrain.store.backends import Store
from streamtrain.store.catalog import (
    IdFile,
    Selection,
)
from streamtrain.store.commits.log import CommitState
from streamtrain.store.events import Events, events_of, joined
from streamtrain.store.formats import StoredFile
from streamtrain.store.ingest_log import IngestState
from streamtrain.store.parts import Draft, Erasure, Found, Losses, Part
from streamtrain.store.retention import SMALL_EVENTS
from streamtrain.store.workers import Workers


class RetiredIds(Part):
    log, folder = paths.INGEST_LOG, paths.IDS

    def files(self, commits: CommitState, ingest: IngestState) -> Iterable[StoredFile]:
        return (listed.file for listed in ingest.catalog.ids)

    def find(self, draft: Draft) -> Iterator[Found]:
        for listed in draft.ingest.catalog.ids:
            if (events := draft.read(listed.file, partial(listed.read, draft.store))) is not None:
                yield Found(listed.file, draft.door.match_ids(events["key"]), is_learned=True)

    def erase(self, draft: Draft, erasure: Erasure) -> None:
        for listed in (f for f in draft.ingest.catalog.ids if erasure.concerns(f.file)):
            events = draft.read(listed.file, partial(listed.read, draft.store))
            if events is not None and (gone := draft.door.match_ids(events["key"]).is_erased).any():
                draft.replace([listed], _written(draft.store, events[~gone]))

    def repair(self, draft: Draft, losses: Losses) -> None:
        draft.replace(damaged := losses.of(IdFile))
        found = joined(_unlisted(draft) if losses.has_holes else ())
        draft.added += _written(draft.store, found[~draft.door.match_ids(found["key"]).is_erased])
        if damaged and not len(found):
            draft.notes.append(
                f"the ids of {sum(listed.rows for listed in damaged):,} records past the label "
                "horizon are forgotten early, so a copy of one counts as a new record"
            )

    def retain(self, draft: Draft) -> None:
        """It follows the landed rows in the list, and takes the ids of those that they drop."""
        catalog, rules = draft.ingest.catalog, draft.retention
        leaving = [
            Selection(listed, tuple(s for s in listed.windows if rules.is_spent(s, listed.entry)))
            for listed in filter(None, map(catalog.row_file, draft.removed))
            if listed.latest >= rules.forgotten_before and draft.workers.schema.id
        ]
        work = partial(_events, draft.workers.local, rules.forgotten_before)
        events = draft.workers.map(
            work, [s for s in leaving if s.rows], sum(s.rows for s in leaving)
        )
        draft.added += _written(draft.store, joined(events))

        def merged(files: list[IdFile]) -> list[IdFile]:
            events = joined(listed.read(draft.store) for listed in files)
            return _written(draft.store, events[events["time"] >= rules.forgotten_before])

        draft.compact(rules.plan(catalog.ids, catalog, SMALL_EVENTS), merged)


def _unlisted(draft: Draft) -> Iterator[Events]:
    """A lost entry may have listed them, and Kafka is not read again for rows that old."""
    for path in draft.store.list(paths.IDS):
        if path not in draft.ingest.catalog and (file := draft.store.whole_file(path)):
            yield IdFile.events_in(draft.store.read_table(file))


def _events(workers: Workers, since: int, selection: Selection) -> Events:
    try:
        events = events_of(workers.rows_of(selection))
    except DamageError:  # a file that is due to go need not wait for a repair
        return joined([])
    return events[events["time"] >= since]


def _written(store: Store, events: Events) -> list[IdFile]:
    return [IdFile.write(store, events)] if len(events) else []
