"""Takes labels that came late to every place that keeps their rows, past the label check."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import attrgetter

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtrain.labels.delays import DelayModel
from streamtrain.labels.late import Changes, LabelNews, LateLabels, landed_rows
from streamtrain.labels.plausibility import FACTOR, verdict
from streamtrain.labels.rules import LabelRules
from streamtrain.labels.served import with_decisions
from streamtrain.labels.weights import weighed
from streamtrain.learning.label_judge import LabelJudge
from streamtrain.learning.late_label_check import LABEL_BEFORE, LateLabelCheck, with_labels_before
from streamtrain.learning.learner import Learner
from streamtrain.learning.sampling.reservoir import (
    SAMPLE_COLUMNS,
    Sampler,
    as_sample,
    empty_sample,
    replacing,
)
from streamtrain.learning.sampling.window import SampledRows, load_sample
from streamtrain.records.key_sets import is_among
from streamtrain.records.keys import Keys, keys_of
from streamtrain.records.spans import in_spans
from streamtrain.records.tables import labels, weights_of, with_column
from streamtrain.records.times import iso
from streamtrain.store import paths
from streamtrain.store.catalog import Catalog
from streamtrain.store.commits.entries import HeldWindow, StepPlanned
from streamtrain.store.commits.log import CommitState
from streamtrain.store.cutoffs import Moment, RowRange
from streamtrain.store.index import IdIndex
from streamtrain.store.samples import SampleState


@dataclass(frozen=True)
class Corrections:
    joining: pa.Table
    """Rows for the reservoir, in place of their old selves: relabelled, or released.

    One with no label only takes its old self out.
    """
    also_held: tuple[HeldWindow, ...]
    newly_held: tuple[int, ...]
    self_released: tuple[int, ...]
    cleared: tuple[int, ...]
    news: LabelNews
    reason: str
    sample_state: SampleState


@dataclass
class Corrector:
    """Serves one step. It counts the changes into `delays`."""

    learner: Learner
    plan: StepPlanned
    catalog: Catalog
    state: CommitState
    past: SampledRows
    sample_state: SampleState
    sampler: Sampler
    delays: DelayModel
    with_columns: Callable[[pa.Table], pa.Table]

    def __post_init__(self) -> None:
        self._config = self.learner.policy.config
        self._rules = LabelRules.of(self.learner.policy.config)
        self._judge = LabelJudge(self.learner, self.state, self.past)
        self._changed: dict[tuple[int, bool], tuple[HeldWindow, pa.Table]] = {}
        """The held windows that this step changes, with their rows."""
        self._reasons: list[str] = []

    def run(self, repeats: Keys, self_released: tuple[int, ...]) -> Corrections:
        """`self_released` are the held windows that this step's own has shown to be real."""
        news = self._news(self.state.progress.moment, repeats)
        self._relabel_held(news.changes)
        changes = self._after_a_restore(repeats) if self._was_restored else news.changes
        self.delays.count(changes)
        changes = changes[
            self.sample_state.is_sampled(self._rules.starts(changes), changes["entry"])
        ]
        check = LateLabelCheck(
            judge=self._judge,
            catalog=self.catalog,
            ingest_entry=self.plan.ingest_entry,
            delays=self.delays,
            with_columns=self.with_columns,
            load=self._rows,
        )
        checked = check.run(changes, self._relabelled(changes, self.past.labelled))
        self._changed |= {held.key: (held, rows) for held, rows in check.held.values()}
        self._reasons += check.reasons

        real = tuple(sorted({*self_released, *check.released, *self._found_real()}))
        cleared = tuple(self._cleared())
        joining = self._restored()
        for held in sorted(self.state.held.released, key=attrgetter("key")):
            joining = replacing(joining, self._release(held))
        joining = replacing(joining, checked)
        for held in sorted(self.state.held.waiting, key=attrgetter("key")):
            if held.start in (*real, *cleared):
                joining = replacing(joining, self._release(held))
        return Corrections(
            joining=joining,
            also_held=tuple(self._stored(*self._changed[key]) for key in sorted(self._changed)),
            newly_held=tuple(check.newly_held),
            self_released=real,
            cleared=cleared,
            news=news,
            reason="; ".join(self._reasons),
            sample_state=self.sample_state,
        )

    def _relabel_held(self, changes: Changes) -> None:
        """Windows that were held whole keep up with their labels."""
        for held in self.state.held.all:
            if not held.is_late and len(own := self._within(changes, held.taken)):
                rows = self._rows(held)
                relabelled = replacing(rows, self._relabelled(own, rows))
                self._changed[held.key] = (held, self.sampler.thin(relabelled))

    def _found_real(self) -> Iterator[int]:
        """Judges the windows that were held whole, and whose evidence has never been weighed."""
        for held in self.state.held.waiting:
            if held.is_late or held.evidence or held.check.verdict != "high":
                continue
            if not self._config.gate.release_after:
                continue
            rows = self._current_rows(held)
            judgement = self._judge.judge(held.start, rows, held.check.most_expected)
            judged = msgspec.structs.replace(held, evidence=judgement.reason)
            self._changed[held.key] = (judged, rows)
            if judgement.is_real:
                self._reasons.append(f"in the window of {iso(held.start)}, {judgement.reason}")
                yield from (held.start, *judgement.also_real)

    def _cleared(self) -> Iterator[int]:
        """Windows that were held for too few frauds, and whose labels have come since."""
        for held in self.state.held.waiting:
            if held.is_late or held.check.verdict != "low" or held.key not in self._changed:
                continue
            rows = self._current_rows(held)
            frauds = (weights_of(rows) / np.asarray(rows["inclusion"])) @ (labels(rows) == 1)
            check = held.check
            # A few of them only show that the feed is not dead.
            has_enough = frauds * FACTOR >= check.least_expected
            if has_enough and verdict(round(frauds), np.nan, check.most_expected) == "plausible":
                self._reasons.append(f"the held window of {iso(held.start)} has its labels now")
                yield held.start

    def _restored(self) -> pa.Table:
        """The rows whose late labels an operator has discarded, with those that they had before."""
        restored = empty_sample(self.learner.sample_schema)
        for held in self.state.held.restoring:
            rows = with_labels_before(self._rows(held))
            rows = with_column(rows, "label", rows[LABEL_BEFORE])
            restored = replacing(restored, rows.select(SAMPLE_COLUMNS))
        return restored

    def _news(self, since: Moment, repeats: Keys, recheck: bool = False) -> LabelNews:
        if self._config.task != "binary" or not self._config.schema.id:
            return LabelNews()
        until = self.state.progress.registered_until
        late = LateLabels(
            self._rules, self._index, since, self.state.progress.moment_of(self.plan), until
        )
        news = late.find(self.learner.workers, self.past.labelled, repeats, recheck)
        counts = self.state.tally.counts
        if counts.unmatched_labels > counts.matched_labels and not recheck:
            matched = late.count_matched(self.learner.workers, self.past.labelled)
            news = replace(news, matched=matched)
        changes = news.changes[~in_spans(news.changes["time"], self.state.exclusions)]
        # The index does not say which declined rows count for nothing.
        is_labelled_decline = ~changes["went_through"] & ~np.isnan(changes["after"])
        for rows in self._landed_rows(changes[is_labelled_decline]):
            declined = weighed(
                with_column(rows, "observed", np.zeros(len(rows), bool)), self._rules
            )
            changes = changes[~is_among(changes["key"], keys_of(rows)[weights_of(declined) == 0])]
        return replace(news, changes=changes)

    def _landed_rows(self, changes: Changes) -> list[pa.Table]:
        found = landed_rows(changes, self.catalog, self.learner.workers)
        served = (with_decisions(rows, self._index, self.plan.ingest_entry) for rows in found)
        return [weighed(rows, self._rules) for rows in served]

    @cached_property
    def _index(self) -> IdIndex:
        return IdIndex(self.learner.cache.store, self.catalog.index)

    @property
    def _was_restored(self) -> bool:
        """Whether a rollback or a repair has put older samples in the place of the last step's."""
        as_of, last = self.sample_state.as_of, self.state.progress.moment
        return bool(self.state.progress.last_plan) and (as_of.time, as_of.entry) != (
            last.time,
            last.entry,
        )

    def _after_a_restore(self, repeats: Keys) -> Changes:
        """The samples lack the rows taken since their time, and the labels that came since."""
        as_of = self.sample_state.as_of
        self.sample_state = self.sample_state.marking(
            RowRange(as_of.taken, self.state.progress.taken), False
        )
        return self._news(as_of, repeats, recheck=True).changes

    def _within(self, changes: Changes, rows: RowRange) -> Changes:
        return changes[rows.has(self._rules.starts(changes), changes["entry"])]

    def _relabelled(self, changes: Changes, kept: pa.Table) -> pa.Table:
        """A row is sampled afresh only if it would have been found whether or not it was kept."""
        if not len(changes):
            return kept[:0]
        landed = [*map(self.with_columns, self._landed_rows(changes[changes["is_news"]]))]
        rows = kept.filter(pc.is_in(kept["key"], pa.array(changes["key"].copy())))
        rows = reduce(replacing, map(as_sample, landed), rows).sort_by("key")
        return with_column(
            rows, "label", changes["after"][np.searchsorted(changes["key"], keys_of(rows))]
        )

    def _rows(self, held: HeldWindow) -> pa.Table:
        return load_sample(held.rows, self.state, self.learner.cache, self.learner.sample_schema)

    def _is_changed(self, held: HeldWindow) -> bool:
        """A window that was released may have been held again, under the same key."""
        return held.key in self._changed and self._changed[held.key][0].rows == held.rows

    def _current_rows(self, held: HeldWindow) -> pa.Table:
        return self._changed[held.key][1] if self._is_changed(held) else self._rows(held)

    def _release(self, held: HeldWindow) -> pa.Table:
        rows = self._current_rows(held)
        if self._is_changed(held):
            del self._changed[held.key]
        if held.key not in self._changed:
            self.delays.mark_suspect(held.start, False)
        if not held.is_late:
            self.sample_state = self.sample_state.marking(held.taken, is_sampled=True)
        return rows.select(SAMPLE_COLUMNS)

    def _stored(self, held: HeldWindow, rows: pa.Table) -> HeldWindow:
        stem = paths.sample(self.state.progress.windows + 1, "held")
        return msgspec.structs.replace(held, rows=self.learner.cache.store.write_table(stem, rows))
