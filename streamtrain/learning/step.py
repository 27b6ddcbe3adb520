"""The window step. It knows no clock, broker or cluster, so any driver gets the same models."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
import pyarrow as pa

from streamtrain.labels.join import LabelEvents, LabelJoin
from streamtrain.labels.late import Corrections, LateLabels, rows_to_rejoin
from streamtrain.learning.candidates import train_version
from streamtrain.learning.label_check import LabelCheckResult, admit
from streamtrain.learning.learner import Learner
from streamtrain.learning.policy import Decision, WindowFindings
from streamtrain.learning.quality.evaluation import measure
from streamtrain.learning.sampling.reservoir import Sampler, as_sample, empty_sample
from streamtrain.learning.sampling.window import SampledRows, WindowSampler
from streamtrain.learning.scan import LiveModels, Scan, WindowSummary
from streamtrain.records.keys import keys_of
from streamtrain.records.tables import conformed, labels
from streamtrain.records.times import micros
from streamtrain.store import paths
from streamtrain.store.catalog import Catalog, Selection
from streamtrain.store.commits.entries import HeldWindow, StepPlanned, WindowCommitted
from streamtrain.store.commits.log import CommitState
from streamtrain.store.commits.measurements import Quality, RowCounts
from streamtrain.store.workers import ReduceShards


class WindowStep:
    """Writes its files to the store. They count once its entry is in the commit log."""

    def __init__(
        self, learner: Learner, plan: StepPlanned, catalog: Catalog, state: CommitState
    ) -> None:
        self._learner, self._plan, self._inventory, self._state = learner, plan, catalog, state
        self._policy, self._cache = learner.policy, learner.cache
        self._config = config = learner.policy.config
        self._schema = learner.row_schema
        self._horizon = micros(config.window.horizon)
        self._events = LabelEvents(learner.cache.store, tuple(catalog.labels), plan)
        self._past = SampledRows.load(state.samples, self._cache, self._schema)
        self._live = LiveModels.during(plan.window, state.versions, self._cache)
        capacity, by_label = self._policy.spec.capacity, config.task != "regression"
        self._sampler = Sampler(plan.window, config.training.seed, capacity, by_label)
        self._stem_of = partial(paths.sample, state.windows + 1)

    def run(self) -> WindowCommitted:
        state, scan = self._state, self._scan()
        selections = self._inventory.new_rows(self._plan, state)
        with self._learner.workers.shards(selections, scan.prepare) as reduce_shards:
            # 1. Score the window with the versions that were live during it, and measure them.
            summary = reduce_shards(scan.summarise, WindowSummary.__add__)
            by_model, as_served = self._measure(summary)
            # 2. Check its labels, and take in those that came late for earlier windows.
            checked, corrections = self._admit(summary), self._late_labels()
            # 3. Sample.
            with self._learner.training_cpu.counting():
                rows, held, rejoined = self._sample(reduce_shards, summary, checked, corrections)
        # 4. Fit, warm or cold. 5. Gate. Meanwhile the samples go to the store.
        new_rows = int(summary.slots.sum()) + rejoined
        decision = Decision("") if held else self._decide(rows, new_rows, by_model)
        with ThreadPoolExecutor(1) as saver:
            samples = saver.submit(rows.save, self._cache, self._stem_of)
            version, verdict = train_version(
                self._learner, decision, self._sampler, rows, samples, state
            )

        return WindowCommitted(
            plan=self._plan,
            counts=_counts(selections, summary, corrections),
            quality=as_served,
            model_auc=by_model.auc,
            scored_by=self._live.numbers,
            label_check=checked.check,
            held=held,
            self_released=checked.self_released,
            samples=samples.result(),
            version=version,
            reason="; ".join(filter(None, (checked.reason, decision.reason, verdict))),
            fit_failed=decision.fit_spec is not None and version is None,
        )

    def _scan(self) -> Scan:
        join_labels = LabelJoin(
            self._events, self._config.window.unlabelled == "negative", self._horizon
        )
        known = keys_of(self._past.labelled) if self._schema.id else np.empty(0, np.uint64)
        window, exclusions = self._plan.window, self._state.exclusions
        return Scan(self._schema, window, join_labels, self._live, known, exclusions)

    def _measure(self, summary: WindowSummary) -> tuple[Quality, Quality]:
        """The quality of recomputed scores, and of those that the records were really given."""
        share, trend = self._config.monitoring.review_share, self._state.trend
        by_model = measure(summary.recomputed, share, trend.model_aucs)
        if not summary.expected_scores:
            return by_model, by_model
        unscored = summary.unscored / summary.expected_scores
        as_served = measure(summary.served, share, trend.aucs) if unscored < 1 else Quality()
        return by_model, msgspec.structs.replace(as_served, unscored_share=unscored)

    def _admit(self, summary: WindowSummary) -> LabelCheckResult:
        gate = self._config.gate
        is_checked = self._policy.is_guarded and gate.label_check and self._schema.task == "binary"
        return admit(summary, self._state, gate) if is_checked else LabelCheckResult()

    def _late_labels(self) -> Corrections:
        if not self._events.files or self._schema.task != "binary":
            return Corrections()
        workers = self._learner.workers
        late = LateLabels(
            self._events, self._state.last_plan, self._inventory, workers, self._horizon
        )
        return late.find(self._past.labelled)

    def _sample(
        self,
        reduce_shards: ReduceShards,
        summary: WindowSummary,
        checked: LabelCheckResult,
        corrections: Corrections,
    ) -> tuple[SampledRows, HeldWindow | None, int]:
        """The next samples, the window if it is held, and how many earlier rows joined."""
        state, spec, nothing = self._state, self._policy.spec, empty_sample(self._schema)
        hold_out = self._policy.is_guarded and state.versions.parent is not None
        sampler = WindowSampler.of(self._sampler, summary, hold_out)
        new, held = sampler.sample(reduce_shards), None
        if checked.is_held and checked.check:
            rows = self._cache.put_table(self._stem_of("held"), self._sampler.thin(new.labelled))
            held = HeldWindow(self._plan.window.start, checked.check, rows)
            new = replace(new, reservoir=nothing, holdout=nothing)

        corrected = nothing if corrections.rows is None else as_sample(corrections.rows)
        freed = [*state.released, *(w for w in state.held if w.start in checked.self_released)]
        released = pa.concat_tables(
            [nothing, *(conformed(self._cache.table(w.rows), self._schema) for w in freed)]
        )
        joining = rows_to_rejoin(corrected, released, self._past.labelled)
        gone = list(state.exclusions)
        if spec.windows_kept and state.versions.parent:
            window = self._plan.window
            gone.append((-(2**63), window.end - spec.windows_kept * (window.end - window.start)))
        return sampler.carry(self._past, new, joining, gone), held, joining.num_rows

    def _decide(self, rows: SampledRows, new_rows: int, quality: Quality) -> Decision:
        parent = self._state.versions.parent
        classes = len(np.unique(labels(rows.reservoir)))
        found = WindowFindings(new_rows, classes, quality, self._live.numbers)
        return self._policy.decide(
            self._state, self._cache.model(parent) if parent else None, found
        )


def _counts(taken: list[Selection], summary: WindowSummary, late: Corrections) -> RowCounts:
    rows, changed = sum(selection.rows for selection in taken), len(late.rows or ())
    duplicates = RowCounts(rows=rows - summary.counts.rows, duplicate=rows - summary.counts.rows)
    return summary.counts + duplicates + RowCounts(late_labels=changed, expired_labels=late.expired)
