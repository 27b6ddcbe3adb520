"""A step's first pass over a window: join its labels, score it, and sum it up."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.boosting.model import Scores
from streamtrain.config.settings import Config
from streamtrain.decisions.scoring import Scoring
from streamtrain.labels.advice import count_delays
from streamtrain.labels.join import LabelJoin
from streamtrain.labels.standing import Labels
from streamtrain.labels.weights import Completeness, Outlook
from streamtrain.learning.quality.evaluation import ScoreTotals, totals_of
from streamtrain.learning.quality.segments import SegmentValues, parts_of
from streamtrain.records.keys import Keys, keys_of
from streamtrain.records.profile import single_scores
from streamtrain.records.schema import Schema
from streamtrain.records.spans import Spans, is_excluded
from streamtrain.records.tables import event_times, labels, weights_of, window_starts, with_column
from streamtrain.store.commits.entries import Window
from streamtrain.store.commits.measurements import RowCounts

SCORE_UNITS = 2**32
"""Scores are summed as whole numbers of these, so that no sum depends on the shards."""

_MEASURED = {"label", "amount", "weight", "threshold", "override", "matched"}
_TIME_SLOTS, _TIE_SLOTS = 256, 16


def score_column(scores: Scores) -> pa.Array:
    if scores.ndim == 1:
        return pa.array(scores)
    return pa.FixedSizeListArray.from_arrays(scores.ravel(), scores.shape[1])


def scores_of(rows: pa.Table) -> Scores:
    column = rows["score"].combine_chunks()
    if pa.types.is_floating(column.type):
        return np.asarray(column, np.float32)
    return np.asarray(column.flatten(), np.float32).reshape(len(column), column.type.list_size)


def as_served(rows: pa.Table, scores: Scores) -> Scores:
    """The score that each row was really given, or failing that its live version's."""
    given = np.asarray(rows["served_score"], np.float32)
    return np.where(np.isnan(given), scores, given)


class SegmentTotals(dict[tuple[str, str], ScoreTotals]):
    def __add__(self, other: "SegmentTotals") -> "SegmentTotals":
        return SegmentTotals(self | {k: self.get(k, ScoreTotals()) + v for k, v in other.items()})


@dataclass(frozen=True)
class WindowSummary:
    """A window's counts and score totals, bounded in size however many rows it has."""

    counts: RowCounts
    recomputed: ScoreTotals
    served: ScoreTotals
    expected_scores: int
    unscored: int
    """Of the rows that should have come with their served score, those that did not."""
    slots: NDArray[np.int64]
    """How many rows are fit to learn, in each of `slots_of`'s slots."""
    learnable: ScoreTotals
    """Totals, without histograms, of the rows that are fit to learn and were scored."""
    positives: int
    weighted: NDArray[np.float64]
    """Of the rows that are fit to learn: their weights, the positives' weights and those squared,
    and their scores by weights and by squared weights."""
    scored_negatives: int
    negative_score_units: int
    by_window: Counter[tuple[int, float]]
    """In a binary task, the rows that are not excluded, by window and label. -1 is unlabelled."""
    fraud_delays: Counter[int]
    repeats: tuple[Keys, ...]
    """The keys of records that an earlier step took, and that have come again."""
    segments: SegmentTotals

    def __add__(self, other: "WindowSummary") -> "WindowSummary":
        return WindowSummary(
            *(getattr(self, f.name) + getattr(other, f.name) for f in fields(self))
        )


def _weighted(weights: NDArray[np.float64], known: Labels, scores: Scores) -> NDArray[np.float64]:
    parts = (
        known == 1,
        weights * (known == 1),
        np.nan_to_num(scores),
        weights * np.nan_to_num(scores),
    )
    return np.array([weights.sum(), *(weights @ part for part in parts)])


def slots_of(rows: pa.Table, window: Window) -> NDArray[np.int64]:
    """Orders rows by time, and those of about one time by their keys."""
    elapsed = np.maximum(event_times(rows) - window.start, 0) / (window.end - window.start)
    ties = (keys_of(rows) % np.uint64(_TIE_SLOTS)).astype(np.int64)
    return np.asarray((elapsed * _TIME_SLOTS).astype(np.int64) * _TIE_SLOTS + ties)


