"""What `report` says of a period: its JSON form, from which the page is made too."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import msgspec
import pyarrow as pa

from streamtrain.batch.listing import ListedKeys, read_lists
from streamtrain.config.settings import Config
from streamtrain.decisions.rule_counts import RuleResult
from streamtrain.decisions.surges import NamedSurge
from streamtrain.labels.delays import DelayModel
from streamtrain.learning.monitoring import measuring
from streamtrain.learning.monitoring.auc_drift import LOOKED_BACK, AucHistory
from streamtrain.learning.monitoring.forecast import Forecast
from streamtrain.learning.monitoring.open_windows import OpenWindows
from streamtrain.learning.monitoring.totals import SCORED, TOTALS, group, summed
from streamtrain.learning.quality.incumbent_score import IncumbentComparison
from streamtrain.learning.sampling.window import load_sample_state
from streamtrain.records.times import NEVER, iso, micros, now
from streamtrain.registry.models import ArtifactCache
from streamtrain.store.backends import open_store
from streamtrain.store.commits.entries import WindowCommitted
from streamtrain.store.commits.measurements import Quality, RuleCounts, Segments
from streamtrain.store.commits.tally import fates_of
from streamtrain.store.commits.versions import scored_by
from streamtrain.store.logs import StoreLogs
from streamtrain.store.monitoring import WindowFigures, summed_rules
from streamtrain.trainer.report.attention import needs_attention
from streamtrain.trainer.report.period import Period, commits_in, monitored_starts, totals_in
from streamtrain.trainer.report.windows import (
    ReviewedMoney,
    ReviewedWindow,
    logged_window,
    monitored_window,
    total_money,
)
from streamtrain.trainer.status import read_status
from streamtrain.trainer.surge_watch import named_surges


class StepResult(msgspec.Struct, frozen=True):
    window_start: str
    decision: str
    version: int | None
    reason: str


class Review(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    written_at: str
    live_version: int | None
    attention: list[str]
    """As of now, whatever the period."""
    start: str | None
    end: str | None
    """With `start`, the span of `windows`."""
    final: bool
    windows: list[ReviewedWindow]
    money: ReviewedMoney
    expected_money: ReviewedMoney | None
    """Allowing for the frauds that are yet to be reported, if any are."""
    quality: Quality
    """Of all the period's payments together, by the labels that have come."""
    segments: Segments
    incumbent: IncumbentComparison | None
    importance: dict[str, float]
    importance_version: int | None
    """The version that was live at the period's end, or failing that the oldest one kept."""
    rules: list[RuleResult]
    surges: list[NamedSurge]
    lists: list[ListedKeys]
    steps: list[StepResult]


@dataclass
class _Measured:
    """The period's windows, as they are read one after another."""

    windows: dict[int, ReviewedWindow]
    figures: list[WindowFigures]
    totals: pa.Table


def read_review(config: Config, period: Period) -> Review:
    return StoreLogs(open_store(config.store)).reading(partial(_review, config, period))


def _review(config: Config, period: Period, logs: StoreLogs) -> Review:
    state, size = logs.commits.state, micros(config.window.size)
    commits = commits_in(logs.commits, period)
    starts = period.chosen({*commits, *monitored_starts(logs)})
    measured = _measured(config, logs, starts, commits)
    windows = [measured.windows[start] for start in sorted(measured.windows)]
    is_binary = config.task == "binary"
    totals = measured.totals if is_binary else TOTALS.empty_table()
    version = _version_at(logs, period.end)
    model = ArtifactCache(logs.store).model(state.versions.kept.get(version or 0))
    first = starts[0] if starts else period.start or 0
    surges = [s for s in state.surges[::-1] if s.until >= first and s.since < period.end]
    is_estimated = any(window.expected for window in windows)
    return Review(
        name=config.name,
        written_at=iso(now()),
        live_version=state.live.number if state.live else None,
        attention=list(needs_attention(config, read_status(config), logs)),
        start=windows[0].start if windows else None,
        end=iso(max(measured.windows) + size) if windows else None,
        final=bool(windows) and all(window.final for window in windows),
        windows=windows,
        money=total_money([window.money for window in windows]),
        expected_money=total_money([w.expected_money for w in windows]) if is_estimated else None,
        quality=measuring.quality_of(group(totals, SCORED), config),
        segments=measuring.segments_of(totals, config) or _logged_segments(commits, starts),
        incumbent=measuring.compared_with_incumbent(totals, config),
        importance=model.importance() if model else {},
        importance_version=version if model else None,
        rules=_rules(logs, measured.figures, [commits[s] for s in starts if s in commits]),
        surges=named_surges(logs, surges),
        lists=read_lists(config)[::-1],
        steps=[_step(commits[start]) for start in starts if start in commits],
    )


