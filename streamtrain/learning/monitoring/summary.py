"""The figures that `status`, `rules` and the metrics show, from the logs alone."""

from collections.abc import Sequence

import msgspec
import numpy as np
import pyarrow as pa

from streamtrain.config.settings import Config
from streamtrain.decisions.rule_counts import RuleResult
from streamtrain.learning.monitoring import measuring, totals
from streamtrain.learning.monitoring.auc_drift import AucDrift, AucHistory
from streamtrain.learning.monitoring.forecast import Forecast
from streamtrain.records.times import iso, micros
from streamtrain.store.commits.log import CommitState
from streamtrain.store.commits.measurements import Quality, RuleCounts, Segments, ShadowQuality
from streamtrain.store.commits.trend import AUC_BASELINE_WINDOWS
from streamtrain.store.monitoring import LatestWindow, MonitoringState, WindowFigures, summed_rules


class Span(msgspec.Struct, frozen=True):
    """Some windows together, by the labels that have come."""

    first_window: str
    last_window: str
    final: bool
    frauds: int
    auc: float | None
    average_precision: float | None
    """With `auc`, the mean of the windows', weighted by their frauds."""
    calibration: float | None
    fraud_stopped: float | None
    fraud_missed: float | None
    good_declined: float | None
    loss: float | None


class CurrentFigures(msgspec.Struct, frozen=True):
    quality: Quality
    segments: Segments
    is_final: bool | None
    """These three are of the latest matured window, if there is one."""
    drift: AucDrift | None
    provisional: Span | None
    """The matured windows whose labels may still change."""
    final: Span | None
    """The latest ten that are past the horizon."""


def latest_window(
    start: int, window_totals: pa.Table, forecast: Forecast, config: Config
) -> LatestWindow:
    """Its labels are the youngest, so its figures allow for those that are yet to come."""
    outlook = forecast.outlook(window_totals, age=0)
    quality = measuring.quality_of(totals.group(window_totals, totals.SCORED), config, outlook)
    return LatestWindow(start, quality, measuring.segments_of(window_totals, config, outlook))


def current_figures(commits: CommitState, state: MonitoringState, config: Config) -> CurrentFigures:
    commit = commits.progress.last_commit
    if commit is None:
        return CurrentFigures(Quality(), {}, None, None, None, None)
    start = commit.plan.window.start
    is_final = not config.window.takes_late_labels
    matured = [window.figures for window in state.open.values() if window.start <= start]
    history = AucHistory.of([*state.latest_final, *matured])
    drift = history.current(start, micros(config.window.size))
    quality, segments = commit.quality, commit.segments
    if state.latest and state.latest.start == start:
        quality, segments = state.latest.quality, state.latest.segments
    elif drift is None and quality.auc_drift is not None:
        drift = AucDrift(start, quality.auc_drift, is_significant=False)
    return CurrentFigures(
        msgspec.structs.replace(quality, auc_drift=drift and drift.drift),
        segments,
        is_final,
        drift,
        _span(matured, is_final=False),
        _span(state.latest_final[-AUC_BASELINE_WINDOWS:], is_final=True),
    )


def shadow_quality(commits: CommitState, state: MonitoringState) -> ShadowQuality | None:
    if (version := commits.versions.shadow) is None:
        return None
    shadowing = state.progress.shadowing if state.progress else None
    is_measured = (
        shadowing and state.shadow and shadowing.version == state.shadow.version == version
    )
    return state.shadow if is_measured else ShadowQuality(version)


def rule_results(commits: CommitState, state: MonitoringState) -> list[RuleResult]:
    """For each rule in force, all its matches since it last changed."""
    provisional = summed_rules(window.figures.rules for window in state.open.values())
    counted = summed_rules([state.final_rules, provisional])
    results = []
    for rule in commits.controls.rules:
        earlier = commits.controls.measured.get(rule.name, RuleCounts())
        counts = earlier + counted.get(rule.identity, RuleCounts())
        result = RuleResult.of(rule, counts, final=rule.identity not in provisional)
        results.append(
            msgspec.structs.replace(result, by=commits.controls.applied_in(rule).by or None)
        )
    return results


def _span(windows: Sequence[WindowFigures], is_final: bool) -> Span | None:
    scored = sorted((each for each in windows if each.quality.rows), key=lambda each: each.start)
    if not scored:
        return None
    qualities = [window.quality for window in scored]
    frauds = sum(quality.positives or 0 for quality in qualities)

    def mean(figure: str) -> float | None:
        defined = [q for q in qualities if getattr(q, figure) is not None and q.positives]
        values = [getattr(quality, figure) for quality in defined]
        weights = [quality.positives or 0 for quality in defined]
        return float(np.average(values, weights=weights)) if defined else None

    def money(figure: str) -> float | None:
        amounts = [getattr(quality.money, figure) for quality in qualities if quality.money]
        return sum(amounts) if amounts else None

    return Span(
        first_window=iso(scored[0].start),
        last_window=iso(scored[-1].start),
        final=is_final,
        frauds=frauds,
        auc=mean("auc"),
        average_precision=mean("average_precision"),
        calibration=sum(window.predicted for window in scored) / frauds if frauds else None,
        fraud_stopped=money("fraud_stopped"),
        fraud_missed=money("fraud_missed"),
        good_declined=money("good_declined"),
        loss=money("loss"),
    )
