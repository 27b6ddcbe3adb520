"""The rejected records, as a part of the state."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from streamtrain.config.settings import RetentionSettings
from streamtrain.ingest.landing import LandingWriter
from streamtrain.records import times
from streamtrain.store import paths
from streamtrain.store.catalog import DeadLetterFile
from streamtrain.store.commits.log import CommitState
from streamtrain.store.door import Match
from streamtrain.store.formats import StoredFile
from streamtrain.store.ingest_log import IngestState
from streamtrain.store.parts import Draft, Erasure, Found, Losses, Part, ReadAgain
from streamtrain.store.retention import CompactionPlan, Lifetime

_SMALL_DEAD_LETTERS = 64


class LandedDeadLetters(Part):
    log, folder = paths.INGEST_LOG, paths.DEAD_LETTERS

    def __init__(self) -> None:
        self._recovered = 0

    def files(self, commits: CommitState, ingest: IngestState) -> Iterable[StoredFile]:
        return (listed.file for listed in ingest.dead_letters)

    def find(self, draft: Draft) -> Iterator[Found]:
        for listed in draft.ingest.dead_letters:
            if letters := draft.table(listed.file):
                yield Found(listed.file, _match(draft, letters))

    def erase(self, draft: Draft, erasure: Erasure) -> None:
        for listed in (f for f in draft.ingest.dead_letters if erasure.concerns(f.file)):
            letters = draft.table(listed.file)
            if letters and (gone := _match(draft, letters).is_erased).any():
                draft.replace([listed], _written(draft, letters.filter(~gone), [listed]))

    def land_again(self, draft: Draft, losses: Losses, records: ReadAgain) -> None:
        """Those that a whole file has were not read again."""
        if not (letters := records.dead_letters):
            return
        settings, damaged = draft.config.retention, losses.of(DeadLetterFile)
        if damaged or not records.is_counted:
            draft.added += _written(draft, letters, damaged)
            self._recovered += len(letters)
        elif sum(f.rows for f in draft.ingest.dead_letters) < settings.dead_letter_records:
            # Retention has not dropped these, so they had landed, and the config now rejects them.
            sent_at = np.asarray(letters["timestamp"].cast(pa.int64()))
            letters = letters.filter(sent_at > times.now() - times.micros(settings.dead_letters))
            draft.added += _written(draft, letters, [])
            was = "landed" if records.topic == draft.ingest.topic else "event"
            was = "label" if records.topic in draft.config.label_topics else was
            draft.counts.update({"dead_letter": len(letters), was: -len(letters)})
            self._recovered += len(letters)

    def repair(self, draft: Draft, losses: Losses) -> None:
        draft.replace(damaged := losses.of(DeadLetterFile))
        if self._recovered:
            draft.notes.append(f"{self._recovered:,} dead letters were read again from Kafka")
        lost = min(sum(listed.rows for listed in damaged) - self._recovered, losses.not_in_kafka)
        if lost > 0:
            draft.notes.append(f"{lost:,} dead letters that Kafka no longer has are dropped")

    def retain(self, draft: Draft) -> None:
        def merged(files: list[DeadLetterFile]) -> list[DeadLetterFile]:
            tables = [draft.store.read_table(listed.file) for listed in files]
            return _written(draft, pa.concat_tables(tables, promote_options="default"), files)

        plan = dead_letter_plan(draft.ingest.dead_letters, draft.config.retention, times.now())
        draft.compact(plan, merged)


def dead_letter_plan(
    files: Sequence[DeadLetterFile], settings: RetentionSettings, wall_clock: int
) -> CompactionPlan[DeadLetterFile]:
    kept: list[DeadLetterFile] = []
    dropped: list[DeadLetterFile] = []
    room = settings.dead_letter_records
    lifetime = Lifetime(times.micros(settings.dead_letters), wall_clock)
    for listed in sorted(files, key=lambda listed: -listed.latest):
        is_recent = listed.latest > lifetime.oldest
        (kept if is_recent and room > 0 else dropped).append(listed)
        room -= listed.rows
    return CompactionPlan(dropped, list(lifetime.merges(kept, _SMALL_DEAD_LETTERS)))


def _match(draft: Draft, letters: pa.Table) -> Match:
    writer = LandingWriter.of(draft.config, draft.workers.schema)
    return writer.through(draft.door).match_dead_letters(letters)


def _written(draft: Draft, letters: pa.Table, like: list[DeadLetterFile]) -> list[DeadLetterFile]:
    """With the times of the files that they come from, or else as if rejected now."""
    spans = [time for listed in like for time in (listed.earliest, listed.latest)] or [times.now()]
    return [DeadLetterFile.write(draft.store, letters, min(spans), max(spans))] if letters else []
