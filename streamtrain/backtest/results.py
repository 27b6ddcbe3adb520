"""What a backtest found: each policy's scores against every label in the file."""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamtrain.backtest.declines import Declines, count_declines, secret_of
from streamtrain.backtest.differences import Difference
from streamtrain.backtest.outlook import outlook_for
from streamtrain.backtest.replay import Landed, Replay
from streamtrain.boosting.model import Model
from streamtrain.boosting.trees import count_trees
from streamtrain.decisions.costs import at_stake
from streamtrain.decisions.rule_counts import RuleResult, count_rule
from streamtrain.decisions.surges import NamedSurge, named
from streamtrain.labels.advice import FraudReports
from streamtrain.labels.files import LabelCounts
from streamtrain.labels.weights import Outlook
from streamtrain.learning.quality.evaluation import ScoreTotals, is_measured, measure, totals_of
from streamtrain.learning.quality.incumbent_score import IncumbentComparison, Ranking
from streamtrain.learning.quality.segments import by_field, commonest, parts_of
from streamtrain.records.schema import Schema
from streamtrain.records.tables import Floats, event_times, weights_of, with_column, with_segments
from streamtrain.records.times import iso
from streamtrain.store.commits.measurements import Drift, Quality, RowCounts, Segments
from streamtrain.store.commits.rules import Rule
from streamtrain.store.commits.tally import fates_of


class WindowResult(msgspec.Struct, frozen=True):
    window_start: str
    quality: Quality
    drift: Drift | None
    decision: str | None
    """The window's fate. This and the rest are None for a window that never matured."""
    reason: str | None
    version: int | None
    mode: str | None


class PolicyResult(msgspec.Struct, frozen=True):
    policy: str
    quality: Quality
    """The quality of all scored rows together."""
    training_cpu_seconds: float
    """This process's, for sampling, fitting and gating. A Spark engine's own is not in it."""
    wall_seconds: float
    versions: int
    max_trees: int
    decisions: dict[str, int]
    """The windows, counted by their fates."""
    held_windows: int
    """Those whose labels were held, on time or late."""
    late_labels: int
    expired_labels: int
    importance: dict[str, float]
    """Each feature's share of the last live version's gain."""
    windows: list[WindowResult]
    segments: Segments
    declines: Declines | None


class BacktestResult(msgspec.Struct, frozen=True):
    name: str
    task: str
    engine: str
    review_share: float
    rows: int
    rejected: int
    rejections: list[str]
    policies: list[PolicyResult]
    fraud_reports: FraudReports | None
    labels: LabelCounts | None
    """What became of the labels from another file."""
    models: list[str]
    """The names of those among `policies` that are fixed models."""
    has_only_frauds: bool
    differences: list[Difference]
    """Of each later contender from the first, and of the first fixed model from every policy."""
    label_delay: str = "0s"
    has_label_times: bool = True
    trained_until: str | None = None
    """Where the fixed models' training data ends, if the user has said."""
    recommendation: str | None = None
    surges: list[NamedSurge] = []
    """Those that the first contender would have named."""
    rules: list[RuleResult] = []
    has_costs: bool = False
    incumbent: IncumbentComparison | None = None
    """The first contender beside `schema.incumbent_score`, by the labels that the file has."""


def summarise(name: str, run: Replay, landed: Landed, chances: Floats | None) -> PolicyResult:
    """`chances` are those of `fraud_chances`."""
    config = run.policy.config
    share = config.monitoring.review_share
    outlook, totals, first = outlook_for(landed, chances), {}, 0
    for start in landed.windows:
        rows = run.outcomes[start]
        own = outlook and outlook.of_rows(np.arange(first, first := first + len(rows)))
        totals[start] = totals_of(rows, run.scores[start], landed.truth[start], config, own)
    commits = {commit.plan.window.start: commit for commit in run.commits}
    drifts = {closed.window.start: closed.drift for closed in run.closings}
    versions = [commit.version for commit in run.commits if commit.version]

    def window_result(start: int) -> WindowResult:
        commit = commits.get(start)
        version = commit.version if commit else None
        return WindowResult(
            window_start=iso(start),
            quality=measure(totals[start], share),
            drift=drifts.get(start),
            decision=fates_of(commit)[0] if commit else None,
            reason=commit.reason if commit else None,
            version=version.number if version else None,
            mode=version.fit.mode if version else None,
        )

    return PolicyResult(
        policy=name,
        quality=measure(_total(list(totals.values())), share),
        training_cpu_seconds=round(run.training_cpu_seconds, 3),
        wall_seconds=round(run.wall_seconds, 3),
        versions=len(versions),
        max_trees=max((v.fit.trees for v in versions), default=_trees(run.last_model)),
        decisions=dict(Counter(found for commit in run.commits for found in fates_of(commit))),
        held_windows=len(
            {c.held.start for c in run.commits if c.held}.union(
                *(c.newly_held for c in run.commits)
            )
        ),
        late_labels=sum(commit.counts.late_labels for commit in run.commits),
        expired_labels=sum((commit.counts for commit in run.commits), RowCounts()).expired,
        importance=run.last_model.importance() if run.last_model else {},
        windows=list(map(window_result, landed.windows)),
        segments=_segments(run, landed, outlook),
        declines=_declines(run, landed, outlook),
    )


