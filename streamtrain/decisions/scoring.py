"""The one way from records and versions to their columns, scores and decisions.

A server has a second form of the first half, for a few rows at a time. A test holds them equal.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.boosting.model import Model, Scores
from streamtrain.config.decision import DecisionSettings
from streamtrain.config.settings import Config
from streamtrain.decisions.actions import BLOCK, REVIEW, UNDECIDED, Actions
from streamtrain.decisions.contract import Ruling, actions_of, decide
from streamtrain.decisions.costs import Flags
from streamtrain.decisions.flagging import threshold_of, would_flag
from streamtrain.decisions.model import ModelDecider
from streamtrain.decisions.review import Bars, would_review
from streamtrain.decisions.rulebook import Rulebook, payments_of
from streamtrain.decisions.served import served_rulings
from streamtrain.records.tables import event_times, with_column
from streamtrain.records.times import EARLIEST
from streamtrain.registry.models import ArtifactCache
from streamtrain.store.commits.controls import Controls
from streamtrain.store.commits.entries import Window
from streamtrain.store.commits.versions import Timeline, VersionSet, scored_by

WithColumns = Callable[[pa.Table], pa.Table]
Thresholds = NDArray[np.float32]


@dataclass(frozen=True)
class Scored:
    rows: pa.Table
    """With their derived and activity columns."""
    versions: NDArray[np.int64]
    scores: Scores
    """NaN where no version was live, or it is damaged."""
    thresholds: Thresholds
    decision: DecisionSettings
    review_bars: Bars = ()
    rulings: Sequence[Ruling] | None = None
    """Of all that comes before the model's own flag, if anything did."""

    @cached_property
    def overrides(self) -> Actions:
        """What takes the place of the model's flag: a list, a rule or a review."""
        if self.rulings is None:
            return np.full(len(self.rows), UNDECIDED, np.int8)
        return actions_of(self.rulings)

    @property
    def is_ruled_out(self) -> Flags:
        """Whether a list or a rule blocks it."""
        return np.asarray(self.overrides == BLOCK)

    def decisions(self, secret: bytes) -> Sequence[Ruling]:
        model = [ModelDecider(self.decision, secret)]
        payments = payments_of(self.rows, self.scores, self.thresholds, model)
        return decide(model, payments, self.rulings)

    def with_outcomes(self) -> pa.Table:
        """The rows, with all that figures need to know of how they were decided."""
        rows = with_column(self.rows, "threshold", self.thresholds)
        if self.scores.ndim > 1:
            return rows
        rows = with_column(rows, "override", self.overrides)
        if self.rulings is None:
            return rows
        amounts, times = np.asarray(rows["amount"]), event_times(rows)
        alone = would_flag(self.decision, self.scores, amounts, self.thresholds) * np.int8(BLOCK)
        alone[would_review(self.decision, self.scores, amounts, times, self.review_bars)] = REVIEW
        tags = [[outcome.tag for outcome in ruling.outcomes] for ruling in self.rulings]
        matched = pa.array(tags, pa.list_(pa.string()))
        return with_column(rows, "by_the_model", alone).append_column("matched", matched)