def _measured(
    config: Config, logs: StoreLogs, starts: list[int], commits: dict[int, WindowCommitted]
) -> _Measured:
    state, size = logs.commits.state, micros(config.window.size)
    sample_state = load_sample_state(state, ArtifactCache(logs.store), config.training.seed)
    open_windows = OpenWindows(logs.store, config, logs.ingest.state.monitoring)
    forecast = Forecast(DelayModel(sample_state.delays, config), open_windows)
    last_matured = state.progress.last_plan.window.start if state.progress.last_plan else None
    # The first windows' drift is measured against those before the period.
    before = sorted(s for s in monitored_starts(logs) if starts and s < starts[0])[-LOOKED_BACK:]
    found = _Measured({}, [], TOTALS.empty_table())
    earlier = []
    for start, totals, is_final in totals_in(logs, config, [*before, *starts]):
        figures = measuring.window_figures(start, totals, config)
        if start in before:
            earlier.append(figures)
            continue
        found.figures.append(figures)
        found.totals = summed([found.totals, totals])
        if config.task == "binary" and group(totals, SCORED):
            age = max((start if last_matured is None else last_matured) - start, 0) // size
            outlook = None if is_final else forecast.outlook(totals, age)
            found.windows[start] = monitored_window(
                figures, totals, is_final, outlook, commits.get(start), config
            )

    history = AucHistory.of([*earlier, *found.figures])
    for place, start in enumerate(history.starts):
        if start in found.windows and last_matured is not None and start <= last_matured:
            drift = history.drift(place, (last_matured - start) // size)
            found.windows[start] = msgspec.structs.replace(found.windows[start], auc_drift=drift)
    for start in starts:
        if start not in found.windows and start in commits and commits[start].quality.rows:
            found.windows[start] = logged_window(commits[start], config)
    return found


def _logged_segments(commits: dict[int, WindowCommitted], starts: list[int]) -> Segments:
    """Where no totals are kept, the period's last window stands for it."""
    own = [commits[start] for start in starts if start in commits]
    return own[-1].segments if own else {}


def _version_at(logs: StoreLogs, end: int) -> int | None:
    versions = logs.commits.state.versions
    if end == NEVER:
        return versions.live.number if versions.live else None
    number = int(scored_by(versions.changes, end - 1))
    return number if number in versions.kept else next(iter(versions.once_live), None)


def _rules(
    logs: StoreLogs, figures: Sequence[WindowFigures], commits: Sequence[WindowCommitted]
) -> list[RuleResult]:
    """Those in force, and then any others that matched in the period."""
    controls, open_starts = logs.commits.state.controls, logs.ingest.state.monitoring.open
    counted = summed_rules(window.rules for window in figures)
    provisional = summed_rules(window.rules for window in figures if window.start in open_starts)
    logged = summed_rules(commit.rules for commit in commits)
    rules = {r.identity: r for each in reversed(controls.rule_sets) for r in each.rules}
    results = []
    for identity, rule in rules.items():
        counts = counted.get(identity, RuleCounts())
        is_in_force = any(each.identity == identity for each in controls.rules)
        if is_in_force and rule.name in controls.measured:
            counts += logged.get(rule.name, RuleCounts())
        if is_in_force or counts.matched:
            results.append(RuleResult.of(rule, counts, final=identity not in provisional))
    return results


def _step(commit: WindowCommitted) -> StepResult:
    version = commit.version.number if commit.version else None
    return StepResult(iso(commit.plan.window.start), fates_of(commit)[0], version, commit.reason)