def outcomes_of(run: Replay, landed: Landed) -> pa.Table:
    return pa.concat_tables(run.outcomes[start] for start in landed.windows)


def rule_results(rules: Sequence[Rule], run: Replay, landed: Landed) -> list[RuleResult]:
    """On the rows that were scored, by their labels in hindsight."""
    is_scored = ~np.isnan(landed.joined(run.scores))
    rows, truth = (
        outcomes_of(run, landed).filter(is_scored),
        landed.joined(landed.truth)[is_scored],
    )
    decision = run.policy.config.decision
    is_final = landed.ripeness is None
    return [
        RuleResult.of(rule, count_rule(rule, rows, truth, decision), is_final) for rule in rules
    ]


def beside_the_incumbent(run: Replay, landed: Landed) -> IncumbentComparison | None:
    config = run.policy.config
    if config.task != "binary" or not config.schema.incumbent_score:
        return None
    rows = pa.concat_tables(landed.windows.values())
    ours, truth = landed.joined(run.scores), landed.joined(landed.truth)
    theirs = np.asarray(rows["incumbent_score"])
    has_both = is_measured(ours, truth, weights_of(rows)) & ~np.isnan(theirs)
    if not has_both.any():
        return None
    rows, is_fraud = rows.filter(has_both), truth[has_both] == 1
    given = (is_fraud, at_stake(rows["amount"]), weights_of(rows), config)
    rankings = (Ranking.of(scores[has_both], *given) for scores in (ours, theirs))
    return IncumbentComparison(len(rows), int(is_fraud.sum()), *rankings)


def surges_of(run: Replay, landed: Landed) -> list[NamedSurge]:
    config = run.policy.config
    rows = pa.concat_tables(each.select(["time", "id"]) for each in landed.windows.values())
    times = event_times(rows)

    def rows_at(wanted: list[int]) -> pa.Table:
        first, end = np.searchsorted(times, [min(wanted), max(wanted) + 1])
        return rows[first:end]

    return list(named(run.surges.values(), rows_at, secret_of(config)))


def _quality(
    rows: pa.Table, counts: Any, run: Replay, landed: Landed, outlook: Outlook | None
) -> Quality:
    """Of those of all the rows that `counts` picks."""
    scores, truth = landed.joined(run.scores), landed.joined(landed.truth)
    config, known = run.policy.config, np.where(counts, truth, np.float32("nan"))
    return measure(totals_of(rows, scores, known, config, outlook), config.monitoring.review_share)


def _segments(run: Replay, landed: Landed, outlook: Outlook | None) -> Segments:
    if not (schema := Schema.of(run.policy.config)).segments:
        return {}
    rows = with_segments(outcomes_of(run, landed), schema)
    parts = parts_of(rows, commonest(rows, schema.segments))
    return by_field({key: _quality(rows, own, run, landed, outlook) for key, own in parts})


def _declines(run: Replay, landed: Landed, outlook: Outlook | None) -> Declines | None:
    if not run.declined:
        return None
    rows = pa.concat_tables(run.declined.values())
    weighted = with_column(outcomes_of(run, landed), "weight", rows["weight"])
    estimated = _quality(weighted, np.asarray(rows["observed"]), run, landed, outlook)
    return count_declines(rows, landed.joined(landed.truth), estimated)


def _total(totals: list[ScoreTotals]) -> ScoreTotals:
    """Adds by halves, since each sum sorts its histograms."""
    if len(totals) <= 2:
        return reduce(ScoreTotals.__add__, totals)
    return _total(totals[: len(totals) // 2]) + _total(totals[len(totals) // 2 :])


def _trees(model: Model | None) -> int:
    return count_trees(model.booster) if model else 0