@dataclass(frozen=True)
class Scoring:
    """Scores each row with the version that was live at its time. A task can take it along."""

    models: Mapping[int, Model | None]
    timeline: Timeline
    config: Config
    with_columns: WithColumns | None = None
    """None for rows that have their columns already."""
    rulebook: Rulebook | None = None
    are_flags_served: bool = False
    """Whether servers decide every payment, so that a flagged one with no decision was blocked."""

    @classmethod
    def during(
        cls,
        window: Window,
        versions: VersionSet,
        cache: ArtifactCache,
        config: Config,
        with_columns: WithColumns,
        rulebook: Rulebook | None = None,
    ) -> Self:
        """Late rows go unscored: they would blur this window's figures with an earlier one's."""
        timeline = versions.live_during(window.start, window.end)
        models = {number: cache.model(versions.kept[number]) for _, number in timeline}
        return cls(models, timeline, config, with_columns, rulebook)

    @classmethod
    def by(
        cls,
        number: int,
        model: Model | None,
        config: Config,
        with_columns: WithColumns | None = None,
        since: int = EARLIEST,
    ) -> Self:
        """With one version, whichever was live."""
        return cls({number: model}, ((since, number),), config, with_columns)

    def __call__(self, rows: pa.Table) -> Scored:
        rows = self.with_columns(rows) if self.with_columns else rows
        decision, classes = self.config.decision, len(self.config.schema.classes)
        versions = scored_by(self.timeline, event_times(rows))
        scores = np.full((len(rows), classes) if classes else len(rows), np.nan, np.float32)
        thresholds = np.full(len(rows), decision.threshold, np.float32)
        for number, model in self.models.items():
            if model and (is_own := versions == number).any():
                scores[is_own] = model.score_rows(rows if is_own.all() else rows.filter(is_own))
                thresholds[is_own] = threshold_of(decision, model)
        rulebook = self.rulebook
        controls = rulebook.controls if rulebook else Controls()
        rulings = rulebook.rulings(rows, scores, thresholds, decision) if rulebook else None
        rulings = served_rulings(rows, rulings, controls)
        return Scored(rows, versions, scores, thresholds, decision, controls.bars, rulings)

    def would_have_blocked(self, scored: Scored, among: Flags) -> Flags:
        """Whether a server stopped each of these, where nothing says what was served."""
        blocked = scored.is_ruled_out & among
        if scored.scores.ndim > 1 or not (self.rulebook or self.are_flags_served):
            return blocked
        scores, thresholds = self._with_late_scores(scored, among & ~blocked)
        overrides = scored.overrides.copy()
        if self.rulebook:
            times = event_times(scored.rows)
            sent_at = np.asarray(scored.rows["sent_at"])
            # A rule may have read a late row's score.
            late = np.flatnonzero(np.isnan(scored.scores) & ~np.isnan(scores))
            overrides[late] = self._overrides_at(sent_at, late, scored.rows, scores, thresholds)
            blocked = among & (overrides == BLOCK)
            # A payment was decided at some moment from its own time until it was sent, so the
            # controls of both count.
            own = np.flatnonzero(among & ~blocked & self.rulebook.changed_between(times, sent_at))
            blocked[own] = self._overrides_at(times, own, scored.rows, scores, thresholds) == BLOCK
        if self.are_flags_served:
            amounts = np.asarray(scored.rows["amount"])
            flags = would_flag(scored.decision, scores, amounts, thresholds)
            blocked |= among & flags & (overrides == UNDECIDED)
        return blocked

    def _with_late_scores(self, scored: Scored, among: Flags) -> tuple[Scores, Thresholds]:
        """A late row's own version is not at hand, so one of this window's stands in for it."""
        scores = scored.scores.copy()
        thresholds = scored.thresholds.copy()
        model = next(filter(None, self.models.values()), None)
        is_late = among & np.isnan(scores)
        if model and is_late.any():
            scores[is_late] = model.score_rows(scored.rows.filter(is_late))
            thresholds[is_late] = threshold_of(scored.decision, model)
        return scores, thresholds

    def _overrides_at(
        self,
        moments: NDArray[np.int64],
        places: NDArray[np.intp],
        rows: pa.Table,
        scores: Scores,
        thresholds: Thresholds,
    ) -> Actions:
        """Of the rows at these places, under the controls that were in force at their moments."""
        assert self.rulebook is not None
        own = with_column(rows.take(places), "sent_at", moments[places])
        decision = self.config.decision
        rulings = self.rulebook.rulings(own, scores[places], thresholds[places], decision)
        return actions_of(rulings) if rulings else np.full(len(places), UNDECIDED, np.int8)
