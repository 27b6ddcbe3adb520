"""One update of the figures. It reads the rows that are new, and those whose labels are."""

from functools import cached_property
from itertools import chain, takewhile

import pyarrow as pa
from msgspec.structs import replace

from streamtrain.config.settings import Config
from streamtrain.decisions.rulebook import Rulebook
from streamtrain.decisions.scoring import Scoring
from streamtrain.errors import DamageError
from streamtrain.features.columns import Columns
from streamtrain.labels.delays import DelayModel
from streamtrain.labels.rules import LabelRules
from streamtrain.learning.decision_coverage import are_flags_served, may_serve_flags
from streamtrain.learning.learner import Learner
from streamtrain.learning.monitoring.forecast import Forecast
from streamtrain.learning.monitoring.labelling import Labeller
from streamtrain.learning.monitoring.open_windows import OpenWindows
from streamtrain.learning.monitoring.predictions import NO_ID
from streamtrain.learning.monitoring.scoring import WindowScoring
from streamtrain.learning.monitoring.shadow import ShadowTotals
from streamtrain.learning.monitoring.summary import latest_window
from streamtrain.learning.quality.segments import SegmentValues, commonest
from streamtrain.learning.sampling.reservoir import empty_sample
from streamtrain.learning.sampling.window import load_sample, load_sample_state
from streamtrain.learning.schedule import Schedule
from streamtrain.records.key_sets import distinct, is_among
from streamtrain.records.keys import Keys, hash_text, keys_of
from streamtrain.records.schema import Schema
from streamtrain.records.times import EARLIEST, NEVER
from streamtrain.store.catalog import RowFile, Selection
from streamtrain.store.commits.entries import Window
from streamtrain.store.commits.log import CommitState
from streamtrain.store.commits.versions import scored_by
from streamtrain.store.cutoffs import Moment
from streamtrain.store.index import IdIndex
from streamtrain.store.ingest_log import Ingested
from streamtrain.store.logs import StoreLogs
from streamtrain.store.monitoring import MonitoringProgress, Shadowing

# Bounds the work that a kill loses, and how long a step that falls due has to wait.
_ROWS_AT_A_TIME = 2_000_000
_LABELS_AT_A_TIME = 500_000


