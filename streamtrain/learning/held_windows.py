"""The rows that the label check holds, as a part of the state."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from streamtrain.labels.rules import LabelRules
from streamtrain.learning.sampling.stored_samples import cleared_sample
from streamtrain.records.key_sets import is_among
from streamtrain.records.tables import with_column
from streamtrain.records.times import iso
from streamtrain.store import paths
from streamtrain.store.commits.entries import HeldWindow
from streamtrain.store.commits.log import CommitState
from streamtrain.store.events import COPY, events_of, joined
from streamtrain.store.formats import StoredFile
from streamtrain.store.ingest_log import IngestState
from streamtrain.store.parts import Draft, Erasure, Found, Losses, Part


class HeldWindows(Part):
    log, folder = paths.COMMIT_LOG, paths.SAMPLES

    def files(self, commits: CommitState, ingest: IngestState) -> Iterable[StoredFile]:
        return (held.rows for held in commits.held.all)

    def find(self, draft: Draft) -> Iterator[Found]:
        for held in draft.commits.held.all:
            if rows := draft.table(held.rows):
                yield Found(held.rows, draft.door.match(rows), held.is_late, rows)

    def erase(self, draft: Draft, erasure: Erasure) -> None:
        _change(draft, lambda held: replace(held, rows=cleared_sample(draft, erasure, held.rows)))

    def repair(self, draft: Draft, losses: Losses) -> None:
        gone = (held for held in draft.commits.held.all if not draft.is_whole(held.rows))
        draft.notes += (f"the held window of {iso(held.start)} is discarded" for held in gone)
        _change(draft, lambda held: held if draft.is_whole(held.rows) else None)

    def upgrade(self, draft: Draft) -> None:
        _change(draft, lambda held: _relabelled(draft, held) if held.has_old_labels else held)


def _relabelled(draft: Draft, held: HeldWindow) -> HeldWindow:
    if (rows := draft.table(held.rows)) is None:
        return held
    if not rows["id"].null_count:
        own = events_of(rows)
        own["kind"] = COPY
        tables = ((draft.table(f.file), f.entry) for f in draft.ingest.catalog.labels)
        reports = (events_of(table, entry) for table, entry in tables if table)
        events = joined([own, *(each[is_among(each["key"], own["key"])] for each in reports)])
        moment = draft.commits.progress.moment
        known = LabelRules.of(draft.config).label_at(own, events, moment, within_horizon=True)
        rows = with_column(rows, "label", known)
    draft.notes.append(f"the held window of {iso(held.start)} has the labels that came since")
    file = draft.store.write_table(paths.landed(paths.SAMPLES), rows)
    return replace(held, rows=file, has_old_labels=False)


def _change(draft: Draft, change: Callable[[HeldWindow], HeldWindow | None]) -> None:
    draft.commits = replace(draft.commits, held=draft.commits.held.changed(change))
