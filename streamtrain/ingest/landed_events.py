"""The further streams' landed events, as a part of the state. They fill new aggregates."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter

import numpy as np
import pyarrow as pa

from streamtrain.ingest.present_records import PresentRecords
from streamtrain.records.keys import mix
from streamtrain.records.tables import event_times
from streamtrain.store import paths
from streamtrain.store.catalog import DeadLetterFile, EventFile
from streamtrain.store.commits.log import CommitState
from streamtrain.store.formats import StoredFile
from streamtrain.store.ingest_log import IngestState
from streamtrain.store.parts import Draft, Erasure, Found, Losses, Part, ReadAgain
from streamtrain.store.retention import SMALL_EVENTS, CompactionPlan


class LandedEvents(Part):
    log, folder = paths.INGEST_LOG, paths.EVENTS

    def __init__(self) -> None:
        self._present: dict[str, PresentRecords] = defaultdict(lambda: PresentRecords(_identities))
        self._recovered = 0

    def files(self, commits: CommitState, ingest: IngestState) -> Iterable[StoredFile]:
        return (listed.file for listed in ingest.catalog.events)

    def find(self, draft: Draft) -> Iterator[Found]:
        for listed in draft.ingest.catalog.events:
            if events := draft.table(listed.file):
                yield Found(listed.file, draft.door.match_events(events, listed.keys))

    def erase(self, draft: Draft, erasure: Erasure) -> None:
        for listed in draft.ingest.catalog.events:
            if erasure.concerns(listed.file) and (events := draft.table(listed.file)):
                is_erased = draft.door.match_events(events, listed.keys).is_erased
                if is_erased.any():
                    draft.replace([listed], _written(draft, events.filter(~is_erased), listed))

    def land_again(self, draft: Draft, losses: Losses, records: ReadAgain) -> None:
        keys = {stream.name: stream.keys for stream in draft.workers.schema.streams}
        for name, read in records.events.items():
            if not (events := self._lacking(draft, name, read)):
                continue
            if any(lost.stream == name for lost in losses.of(EventFile)) or not records.is_counted:
                draft.added.append(
                    EventFile.write(draft.store, events, name, keys.get(name, ()), records.entry)
                )
                self._recovered += len(events)
            elif losses.of(DeadLetterFile):
                # They were dead letters, and the config now takes them.
                events = events.filter(event_times(events) >= draft.retention.forgotten_before)
                if events:
                    draft.added.append(
                        EventFile.write(draft.store, events, name, keys.get(name, ()))
                    )
                    draft.counts.update(event=len(events), dead_letter=-len(events))

    def repair(self, draft: Draft, losses: Losses) -> None:
        draft.replace(damaged := losses.of(EventFile))
        if self._recovered:
            draft.notes.append(f"{self._recovered:,} events were read again from Kafka")
        lost = min(sum(listed.rows for listed in damaged) - self._recovered, losses.not_in_kafka)
        if lost > 0:
            draft.counts.update(lost=lost, event=-lost)
            draft.notes.append(f"{lost:,} events that Kafka no longer has are lost")

    def retain(self, draft: Draft) -> None:
        activity, oldest = draft.ingest.catalog.activity, draft.retention.forgotten_before
        dropped = []
        alike: dict[object, list[EventFile]] = {}
        for listed in draft.ingest.catalog.events:
            if listed.latest < oldest and (
                not activity.layout or listed.entry <= activity.published
            ):
                dropped.append(listed)
            else:
                alike.setdefault((listed.stream, listed.keys), []).append(listed)

        def merged(files: list[EventFile]) -> list[EventFile]:
            # A change of config may have added a field.
            events = pa.concat_tables(
                map(draft.workers.stream_events, files), promote_options="permissive"
            )
            return _written(draft, events, max(files, key=attrgetter("entry")))

        groups = (draft.retention.of_ids.merges(own, SMALL_EVENTS) for own in alike.values())
        draft.compact(CompactionPlan(dropped, [group for own in groups for group in own]), merged)

    def _lacking(self, draft: Draft, stream: str, events: pa.Table) -> pa.Table:
        files = (listed for listed in draft.ingest.catalog.events if listed.stream == stream)
        return self._present[stream].lacking(events, files, draft, draft.workers.stream_events)


def _identities(events: pa.Table) -> list[int]:
    offsets = np.asarray(events["offset"]).view(np.uint64)
    return list(mix(offsets, event_times(events).view(np.uint64)).tolist())


def _written(draft: Draft, events: pa.Table, like: EventFile) -> list[EventFile]:
    return (
        [EventFile.write(draft.store, events, like.stream, like.keys, like.entry)] if events else []
    )
