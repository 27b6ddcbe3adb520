"""Measures scores against labels, through totals that merge."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import NDArray

from streamtrain.boosting.model import Scores
from streamtrain.config.settings import Config, Task
from streamtrain.decisions.flagging import would_flag
from streamtrain.decisions.histogram import ScoreHistogram
from streamtrain.decisions.money import DecisionTotals, Outcomes
from streamtrain.labels.standing import Labels
from streamtrain.labels.weights import Completeness, Outlook
from streamtrain.records.profile import single_scores
from streamtrain.records.tables import Floats, weights_of
from streamtrain.store.commits.measurements import Quality

_LEAST_CHANCE = float(np.finfo(np.float32).eps)
_LEAST_SAY = 0.1
# A fraud that is yet to be reported makes these wrong. It only makes the AUC and recall less sure.
_COUNTING_FRAUDS = (
    *("average_precision", "log_loss", "calibration", "review_precision", "review_recall"),
    *("fraud_amount", "fraud_amount_caught", "money"),
)


def losses(task: Task, scores: Scores, labels: NDArray[np.float32]) -> NDArray[np.float64]:
    """Each row's log loss, or in a regression its squared error."""
    exact = scores.astype(np.float64)
    if task == "regression":
        return np.square(exact - labels)
    if task == "binary":
        chances = np.where(labels == 1, exact, 1 - exact)
    else:
        chances = exact[np.arange(len(labels)), labels.astype(np.int64)]
    return np.asarray(-np.log(np.clip(chances, _LEAST_CHANCE, 1 - _LEAST_CHANCE)))


def standard_error(gains: Floats, starts: NDArray[np.int64]) -> float:
    """Of their sum: by row, or by window if that is larger, since a window's rows share luck."""
    by_window = np.bincount(np.unique(starts, return_inverse=True)[1], gains - gains.mean())
    spread = by_window @ by_window * len(by_window) / max(len(by_window) - 1, 1)
    return float(np.sqrt(max(spread, gains.var() * len(gains))))


@dataclass(frozen=True)
class ScoreTotals:
    rows: int = 0
    loss: float = 0
    predicted: float = 0
    actual: float = 0
    histograms: tuple[ScoreHistogram, ...] = ()
    """One for a binary task, one for each class of a multiclass one, none for regression."""
    weight: float = 0
    """The payments that the rows stand for. Every sum but `rows` is weighted."""
    decisions: DecisionTotals | None = None
    expected: "ScoreTotals | None" = None
    """The same once the labels that are on their way have come."""

    @property
    def in_the_end(self) -> "ScoreTotals":
        return self.expected or self

    def outlook(self, known: Completeness) -> Outlook | None:
        """Of a binary task's rows, which are all of one age."""
        if len(self.histograms) != 1 or known.is_whole:
            return None
        [found] = self.histograms
        return Outlook.of(known, found.bins.view(np.float32), found.positives, found.negatives)

    @classmethod
    def of(
        cls,
        task: Task,
        scores: Scores,
        labels: NDArray[np.float32],
        amounts: Scores | Floats | None = None,
        weights: Floats | None = None,
        repeats: Floats | int = 1,
    ) -> Self:
        if not len(labels):
            return cls()
        histograms: Iterable[ScoreHistogram] = ()
        by: Any = 1.0 if weights is None or task != "binary" else weights
        if task == "binary":
            histograms = [ScoreHistogram.of(scores, labels == 1, amounts, by, repeats)]
        elif task == "multiclass":
            histograms = (ScoreHistogram.of(c, labels == at) for at, c in enumerate(scores.T))
        sums = (
            float((x * by).sum(dtype=float)) for x in (losses(task, scores, labels), scores, labels)
        )
        loss, predicted, actual = sums
        weight = float(np.broadcast_to(by, len(labels)).sum())
        return cls(len(labels), loss, predicted, actual, tuple(histograms), weight)

    def __add__(self, other: "ScoreTotals") -> "ScoreTotals":
        if not self.rows or not other.rows:
            return self if self.rows else other
        pairs = zip(self.histograms, other.histograms, strict=True)
        return ScoreTotals(
            self.rows + other.rows,
            self.loss + other.loss,
            self.predicted + other.predicted,
            self.actual + other.actual,
            tuple(ours + theirs for ours, theirs in pairs),
            self.weight + other.weight,
            self.decisions + other.decisions if self.decisions and other.decisions else None,
            self.in_the_end + other.in_the_end if self.expected or other.expected else None,
        )


