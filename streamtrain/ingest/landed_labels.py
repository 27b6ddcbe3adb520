"""The landed labels, as a part of the state. Once indexed, they serve to build the index again."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from streamtrain.ingest.present_records import PresentRecords
from streamtrain.records.keys import id_keys, mix
from streamtrain.records.tables import event_times, labels
from streamtrain.store import paths
from streamtrain.store.catalog import DeadLetterFile, LabelFile, label_ages
from streamtrain.store.commits.log import CommitState
from streamtrain.store.formats import StoredFile
from streamtrain.store.ingest_log import IngestState
from streamtrain.store.parts import Draft, Erasure, Found, Losses, Part, ReadAgain
from streamtrain.store.retention import SMALL_VALUES

# What a label costs to merge, in features' values.
_VALUES_A_LABEL = 8


class LandedLabels(Part):
    log, folder = paths.INGEST_LOG, paths.LABELS

    def __init__(self) -> None:
        self._present = PresentRecords(_identities)
        self._recovered = 0

    def files(self, commits: CommitState, ingest: IngestState) -> Iterable[StoredFile]:
        return (listed.file for listed in ingest.catalog.labels)

    def find(self, draft: Draft) -> Iterator[Found]:
        for listed in draft.ingest.catalog.labels:
            if reports := draft.table(listed.file):
                yield Found(listed.file, draft.door.match(reports))

    def erase(self, draft: Draft, erasure: Erasure) -> None:
        for listed in draft.ingest.catalog.labels:
            if (kept := erasure.cleared(draft, listed.file)) is not None:
                draft.replace([listed], _written(draft, kept, listed.entry))

    def land_again(self, draft: Draft, losses: Losses, records: ReadAgain) -> None:
        if not (reports := records.labels and self._lacking(draft, records.labels)):
            return
        if losses.of(LabelFile) or not records.is_counted:
            draft.added += _written(draft, reports, records.entry)
            self._recovered += len(reports)
        elif losses.of(DeadLetterFile):
            # They were dead letters, and the config now takes them.
            reports = _since(reports, draft.retention.forgotten_before)
            draft.added += _written(draft, reports, 0)
            if records.topic in draft.config.label_topics:
                draft.counts.update(label=len(reports), dead_letter=-len(reports))

    def repair(self, draft: Draft, losses: Losses) -> None:
        draft.replace(damaged := losses.of(LabelFile))
        if self._recovered:
            draft.notes.append(f"{self._recovered:,} labels were read again from Kafka")
        lost = min(sum(listed.rows for listed in damaged) - self._recovered, losses.not_in_kafka)
        if lost > 0:
            # One that came on its record was never counted apart from it.
            own = min(lost, draft.ingest.counts["label"])
            draft.counts.update(lost=own, label=-own)
            draft.notes.append(f"{lost:,} labels that Kafka no longer has are lost")

    def retain(self, draft: Draft) -> None:
        catalog, rules = draft.ingest.catalog, draft.retention

        def merged(files: list[LabelFile]) -> list[LabelFile]:
            reports = pa.concat_tables(map(draft.workers.read, files))
            entry = max(listed.entry for listed in files)
            if entry <= catalog.indexed_through:
                reports = _since(reports, rules.forgotten_before)
            return _written(draft, reports, entry)

        draft.compact(rules.plan(catalog.labels, catalog, SMALL_VALUES // _VALUES_A_LABEL), merged)

    def _lacking(self, draft: Draft, reports: pa.Table) -> pa.Table:
        files = draft.ingest.catalog.labels
        return self._present.lacking(reports, files, draft, draft.workers.read)


def _since(reports: pa.Table, oldest: int) -> pa.Table:
    return reports.filter(label_ages(reports) >= oldest)


def _identities(reports: pa.Table) -> list[int]:
    timed = mix(id_keys(reports), event_times(reports).view(np.uint64))
    timed = mix(timed, np.asarray(reports["feed"], np.uint64))
    return list(mix(timed, labels(reports).view(np.uint32).astype(np.uint64)).tolist())


def _written(draft: Draft, reports: pa.Table, entry: int) -> list[LabelFile]:
    return [LabelFile.write(draft.store, reports, entry)] if reports else []
