"""The window step. It knows no clock, broker or cluster, so any driver gets the same models."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from streamtrain.decisions.rulebook import Rulebook
from streamtrain.decisions.scoring import Scoring
from streamtrain.features.columns import Columns
from streamtrain.labels.delays import DelayModel
from streamtrain.labels.join import LabelJoin
from streamtrain.labels.late import LabelNews
from streamtrain.labels.rules import LabelRules
from streamtrain.learning.candidates import Candidate
from streamtrain.learning.corrections import Corrections, Corrector
from streamtrain.learning.decision_coverage import are_flags_served
from streamtrain.learning.label_check import LabelCheckResult, admit
from streamtrain.learning.label_judge import Judgement, LabelJudge, frauds_and_traffic
from streamtrain.learning.learner import Learner
from streamtrain.learning.policy import FitChoice, WindowFindings, scarce_examples
from streamtrain.learning.quality.evaluation import measure
from streamtrain.learning.quality.segments import by_field, commonest
from streamtrain.learning.sampling.ages import after_window
from streamtrain.learning.sampling.reservoir import Sampler
from streamtrain.learning.sampling.window import SampledRows, WindowSampler, load_sample_state
from streamtrain.learning.scan import Scan, WindowSummary
from streamtrain.records.keys import keys_of
from streamtrain.records.schema import Schema
from streamtrain.records.tables import labels
from streamtrain.records.times import micros
from streamtrain.store import paths
from streamtrain.store.catalog import Catalog, Selection
from streamtrain.store.commits.entries import HeldWindow, StepPlanned, WindowCommitted
from streamtrain.store.commits.log import CommitState
from streamtrain.store.commits.measurements import Quality, RowCounts
from streamtrain.store.cutoffs import RowRange
from streamtrain.store.index import IdIndex
from streamtrain.store.workers import ReduceShards


class WindowStep:
    """Writes its files to the store. They count once its entry is in the commit log.

    The index and activity must have every ingest entry that the plan covers.
    """

    def __init__(
        self, learner: Learner, plan: StepPlanned, catalog: Catalog, state: CommitState
    ) -> None:
        self._learner, self._plan, self._catalog, self._state = learner, plan, catalog, state
        self._policy = learner.policy
        self._cache = learner.cache
        self._config = learner.policy.config
        columns = Columns.of(self._cache.store, state, catalog, self._config, learner.row_schema)
        self._with_columns = columns.for_a_sample
        self._past = SampledRows.load(state, self._cache, learner.sample_schema, columns.filling)
        self._sample_state = load_sample_state(state, self._cache, self._config.training.seed)
        self._delays = DelayModel(self._sample_state.delays, self._config)
        self._known = self._delays.completeness()
        rulebook = Rulebook.of(state.controls, Schema.of(self._config), state.secret)
        self._index = IdIndex(self._cache.store, catalog.index)
        live = Scoring.during(
            plan.window, state.versions, self._cache, self._config, self._with_columns, rulebook
        )
        moment = state.progress.moment
        are_served = are_flags_served(self._past.traffic, self._index, moment, self._config)
        self._live = replace(live, are_flags_served=are_served)
        self._scored_by = tuple(number for _, number in self._live.timeline)
        self._stem_of = partial(paths.sample, state.progress.windows + 1)

    def run(self) -> WindowCommitted:
        scan = self._scan()
        selections = self._catalog.new_rows(self._state.progress.taken, self._plan.cutoff)
        with self._learner.workers.shards(selections, scan.prepare) as reduce_shards:
            # 1. Score the window with the versions that were live during it, and measure them.
            summary = reduce_shards(scan.summarise, WindowSummary.__add__)
            if ahead := scan.looking_ahead(summary):
                summary = reduce_shards(ahead.summarise, WindowSummary.__add__)
            by_model, as_served = self._measure(summary)
            # 2. Check its labels, and take in those that came late for earlier windows.
            checked = self._check(reduce_shards, summary, by_model)
            sampler = self._sampler(summary, checked)
            late = self._correct(sampler, summary, checked)
            # 3. Sample.
            rows, held = self._sample(sampler, reduce_shards, summary, checked, late)
        # 4. Fit, warm or cold. 5. Gate. Meanwhile the samples go to the store.
        choice = FitChoice("") if held else self._choose_fit(rows, summary, late, by_model)
        with ThreadPoolExecutor(1) as saver:
            samples = saver.submit(rows.save, self._cache, self._stem_of, self._sample_state)
            candidate = Candidate(self._learner, self._state, sampler, self._delays, rows)
            choice = candidate.choosing_columns(choice)
            version, verdict = candidate.train(choice, samples)
        return WindowCommitted(
            plan=self._plan,
            counts=self._counts(selections, summary, late.news),
            quality=as_served,
            model_auc=by_model.auc,
            scored_by=self._scored_by,
            label_check=checked.check,
            held=held,
            self_released=late.self_released,
            samples=samples.result(),
            version=version,
            reason="; ".join(filter(None, (checked.reason, late.reason, choice.reason, verdict))),
            fit_failed=choice.fit_spec is not None and version is None,
            also_held=late.also_held,
            newly_held=late.newly_held,
            fraud_delays=late.news.delays_with(summary.fraud_delays),
            segments=by_field(
                {
                    key: measure(totals, self._config.monitoring.review_share)
                    for key, totals in summary.segments.items()
                }
            ),
            versions_kept_for=micros(self._config.retention.versions),
            cleared=late.cleared,
        )

    def _scan(self) -> Scan:
        state, window, schema = self._state, self._plan.window, self._learner.row_schema
        kept = keys_of(self._past.labelled) if schema.id else np.empty(0, np.uint64)
        moments = (state.progress.moment, state.progress.moment_of(self._plan))
        join = LabelJoin(LabelRules.of(self._config), self._index, window, *moments, kept)
        return Scan(
            schema,
            window,
            join,
            self._live,
            state.exclusions,
            self._known,
            self._config,
            commonest(self._past.traffic, schema.segments),
        )

    def _measure(self, summary: WindowSummary) -> tuple[Quality, Quality]:
        """The quality of recomputed scores, and of those that the records were really given."""
        share, trend = self._config.monitoring.review_share, self._state.trend
        by_model = measure(summary.recomputed, share, trend.model_aucs)
        if not summary.expected_scores:
            return by_model, by_model
        as_served = measure(summary.served, share, trend.aucs)
        unscored = summary.unscored / summary.expected_scores
        return by_model, msgspec.structs.replace(as_served, unscored_share=unscored)

    def _check(
        self, reduce_shards: ReduceShards, summary: WindowSummary, quality: Quality
    ) -> LabelCheckResult:
        if not self._policy.checks_labels:
            return LabelCheckResult()

        def judge(expected: float) -> Judgement:
            window = self._plan.window
            rows = frauds_and_traffic(window, reduce_shards, summary)
            label_judge = LabelJudge(self._learner, self._state, self._past)
            return label_judge.judge(window.start, rows, expected)

        return admit(summary, quality, self._state, judge)

    def _sampler(self, summary: WindowSummary, checked: LabelCheckResult) -> Sampler:
        window, learned = self._plan.window, 0 if checked.is_held else int(summary.slots.sum())
        silences = after_window(self._sample_state.silences, window, learned)
        self._sample_state = msgspec.structs.replace(self._sample_state, silences=silences)
        capacity, by_label = self._policy.spec.capacity, self._config.task != "regression"
        return Sampler(window, self._sample_state.seed, capacity, by_label, silences=silences.spans)

    def _correct(
        self, sampler: Sampler, summary: WindowSummary, checked: LabelCheckResult
    ) -> Corrections:
        plan, delays, now = self._plan, self._delays, self._plan.window.start
        given = (self._past, self._sample_state, sampler, delays, self._with_columns)
        corrector = Corrector(self._learner, plan, self._catalog, self._state, *given)
        late = corrector.run(np.concatenate(summary.repeats), checked.self_released)
        delays.age(now)
        for (start, label), rows in sorted(summary.by_window.items()):
            # Late labels for a registered file's part of a window would pass for the rest's growth.
            if start >= self._state.progress.registered_until:
                delays.add_rows(start, now, rows, rows * (label == 0), rows * (label == 1))
        check = checked.check
        if check and check.expected_by_scores is not None and check.expected_by_rate is not None:
            by_scores, by_rate = check.expected_by_scores, check.expected_by_rate
            most = max(by_scores / (self._known.ratio if self._known else 1), check.positives)
            delays.expect(now, min(by_scores, by_rate, summary.positives), most, checked.is_held)
        oldest = plan.window.matures - micros(
            self._config.window.size + self._config.window.horizon
        )
        self._sample_state = msgspec.structs.replace(
            late.sample_state.forgetting(oldest),
            as_of=self._state.progress.moment_of(plan),
            delays=delays.stored(),
        )
        return late

    def _sample(
        self,
        sampler: Sampler,
        reduce_shards: ReduceShards,
        summary: WindowSummary,
        checked: LabelCheckResult,
        late: Corrections,
    ) -> tuple[SampledRows, HeldWindow | None]:
        """The next samples, and the window if it is held."""
        state, has_model, held = self._state, self._state.versions.parent is not None, None
        with self._learner.training_cpu.counting():
            of_window = WindowSampler.of(sampler, summary, self._policy.is_guarded and has_model)
            new = of_window.sample(reduce_shards)
            if checked.is_held and checked.check:
                file = self._cache.store.write_table(
                    self._stem_of("held"), sampler.thin(new.labelled)
                )
                taken = RowRange(state.progress.taken, state.progress.moment_of(self._plan).taken)
                start = self._plan.window.start
                held = HeldWindow(start, checked.check, file, taken, evidence=checked.evidence)
                self._sample_state = self._sample_state.marking(taken, is_sampled=False)
                new = replace(new, reservoir=new.reservoir[:0], holdout=new.holdout[:0])
            windows_kept = self._policy.spec.windows_kept if has_model else None
            return of_window.carry(
                self._past, new, late.joining, state.exclusions, windows_kept
            ), held

    def _choose_fit(
        self, rows: SampledRows, summary: WindowSummary, late: Corrections, quality: Quality
    ) -> FitChoice:
        new_rows = int(summary.slots.sum()) + len(late.joining)
        classes = len(np.unique(labels(rows.reservoir)))
        examples = scarce_examples(rows.reservoir, self._config.task)
        found = WindowFindings(new_rows, classes, quality, self._scored_by, examples)
        return self._policy.choose_fit(
            self._state, self._cache.model(self._state.versions.parent), found
        )

    def _counts(self, taken: list[Selection], summary: WindowSummary, news: LabelNews) -> RowCounts:
        read = sum(selection.rows for selection in taken)
        copies = read - summary.counts.rows - summary.counts.skipped
        # These include the windows that a registered file covers whole, which are never read.
        landed = self._catalog.new_rows(self._state.progress.stepped, self._plan.cutoff)
        return summary.counts + RowCounts(
            rows=copies,
            duplicate=copies,
            late_labels=len(news.changes),
            expired_labels=news.expired,
            unmatched_labels=news.unmatched,
            matched_labels=news.matched,
            skipped=sum(selection.rows for selection in landed) - read,
        )