def measure(totals: ScoreTotals, review_share: float, recent_aucs: Sequence[float] = ()) -> Quality:
    quality = _measure(totals, review_share, recent_aucs)
    if totals.expected is None:
        return quality
    expected = _measure(totals.expected, review_share, ())
    share = totals.actual / totals.expected.actual if totals.expected.actual else None
    return replace(
        quality, known_share=share, **{n: getattr(expected, n) for n in _COUNTING_FRAUDS}
    )


def _measure(totals: ScoreTotals, review_share: float, recent_aucs: Sequence[float]) -> Quality:
    if not totals.rows:
        return Quality()
    loss = totals.loss / totals.weight
    calibration = totals.predicted / totals.actual if totals.actual else None
    if not totals.histograms:
        return Quality(rows=totals.rows, rmse=math.sqrt(loss), calibration=calibration)
    auc = _mean_of_defined(histogram.auc() for histogram in totals.histograms)
    intervals = [found for histogram in totals.histograms if (found := histogram.auc_interval())]
    quality = Quality(
        rows=totals.rows,
        auc=auc,
        auc_drift=fmean(recent_aucs) - auc if recent_aucs and auc is not None else None,
        average_precision=_mean_of_defined(h.average_precision() for h in totals.histograms),
        log_loss=loss,
    )
    if len(totals.histograms) > 1:
        return quality
    [histogram] = totals.histograms
    reviewed, caught, amount_caught = histogram.reviewed(review_share)
    amount = float(histogram.amounts.sum())
    # Among frauds alone any ranking is perfect.
    has_negatives = histogram.negatives.any()
    return replace(
        totals.decisions.added_to(quality) if totals.decisions else quality,
        positives=round(totals.actual),
        auc_low=intervals[0][0] if intervals else None,
        auc_high=intervals[0][1] if intervals else None,
        calibration=calibration,
        average_precision=quality.average_precision if has_negatives else None,
        review_precision=caught / reviewed if has_negatives else None,
        review_recall=caught / totals.actual if totals.actual else None,
        fraud_amount=amount or None,
        fraud_amount_caught=amount_caught if amount else None,
    )


def is_measured(scores: Scores, known: Labels, weights: Floats) -> NDArray[np.bool_]:
    return np.asarray(~np.isnan(known) & ~np.isnan(single_scores(scores)) & (weights > 0))


def outlook_of(
    scores: Scores, known: Labels, weights: Floats, completeness: Completeness
) -> Outlook | None:
    """For these rows, each with a completeness of its own."""
    counts = is_measured(scores, known, weights)
    # Versions' scores drift, so the rows nearest to those in doubt have the most say.
    says = (weights * (1 + _LEAST_SAY - completeness.positives))[counts]
    frauds, others = (says * (known[counts] == label) for label in (1, 0))
    found = Outlook.of(completeness.of_rows(counts), scores[counts], frauds, others)
    return found and dataclasses.replace(found, known=completeness)


def totals_of(
    rows: pa.Table,
    scores: Scores,
    known: Labels,
    config: Config,
    outlook: Outlook | None = None,
) -> ScoreTotals:
    """Of the rows that have both a score and a label. Decisions count for rows `with_outcomes`."""
    decision = config.decision

    def summed(places: NDArray[np.intp], labels: Labels, weights: Floats) -> ScoreTotals:
        own, amounts = scores[places], np.asarray(rows["amount"])[places]
        totals = ScoreTotals.of(config.task, own, labels, amounts, weights)
        is_decided = "override" in rows.column_names and (
            decision.is_set or "matched" in rows.column_names
        )
        if not (totals.rows and is_decided and config.task == "binary"):
            return totals
        limits, overrides = (np.asarray(rows[name])[places] for name in ("threshold", "override"))
        flags = would_flag(decision, own, amounts, limits)
        outcomes = Outcomes.of(decision, flags, overrides, labels == 1, amounts)
        decided = DecisionTotals.of(decision, outcomes, own, labels == 1, amounts, weights)
        return dataclasses.replace(totals, decisions=decided)

    places = np.flatnonzero(is_measured(scores, known, weights_of(rows)))
    given = (known[places], weights_of(rows)[places])
    if outlook is None or not len(places):
        return summed(places, *given)
    own, labels, weights = outlook.of_rows(places).completed(scores[places], *given)
    return dataclasses.replace(
        summed(places, *given), expected=summed(places[own], labels, weights)
    )


def _mean_of_defined(figures: Iterable[float | None]) -> float | None:
    defined = [figure for figure in figures if figure is not None]
    return fmean(defined) if defined else None
