"""Turns a window's landed rows into stored predictions and their totals, on the workers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamtrain.decisions.scoring import Scoring
from streamtrain.labels.served import with_decisions
from streamtrain.labels.weights import weighed
from streamtrain.learning.monitoring.labelling import Labeller, duplicate_hashes
from streamtrain.learning.monitoring.predictions import (
    NO_ID,
    PREDICTIONS,
    PredictionFiles,
    latest,
    predictions_of,
)
from streamtrain.learning.monitoring.totals import totals_of
from streamtrain.learning.quality.segments import SegmentValues
from streamtrain.records.keys import Keys, id_keys
from streamtrain.records.outcome_sources import NOT_TOLD
from streamtrain.records.schema_variants import sample_schema_of
from streamtrain.records.tables import TIME, event_times, with_column
from streamtrain.records.times import NEVER
from streamtrain.store.catalog import RowFile, Selection
from streamtrain.store.cutoffs import EVERY_ENTRY
from streamtrain.store.events import events_of, joined
from streamtrain.store.workers import Workers

_TASK_VALUES = 2_000_000


@dataclass(frozen=True)
class Predicted:
    files: list[RowFile]
    totals: pa.Table
    duplicated: Keys
    """The ids that have landed more than once. A duplicate may bring its record a label."""


@dataclass(frozen=True)
class WindowScoring:
    """A task can take it along."""

    workers: Workers
    scoring: Scoring
    shadow: Scoring
    labeller: Labeller
    segments: SegmentValues
    counts_rules: bool
    after_entry: int
    """Rows that had landed by this ingest entry have their predictions already."""

    def tasks(self, selections: Sequence[Selection]) -> list[list[Selection]]:
        most_rows = _TASK_VALUES // len(sample_schema_of(self.workers.schema).features)
        tasks: list[list[Selection]] = [[]]
        rows = 0
        for selection in sorted(selections, key=lambda each: each.listed.earliest):
            if rows >= most_rows:
                tasks.append([])
                rows = 0
            tasks[-1].append(selection)
            rows += selection.rows
        return tasks

    def __call__(self, selections: Sequence[Selection]) -> Predicted:
        rows, duplicated = self.predict(selections)
        files = PredictionFiles(self.workers.store, self.labeller.window.start).write(rows)
        return Predicted(files, totals_of(rows), duplicated)

    def predict(self, selections: Sequence[Selection]) -> tuple[pa.Table, Keys]:
        landed = pa.concat_tables([self.workers.no_rows(), *map(self.workers.rows_of, selections)])
        landed = landed.filter(np.asarray(landed["entry"]) > self.after_entry)
        if not landed:
            return PREDICTIONS.empty_table(), np.empty(0, np.uint64)
        config = self.scoring.config
        landed = with_decisions(landed, self.labeller.index, EVERY_ENTRY)
        if config.task != "binary":
            # Only its rules' matches are counted.
            landed = with_column(landed, "label", np.full(len(landed), np.nan, np.float32))
        has_id = np.asarray(landed["id"].is_valid())
        own = events_of(landed)
        hashes = np.zeros(len(landed), np.uint64)
        hashes[has_id] = duplicate_hashes(own)
        scored = self.scoring(weighed(landed, self.labeller.rules))
        # Nobody disputes a payment that was blocked. A later word on its outcome overrules this.
        is_blocked = self.scoring.would_have_blocked(
            scored, np.asarray(landed["outcome_source"]) == NOT_TOLD
        )
        columns = predictions_of(scored, self.counts_rules, self.segments, config) | {
            # Without an id a row cannot be erased, so it must not be traceable by its time.
            "time": pa.array(np.where(has_id, event_times(landed), self._start), TIME),
            "key": np.where(has_id, id_keys(landed), np.uint64(NO_ID)),
            "duplicate": hashes,
            "observed": np.asarray(landed["observed"]) & ~is_blocked,
            "shadow_score": self.shadow(scored.rows).scores,
            "is_counted": np.ones(len(landed), bool),
            "label": landed["label"],
            "age": np.zeros(len(landed), np.int32),
        }
        rows = pa.table({name: columns[name] for name in PREDICTIONS.names}, schema=PREDICTIONS)
        duplicates = self.labeller.index.other_copies_of(own, NEVER)
        rows = self.labeller.first(rows, landed, joined([own, duplicates]))
        return latest(rows.filter(rows["is_counted"])), np.unique(duplicates["key"])

    @property
    def _start(self) -> int:
        return self.labeller.window.start
