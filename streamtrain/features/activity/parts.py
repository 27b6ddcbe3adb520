"""Activity as parts of the state: the trail, which is facts, and what is derived from it."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate
from operator import attrgetter

import numpy as np
from msgspec.structs import replace

from streamtrain.features.activity.channels import channels_of
from streamtrain.features.activity.guard import Guard
from streamtrain.features.activity.restating import first_landed, restate
from streamtrain.features.activity.settling import Settling, runs_of
from streamtrain.features.activity.trail import Trail, match
from streamtrain.records.times import DAY
from streamtrain.store import paths
from streamtrain.store.activity import ActivityFile, ActivityState
from streamtrain.store.catalog import Catalog, LabelFile, RowFile
from streamtrain.store.commits.log import CommitState
from streamtrain.store.door import Match
from streamtrain.store.formats import StoredFile
from streamtrain.store.ingest_log import IngestState
from streamtrain.store.parts import Draft, Erasure, Found, Losses, Part
from streamtrain.store.retention import by_size

KEPT_FOR = 180 * DAY
"""By then a payment is left with one part in 400 in a sum of 30 days."""
_SMALL_RECORDS = 16_384
# The trail's end is where so many payments have been, so that a few wrong times expire nothing.
_PAYMENTS_THAT_DECIDE = 1000


class StoredTrail(Part):
    log, folder = paths.INGEST_LOG, paths.TRAIL

    def files(self, commits: CommitState, ingest: IngestState) -> Iterable[StoredFile]:
        return (listed.file for listed in _facts(ingest.catalog.activity))

    def find(self, draft: Draft) -> Iterator[Found]:
        return _find(draft, _facts(draft.activity))

    def erase(self, draft: Draft, erasure: Erasure) -> None:
        _erase(draft, erasure, _facts(draft.activity))

    def repair(self, draft: Draft, losses: Losses) -> None:
        damaged = [listed for listed in _facts(draft.activity) if not draft.is_whole(listed.file)]
        if not (draft.activity.layout and (damaged or losses.has_holes)):
            return
        trail = _trail(draft)
        trail.drop(damaged)
        restate(trail, _mended(draft), draft.workers, draft.door, draft.config)
        draft.activity = trail.state
        draft.notes.append(
            "activity's trail is written again from the landed rows; if it lacks older payments "
            "now, `fit --register` can bring them back"
        )

    def retain(self, draft: Draft) -> None:
        if not draft.activity.layout:
            return
        trail = _trail(draft)
        newest = sorted(trail.files("payments"), key=attrgetter("latest"), reverse=True)
        counts = zip(newest, accumulate(listed.rows for listed in newest), strict=True)
        end = next((f.earliest for f, rows in counts if rows >= _PAYMENTS_THAT_DECIDE), None)
        if end is not None:
            oldest = min(end, trail.state.sums.through) - KEPT_FOR - trail.layout.label_delay
            trail.drop(f for f in _facts(trail.state) if f.latest < oldest)
        for kind in ("payments", "labels"):
            whole = [listed for listed in trail.files(kind) if draft.is_whole(listed.file)]
            for group in by_size(whole, attrgetter("rows"), _SMALL_RECORDS):
                parts = [draft.read(f.file, partial(trail.read, kind, [f])) for f in group]
                if draft.is_whole(*(listed.file for listed in group)):
                    trail.drop(group)
                    trail.write(kind, trail.joined(kind, (p for p in parts if p is not None)))
        draft.activity = trail.state


class StoredSums(Part):
    """With the rows' columns. All of it can be built again."""

    log, folder = paths.INGEST_LOG, paths.ACTIVITY

    def files(self, commits: CommitState, ingest: IngestState) -> Iterable[StoredFile]:
        state = ingest.catalog.activity
        return [*state.sums.files(), *(listed.file for listed in _columns(state))]

    def find(self, draft: Draft) -> Iterator[Found]:
        yield from _find(draft, _columns(draft.activity))
        layout, runs = draft.activity.layout, draft.activity.sums.runs
        for key in draft.commits.erasures.pending_keys:
            if layout and key.fields in layout.keys:
                channel = channels_of(layout)["paid", (layout.keys.index(key.fields),)]
                find, sought = runs_of(draft.store, channel).files.find, np.array([key.hash], "u8")
                for listed in (f for run in runs.get(channel.name, ()) for f in run.files):
                    found = draft.read(listed.file, partial(find, [listed], sought))
                    if found is not None and len(found):
                        yield Found(listed.file, Match(np.ones(1, bool), {key.hash}))

    def erase(self, draft: Draft, erasure: Erasure) -> None:
        """Other rows keep the columns that they were served."""
        is_changed = _facts(draft.activity) != _facts(draft.activity_before)
        is_changed |= any(file.path in erasure.hit for file in draft.activity.sums.files())
        _erase(draft, erasure, _columns(draft.activity))
        # A damaged file is deleted unread, and the sums must not keep what it may have had.
        damaged = [listed for listed in _facts(draft.activity) if not draft.is_whole(listed.file)]
        if is_changed or damaged:
            trail = _trail(draft)
            trail.drop(damaged)
            _settling(draft, trail).rebuild()
            draft.activity = replace(trail.state, files=draft.activity.files)

    def repair(self, draft: Draft, losses: Losses) -> None:
        logged = draft.activity_before
        has_columns = draft.activity is logged and draft.is_whole(
            *(f.file for f in _columns(logged))
        )
        if logged.layout and not (has_columns and draft.is_whole(*logged.sums.files())):
            trail, start = _trail(draft), None if has_columns else first_landed(_mended(draft))
            _settling(draft, trail).rebuild(columns_from=start)
            draft.activity = trail.state
            draft.notes.append("activity is built again from its trail")

    def retain(self, draft: Draft) -> None:
        if draft.activity.layout:
            trail, start = _trail(draft), first_landed(draft.ingest.catalog)
            trail.drop(listed for listed in trail.files("columns") if listed.latest < start)
            draft.activity = trail.state


def _facts(state: ActivityState) -> list[ActivityFile]:
    return [listed for listed in state.files if listed.kind != "columns"]


def _columns(state: ActivityState) -> list[ActivityFile]:
    return [listed for listed in state.files if listed.kind == "columns"]


def _trail(draft: Draft) -> Trail:
    return Trail(draft.store, draft.activity, draft.workers.on_progress)


def _settling(draft: Draft, trail: Trail) -> Settling:
    guard = Guard.of(draft.commits, draft.ingest.catalog, draft.config)
    return Settling(trail, guard, draft.config.retention.entity_keys)


def _find(draft: Draft, files: list[ActivityFile]) -> Iterator[Found]:
    trail = _trail(draft)
    for listed in files:
        records = draft.read(listed.file, partial(trail.read, listed.kind, [listed]))
        if records is not None:
            yield Found(listed.file, match(draft.door, records, trail.layout))


def _erase(draft: Draft, erasure: Erasure, files: list[ActivityFile]) -> None:
    trail = _trail(draft)
    for listed in (each for each in files if erasure.concerns(each.file)):
        remove = partial(
            trail.remove, listed, lambda r: match(draft.door, r, trail.layout).is_erased
        )
        draft.read(listed.file, remove)
    draft.activity = trail.state


def _mended(draft: Draft) -> Catalog:
    """The landed files as the draft leaves them. Those with no entry yet are published later."""
    gone = set(draft.removed)
    files = (*draft.ingest.catalog.files, *draft.added)
    facts = (f for f in files if isinstance(f, RowFile | LabelFile) and f.entry)
    return Catalog(listed for listed in facts if listed.file.path not in gone)
