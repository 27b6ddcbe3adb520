"""From totals to figures. Each cell is measured as one row that stands for several."""

import dataclasses

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.config.settings import Config
from streamtrain.decisions.actions import ACTIONS, UNDECIDED
from streamtrain.decisions.money import DecisionTotals, Outcomes
from streamtrain.decisions.rule_counts import count_matches
from streamtrain.labels.standing import Labels
from streamtrain.labels.weights import Outlook
from streamtrain.learning.monitoring import totals as cell_totals
from streamtrain.learning.monitoring.auc_drift import AUC_BY_AGE
from streamtrain.learning.monitoring.totals import UNKNOWN, group, groups, middle_scores
from streamtrain.learning.quality.evaluation import ScoreTotals, measure
from streamtrain.learning.quality.incumbent_score import IncumbentComparison, Ranking
from streamtrain.learning.quality.segments import by_field
from streamtrain.records.tables import Floats, weights_of
from streamtrain.store.commits.measurements import Quality, RuleCounts, Segments
from streamtrain.store.commits.rules import action_in
from streamtrain.store.monitoring import WindowFigures


def window_figures(start: int, totals: pa.Table, config: Config) -> WindowFigures:
    scored = group(totals, cell_totals.SCORED)
    known = labelled(scored)
    return WindowFigures(
        start,
        quality_of(scored, config),
        predicted=float(weights_of(known) @ chances_of(known)),
        aucs_by_age=_aucs_by_age(scored),
        rules=rule_counts(totals, config),
    )


def quality_of(cells: pa.Table, config: Config, outlook: Outlook | None = None) -> Quality:
    """Of one group's cells. With an outlook, it allows for frauds that are yet to be reported."""
    quality = measure(score_totals(cells, config, outlook), config.monitoring.review_share)
    if not (quality.rows and config.reads_served_scores):
        return quality
    known = labelled(cells)
    unserved = np.asarray(known["rows"]) @ np.asarray(known["lacks_served_score"])
    return msgspec.structs.replace(quality, unscored_share=float(unserved / quality.rows))


def score_totals(cells: pa.Table, config: Config, outlook: Outlook | None = None) -> ScoreTotals:
    cells = labelled(cells)
    if not cells:
        return ScoreTotals()
    scores, known, weights = chances_of(cells), _labels(cells), weights_of(cells)
    found = _summed(cells, known, weights, config)
    if outlook is None:
        return found
    places, completed, weights = outlook.completed(scores, known, weights)
    return dataclasses.replace(
        found, expected=_summed(cells.take(places), completed, weights, config)
    )


def segments_of(totals: pa.Table, config: Config, outlook: Outlook | None = None) -> Segments:
    parts = groups(totals, cell_totals.SEGMENT)
    return by_field(
        {(field, value): quality_of(cells, config, outlook) for (field, value), cells in parts}
    )


def rule_counts(totals: pa.Table, config: Config) -> dict[str, RuleCounts]:
    counts: dict[str, RuleCounts] = {}
    for (identity, kind), cells in groups(totals, cell_totals.RULE):
        alone, rows = np.asarray(cells["action"]), np.asarray(cells["rows"])
        if kind == "matched":
            action = ACTIONS.index(action_in(identity))
            given = (alone, _labels(cells), _amounts(cells), config.decision)
            own = count_matches(action, *given, repeats=rows)
        else:
            total = int(rows.sum())
            own = RuleCounts(errors=total) if kind == "error" else RuleCounts(missing=total)
        counts[identity] = counts.get(identity, RuleCounts()) + own
    return counts


def compared_with_incumbent(totals: pa.Table, config: Config) -> IncumbentComparison | None:
    theirs = labelled(group(totals, cell_totals.INCUMBENT))
    if not theirs:
        return None
    ours = labelled(group(totals, cell_totals.SCORED))
    ours = ours.filter(ours["has_incumbent"])
    rows = np.asarray(theirs["rows"])
    frauds = int(rows @ (_labels(theirs) == 1))
    return IncumbentComparison(
        int(rows.sum()), frauds, _ranking(ours, config), _ranking(theirs, config)
    )


def amounts_by_outcome(totals: pa.Table) -> Floats:
    """Fraud stopped, fraud missed and good money declined, which need no costs."""
    cells = labelled(group(totals, cell_totals.SCORED))
    is_fraud = _labels(cells) == 1
    return _outcomes(cells, is_fraud).amounts(is_fraud, np.asarray(cells["amount"]))


def labelled(cells: pa.Table) -> pa.Table:
    return cells.filter(pc.not_equal(cells["label"], UNKNOWN))


def _summed(cells: pa.Table, known: Labels, weights: Floats, config: Config) -> ScoreTotals:
    scores, amounts, repeats = chances_of(cells), _amounts(cells), _repeats(cells)
    found = ScoreTotals.of("binary", scores, known, amounts, weights, repeats)
    found = dataclasses.replace(found, rows=int(np.asarray(cells["rows"]).sum()))
    if (np.asarray(cells["action"]) == UNDECIDED).all():
        return found
    is_fraud = known == 1
    outcomes = _outcomes(cells, is_fraud)
    decisions = DecisionTotals.of(
        config.decision, outcomes, scores, is_fraud, amounts, weights, repeats
    )
    return dataclasses.replace(found, decisions=decisions)


def _outcomes(cells: pa.Table, is_fraud: NDArray[np.bool_]) -> Outcomes:
    actions, passes = np.asarray(cells["action"]), np.asarray(cells["pass_chance"])
    return Outcomes.of_actions(actions, passes, is_fraud)


def _ranking(cells: pa.Table, config: Config) -> Ranking:
    is_fraud = _labels(cells) == 1
    return Ranking.of(
        np.asarray(cells["score"]), is_fraud, _amounts(cells), weights_of(cells), config
    )


def _aucs_by_age(cells: pa.Table) -> bytes:
    cells = labelled(cells)
    ages, is_fraud = np.asarray(cells["age"]), _labels(cells) == 1
    weights, squares = weights_of(cells), np.asarray(cells["squared_weight"])
    _, bins = np.unique(np.asarray(cells["score"]), return_inverse=True)
    points = []
    for age in np.unique(ages).tolist():
        frauds = np.flatnonzero(is_fraud & (ages <= age))
        goods = np.bincount(bins, weights * (~is_fraud & (ages <= age)))
        if len(frauds) and goods.any():
            ranks = ((np.cumsum(goods) - goods / 2) / goods.sum())[bins[frauds]]
            auc = np.average(ranks, weights=weights[frauds])
            variance = np.average((ranks - auc) ** 2, weights=weights[frauds])
            points.append((age, weights[frauds].sum() ** 2 / squares[frauds].sum(), auc, variance))
    return np.array(points, AUC_BY_AGE).tobytes()


def chances_of(cells: pa.Table) -> NDArray[np.float32]:
    return np.asarray(np.clip(middle_scores(cells), 0, 1), np.float32)


def _labels(cells: pa.Table) -> Labels:
    known = np.asarray(cells["label"]).astype(np.float32)
    return np.where(known == UNKNOWN, np.float32("nan"), known)


def _amounts(cells: pa.Table) -> Floats:
    """Each cell's mean. Costs are linear in it, so they come out as they would row by row."""
    return np.asarray(np.asarray(cells["amount"]) / weights_of(cells))


def _repeats(cells: pa.Table) -> Floats:
    """How many rows of equal weight each cell is worth."""
    return np.asarray(weights_of(cells) ** 2 / np.asarray(cells["squared_weight"]))
