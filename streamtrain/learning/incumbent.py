"""An imported model stands until it is beaten.

It has often seen far more frauds than the stream has, and one window's holdout has too few to show
that a candidate is worse. So a change that reorders its scores must first win a trial: the same fit
on the reservoir's earlier rows, against the import on the later ones.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from scipy.optimize import minimize
from scipy.special import expit, logit

from streamtrain.boosting.model import Model, Scores
from streamtrain.decisions.histogram import ScoreHistogram
from streamtrain.labels.standing import Labels
from streamtrain.learning.quality.evaluation import losses, standard_error
from streamtrain.records.tables import Floats, event_times, labels, window_starts

LEAST_TO_ADD, LEAST_TO_REPLACE = 10, 30
"""The frauds, or other scarce examples, that a trial's later rows need."""
_TEST_SHARE, _STANDARD_ERRORS = 1 / 3, 2
_HARMLESS = 0.99


def more_needed(seen: int, gap: float, margin: float) -> int:
    """About how many more examples would shrink a margin of error to the gap."""
    more = seen * ((margin / gap) ** 2 - 1) if gap > 0 else 0
    return int(round(max(more, 1), 1 - int(math.log10(max(more, 1))))) if more > 0 else 0


@dataclass(frozen=True)
class TrialResult:
    is_won: bool
    reason: str


@dataclass(frozen=True)
class Incumbent:
    model: Model
    """The imported trees alone."""
    rows: pa.Table
    weights: Floats
    window_size: int

    def harmless_rounds(self, warm: Model, least: int) -> int:
        """The most of a warm fit's rounds that cost no precision if the import is right."""
        if self.model.encoding.schema.task != "binary":
            return warm.rounds
        features, theirs = warm.encoding.encode_table(self.rows), self.model.score_rows(self.rows)
        chances = _calibrated(theirs, labels(self.rows), self.weights, keeps_slope=True)
        best = _average_precision(theirs, chances, self.weights)
        rounds = warm.rounds
        while rounds > least:
            scores = warm.booster.inplace_predict(features, iteration_range=(0, rounds))
            if _average_precision(scores, chances, self.weights) >= _HARMLESS * best:
                break
            rounds = least + (rounds - least) * 2 // 3
        return rounds

    def trial(self, fit: Callable[[pa.Table, Floats], Model], least: int) -> TrialResult:
        task, known, times = (
            self.model.encoding.schema.task,
            labels(self.rows),
            event_times(self.rows),
        )
        is_scarce, what = np.ones(len(known), bool), "rows"
        if task == "binary":
            is_scarce, what = (
                (known == 1, "frauds") if known.mean() <= 0.5 else (known == 0, "good rows")
            )
        is_later = times >= np.quantile(times[is_scarce], 1 - _TEST_SHARE)
        seen, tested = int(is_scarce.sum()), int((is_scarce & is_later).sum())
        if tested < least or len(np.unique(known[~is_later])) < 2:
            more = max(math.ceil(least / _TEST_SHARE) - seen, 1)
            return TrialResult(
                False, f"{seen:,} {what} are too few to tell; at least {more:,} more are needed"
            )
        later, weights, known = self.rows.filter(is_later), self.weights[is_later], known[is_later]
        ours = fit(self.rows.filter(~is_later), self.weights[~is_later])
        both, ranks_as_well = [model.score_rows(later) for model in (self.model, ours)], True
        if task == "binary":
            # A model that was trained with class weights may rank best and yet have the worst loss.
            before, after = (_average_precision(scores, known, weights) for scores in both)
            both, ranks_as_well = [_calibrated(s, known, weights) for s in both], after >= before
        theirs, own = (losses(task, scores, known) * weights for scores in both)
        gain = float((theirs - own).sum())
        margin = _STANDARD_ERRORS * standard_error(
            theirs - own, window_starts(later, self.window_size)
        )
        change = -gain / max(theirs.sum(), 1e-12)
        found = f"on {tested:,} later {what}, such a fit changes the loss by {change:+.1%}"
        if gain > margin and ranks_as_well:
            return TrialResult(True, found)
        if more := more_needed(seen, gain, margin):
            return TrialResult(False, f"{found}, which about {more:,} more would tell from chance")
        return TrialResult(False, found + ", but ranks worse" * (gain > 0))


def with_rounds(model: Model, rounds: int) -> Model:
    return model if rounds == model.rounds else replace(model, booster=model.booster[:rounds])


def _average_precision(scores: Scores, chances: Scores, weights: Floats) -> float:
    """Each row counts as a fraud by its chance, and as a good one by the rest."""
    shares = np.r_[weights * chances, weights * (1 - chances)]
    is_fraud, counts = np.repeat([True, False], len(scores)), shares > 0
    found = ScoreHistogram.of(np.tile(scores, 2)[counts], is_fraud[counts], weights=shares[counts])
    return found.average_precision() or 0


def _calibrated(
    scores: Scores, known: Labels, weights: Floats, keeps_slope: bool = False
) -> Scores:
    """Platt's scaling, which keeps their order."""
    margins = logit(np.clip(scores.astype(float), 1e-9, 1 - 1e-7))

    def loss(line: Floats) -> tuple[float, Floats]:
        moved = line[0] + line[1] * margins
        errors = weights * (expit(moved) - known)
        return weights @ (np.logaddexp(0, moved) - known * moved), np.array(
            [errors.sum(), errors @ margins]
        )

    slopes = (1, 1) if keeps_slope else (1e-3, None)
    shift, slope = minimize(loss, [0, 1], jac=True, bounds=[(None, None), slopes]).x
    return np.asarray(expit(shift + slope * margins), np.float32)