class MonitoringUpdate:
    """The index must have every ingest entry through `entry`. To run it twice does no harm."""

    def __init__(
        self,
        learner: Learner,
        logs: StoreLogs,
        trainer: int | None,
        entry: int,
        complete_before: int,
        shadow_totals: ShadowTotals,
    ) -> None:
        self._learner, self._logs, self._trainer = learner, logs, trainer
        self._entry, self._complete_before = entry, complete_before
        self._config = learner.policy.config
        self._state, self._catalog = logs.commits.state, logs.ingest.state.catalog
        self._schedule = Schedule.of(self._config.window)
        self._rules = LabelRules.of(self._config)
        self._index = IdIndex(logs.store, self._catalog.index)
        self._before = logs.ingest.state.monitoring
        self._progress = self._before.progress or _first_progress(self._state)
        self._is_stale = self._progress.label_settings != _label_settings(self._rules)
        self._shadowing = _shadowing(self._state, self._before.progress, self._config)
        self._shadow_totals = shadow_totals
        self._windows = OpenWindows(logs.store, self._config, self._before)

    def run(self, incomplete_after: int) -> bool:
        """False if there is more to do. An incomplete window is begun if it ends after then."""
        try:
            # 1. Score the rows that have no prediction yet.
            is_done = self._score_new_rows(incomplete_after)
            if is_done:
                # 2. Give the others the labels that have come since.
                self._follow_labels()
                # 3. Put away the windows that are past the horizon.
                self._finish()
            else:
                self._windows.set_progress(self._progress)
        except DamageError:
            self._windows.delete_written()
            raise
        return self._commit() and is_done

    def _score_new_rows(self, incomplete_after: int) -> bool:
        rows = 0
        for window in self._windows_to_score(incomplete_after):
            if rows >= _ROWS_AT_A_TIME:
                return False
            is_complete = window.end <= self._complete_before
            known = self._windows.get(window.start)
            # Its first scores may have lacked a version, or payments that were still on their way.
            starts_again = known is None or (is_complete and not known.is_complete)
            shadow = self._shadow_of(window.start)
            starts_again |= bool(known and shadow and known.shadow != shadow)
            after_entry = 0 if known is None or starts_again else known.entry
            files = self._catalog.files_in(window.start)
            new = (listed for listed in files if after_entry < listed.entry <= self._entry)
            if selections := [Selection(listed, (window.start,)) for listed in new]:
                if starts_again:
                    self._windows.begin(window.start, is_complete, shadow)
                self._score(window, selections, after_entry)
                rows += sum(selection.rows for selection in selections)
        return True

    def _windows_to_score(self, incomplete_after: int) -> list[Window]:
        progress, size = self._progress, self._schedule.size
        after = None if self._is_stale else progress.complete_before - size
        if after is not None and self._shadowing and self._shadowing != progress.shadowing:
            after = min(after, self._shadowing.first_window - 1)
        end = self._complete_before if incomplete_after == NEVER else NEVER
        newer = takewhile(lambda start: start + size <= end, self._catalog.windows_after(after))
        landed = self._catalog.landed_after(progress.entry)
        touched = chain(*(listed.windows for listed in landed if isinstance(listed, RowFile)))
        first = max(progress.first_window, progress.final_through + 1)
        starts = sorted({*newer, *touched} - self._before.final_starts)
        windows = (self._schedule.window(start) for start in starts if start >= first)
        return [
            window
            for window in windows
            if window.end <= self._complete_before
            or (end == NEVER and (window.end > incomplete_after or self._windows.get(window.start)))
        ]

    def _score(self, window: Window, selections: list[Selection], after_entry: int) -> None:
        workers = self._learner.workers
        scoring = self._window_scoring(window, after_entry)
        tasks = scoring.tasks(selections)
        if len(tasks) == 1:
            rows, duplicated = scoring.predict(selections)
            self._windows.add_rows(window.start, rows, self._entry)
        else:
            results = workers.map(scoring, tasks, sum(selection.rows for selection in selections))
            self._windows.add_files(window.start, results, self._entry)
            duplicated = distinct(*(result.duplicated for result in results))
        self._relabel(duplicated)

    def _window_scoring(self, window: Window, after_entry: int) -> WindowScoring:
        learner, state, config = self._learner, self._state, self._config
        timeline = state.versions.changes
        times = [window.start, *(at for at, _ in timeline if window.start < at < window.end)]
        numbers = set(scored_by(timeline, times).tolist()) & state.versions.kept.keys()
        models = {number: learner.cache.model(state.versions.kept[number]) for number in numbers}
        columns = Columns.of(self._logs.store, state, self._catalog, config, learner.row_schema)
        rulebook = Rulebook.of(state.controls, Schema.of(config), state.secret)
        scoring = Scoring(
            models, timeline, config, columns.for_a_sample, rulebook, self._are_flags_served
        )
        return WindowScoring(
            workers=learner.workers.local,
            scoring=scoring,
            shadow=self._shadow_scoring(window.start),
            labeller=self._labeller(window.start),
            segments=self._segments,
            counts_rules=window.start >= self._progress.first_rule_window,
            after_entry=after_entry,
        )

    def _shadow_of(self, start: int) -> int | None:
        shadowing = self._shadowing
        return shadowing.version if shadowing and start >= shadowing.first_window else None

    def _shadow_scoring(self, start: int) -> Scoring:
        """Earlier rows would flatter it, since it has learned labels that came after them."""
        if (version := self._state.versions.kept.get(self._shadow_of(start) or 0)) is None:
            return Scoring({}, (), self._config)
        model = self._learner.cache.model(version)
        return Scoring.by(version.number, model, self._config, since=version.trained_at or EARLIEST)

    @cached_property
    def _segments(self) -> SegmentValues:
        fields = self._learner.row_schema.segments
        return commonest(self._traffic, fields) if fields else {}

    @cached_property
    def _are_flags_served(self) -> bool:
        # Asked first, so that most stores never load the sample for this.
        if not may_serve_flags(self._index, self._config):
            return False
        moment = self._state.progress.moment
        return are_flags_served(self._traffic, self._index, moment, self._config)

    @cached_property
    def _traffic(self) -> pa.Table:
        learner = self._learner
        if (samples := self._state.samples) is None:
            return empty_sample(learner.sample_schema)
        return load_sample(samples.traffic, self._state, learner.cache, learner.sample_schema)

    def _labeller(self, start: int) -> Labeller:
        return Labeller(self._rules, self._index, self._schedule.window(start))

    def _follow_labels(self) -> None:
        if self._is_stale and self._before.progress:
            for start in self._windows.starts:
                self._sum_again(start)
            return
        if not self._before.open:
            return
        if self._progress.figure_settings != _figure_settings(self._config):
            for start in self._windows.starts:
                self._windows.measure_again(start)
        since = Moment(time=NEVER, entry=self._progress.entry)
        landed = self._index.labels_due(since, Moment(time=NEVER))
        self._relabel(distinct(landed["key"][landed["entry"] > since.entry]))

    def _relabel(self, keys: Keys) -> None:
        if self._config.task != "binary":
            return
        now = self._state.progress.moment.time
        for first in range(0, len(keys), _LABELS_AT_A_TIME):
            copies = self._index.copies_of(keys[first : first + _LABELS_AT_A_TIME])
            starts = self._rules.starts(copies)
            for start in sorted(set(starts.tolist()).intersection(self._windows.starts)):
                own = copies[starts == start]
                before = self._windows.predictions(start).find(own["key"], own["time"].tolist())
                of_these = copies[is_among(copies["key"], own["key"])]
                after = self._labeller(start).again(before, of_these, now)
                self._windows.change_rows(start, before, after)
                self._learner.workers.on_progress()

    def _sum_again(self, start: int) -> None:
        """After a repair or a change of config, any label may differ."""
        labeller = self._labeller(start)

        def relabelled(rows: pa.Table) -> pa.Table:
            self._learner.workers.on_progress()
            if self._config.task != "binary":
                return rows
            copies = self._index.copies_of(keys_of(rows)[keys_of(rows) != NO_ID])
            return labeller.again(rows, copies, EARLIEST)

        self._windows.sum_again(start, relabelled)

    def _finish(self) -> None:
        state, config = self._state, self._config
        last_plan, final_through = state.progress.last_plan, self._final_through()
        latest = None
        if last_plan and config.task == "binary" and self._windows.get(last_plan.window.start):
            start = last_plan.window.start
            delays = load_sample_state(state, self._learner.cache, config.training.seed).delays
            forecast = Forecast(DelayModel(delays, config), self._windows, final_through)
            latest = latest_window(start, self._windows.totals(start), forecast, config)
        shadow = None
        if last_plan and self._shadowing:
            shadow = self._shadow_totals.measure(
                self._shadowing, last_plan.window.start, self._before, self._windows, config
            )
        self._windows.finalise([start for start in self._windows.starts if start <= final_through])
        progress = replace(
            self._progress,
            entry=self._entry,
            complete_before=self._complete_before,
            final_through=final_through,
            shadowing=self._shadowing,
            label_settings=_label_settings(self._rules),
            figure_settings=_figure_settings(config),
        )
        self._windows.set_progress(progress, latest, shadow)

    def _final_through(self) -> int:
        """A step waits until the label topics have been read, so its time can be trusted."""
        end = min(self._state.progress.moment.time - self._rules.horizon, self._complete_before)
        return end - self._schedule.size

    def _commit(self) -> bool:
        if (change := self._windows.change()) is None:
            return True
        if not self._logs.append(Ingested(monitoring=change), self._trainer):
            self._windows.delete_written()
            return False
        self._windows.delete_replaced(change)
        return True


def _first_progress(state: CommitState) -> MonitoringProgress:
    """A store may have windows already, which its steps alone have measured."""
    if (last_plan := state.progress.last_plan) is None:
        return MonitoringProgress()
    stepped = last_plan.window.end
    changes = state.versions.changes
    return MonitoringProgress(
        first_window=min(changes[0][0], stepped) if changes else EARLIEST,
        first_rule_window=stepped if state.controls.measured else EARLIEST,
    )


def _shadowing(
    state: CommitState, progress: MonitoringProgress | None, config: Config
) -> Shadowing | None:
    version, last_plan = state.versions.shadow, state.progress.last_plan
    if version is None or config.task != "binary":
        return None
    if progress and progress.shadowing and progress.shadowing.version == version:
        return progress.shadowing
    return Shadowing(version, last_plan.window.end if progress and last_plan else EARLIEST)


def _label_settings(rules: LabelRules) -> int:
    return _hash(rules.horizon, rules.presume_negative, rules.feeds)


def _figure_settings(config: Config) -> int:
    decision = config.decision
    return _hash(decision.costs, decision.review, config.monitoring, config.reads_served_scores)


def _hash(*settings: object) -> int:
    return hash_text(repr(settings)) >> 1 or 1