@dataclass(frozen=True)
class Scan:
    schema: Schema
    window: Window
    join_labels: LabelJoin
    live: Scoring
    exclusions: Spans
    completeness: Completeness | None
    """How many of its labels a window usually has when it matures."""
    config: Config
    segments: SegmentValues
    outlooks: Mapping[str, Outlook | None] = field(default_factory=dict)
    """For each set of scores, once a first summary has shown what its labels say."""

    def looking_ahead(self, summary: WindowSummary) -> "Scan | None":
        """A scan whose totals allow for the frauds that are yet to be reported, if any are."""
        if (known := self.completeness) is None:
            return None
        totals = {"live": summary.recomputed, "served": summary.served}
        found = {name: each.outlook(known) for name, each in totals.items()}
        return replace(self, outlooks=found) if any(found.values()) else None

    def prepare(self, shard: pa.Table) -> pa.Table:
        """The distinct rows, with their label, key and score."""
        scored = self.live(self.join_labels(shard))
        rows = with_column(scored.with_outcomes(), "score", score_column(scored.scores))
        if self.live.rulebook or self.live.are_flags_served:
            # Nobody disputes a payment that was blocked.
            is_unknown = self.live.would_have_blocked(scored, np.asarray(rows["is_presumed"]))
            rows = with_column(rows, "label", np.where(is_unknown, np.float32("nan"), labels(rows)))
        # A registered file's last window is the stream's only from where the file ends.
        rows = with_column(rows, "is_repeat", pc.or_(rows["is_repeat"], self._is_skipped(rows)))
        return with_column(rows, "excluded", is_excluded(rows, self.exclusions))

    def _is_skipped(self, rows: pa.Table) -> NDArray[np.bool_]:
        return event_times(rows) < self.join_labels.now.registered_until

    def summarise(self, rows: pa.Table) -> WindowSummary:
        is_repeat = np.asarray(rows["is_repeat"])
        is_skipped = self._is_skipped(rows)
        repeats = keys_of(rows)[is_repeat & ~is_skipped]
        rows = rows.filter(~is_repeat) if is_repeat.any() else rows
        task, scores, known = self.schema.task, scores_of(rows), labels(rows)
        is_labelled, is_late = ~np.isnan(known), event_times(rows) < self.window.start
        is_learnable = is_labelled & ~np.asarray(rows["excluded"])
        is_scored = is_labelled & ~np.isnan(single_scores(scores))
        weights, totals = weights_of(rows), partial(self._totals, rows)
        given = np.asarray(rows["served_score"], np.float32)
        should_be_served = is_labelled & ~is_late & self.config.reads_served_scores
        served = as_served(rows, scores) if self.config.reads_served_scores else scores
        is_checked = is_scored & is_learnable & (task == "binary")
        negative_scores = scores[is_checked & (known == 0)].astype(np.float64)
        return WindowSummary(
            counts=RowCounts(
                rows=rows.num_rows,
                late=int(is_late.sum()),
                unlabelled=int((~is_labelled).sum()),
                excluded=int((is_labelled & ~is_learnable).sum()),
                skipped=int(is_skipped.sum()),
            ),
            recomputed=totals(scores, is_scored),
            served=totals(served, should_be_served, "served"),
            expected_scores=int(should_be_served.sum()),
            unscored=int(np.isnan(given[should_be_served]).sum()),
            slots=np.bincount(
                slots_of(rows, self.window)[is_learnable], minlength=_TIME_SLOTS * _TIE_SLOTS
            ),
            learnable=ScoreTotals(
                rows=int(is_checked.sum()),
                predicted=self._predicted(scores[is_checked], weights[is_checked]),
                weight=float(weights[is_checked].sum()),
            ),
            positives=int((known[is_learnable] == 1).sum()),
            weighted=_weighted(
                weights[is_learnable], known[is_learnable], single_scores(scores)[is_learnable]
            ),
            scored_negatives=len(negative_scores),
            negative_score_units=int((negative_scores * SCORE_UNITS).astype(np.int64).sum()),
            by_window=self._by_window(rows) if task == "binary" else Counter(),
            fraud_delays=count_delays(np.asarray(rows["fraud_delay"]))
            if task == "binary"
            else Counter(),
            repeats=(repeats,),
            segments=SegmentTotals(
                {key: totals(scores, is_scored & own) for key, own in parts_of(rows, self.segments)}
            ),
        )

    def _totals(
        self, rows: pa.Table, scores: Scores, counts: NDArray[np.bool_], whose: str = "live"
    ) -> ScoreTotals:
        if not counts.any():
            return ScoreTotals()
        rows = rows.select(sorted(_MEASURED.intersection(rows.column_names))).filter(counts)
        return totals_of(rows, scores[counts], labels(rows), self.config, self.outlooks.get(whose))

    def _predicted(self, scores: Scores, weights: NDArray[np.float64]) -> float:
        """The frauds that these scores lead one to expect among the labels that have come."""
        known = self.completeness
        return float(weights @ single_scores(known.as_reported(scores) if known else scores))

    def _by_window(self, rows: pa.Table) -> Counter[tuple[int, float]]:
        starts = window_starts(rows, self.window.end - self.window.start)
        table = pa.table({"start": starts, "label": np.nan_to_num(labels(rows), nan=-1)})
        groups = table.filter(pc.invert(rows["excluded"])).group_by(
            ["start", "label"], use_threads=False
        )
        found = groups.aggregate([([], "count_all")]).to_pylist()
        return Counter({(row["start"], row["label"]): row["count_all"] for row in found})
