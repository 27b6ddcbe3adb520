"""Chooses whether a window gets a warm fit, a cold one or none, and says why."""

from dataclasses import dataclass, replace
from statistics import fmean
from typing import Self

import numpy as np
import pyarrow as pa

from streamtrain.boosting.engines.limits import check_engine, workers_for
from streamtrain.boosting.model import Model
from streamtrain.boosting.trees import kind_of, objective_of
from streamtrain.config.settings import Config
from streamtrain.errors import ConfigError
from streamtrain.learning.specs import FitSpec, PolicySpec
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import have_same_features
from streamtrain.records.tables import labels
from streamtrain.store.commits.entries import Cause, Version
from streamtrain.store.commits.log import CommitState
from streamtrain.store.commits.measurements import Quality

_REJECTIONS_BEFORE_COLD = 3
# A fall counts if even the top of the window's interval is this far below the recent mean.
_AUC_MARGIN = 0.02
_LEAST_BASELINE_WINDOWS = 3
# A warm fit cannot unlearn what a cold one concluded from far fewer frauds.
_GROWTH_BEFORE_COLD = 0.2
# In a shorter history nearly every window adds that much, and no fit would be warm.
_LEAST_WINDOWS_FOR_GROWTH = 10
_FAR_LESS = 0.25


def scarce_examples(rows: pa.Table, task: str) -> int | None:
    """The rows that limit what can be learned: the rarer of two classes, or all in a regression."""
    if task != "binary":
        # With many classes it is rounds that are short, and a warm version has more of them.
        return len(rows) if task == "regression" else None
    return int(np.bincount(labels(rows).astype(int), minlength=2).min())


@dataclass(frozen=True)
class WindowFindings:
    """What a step has found by the time it must choose."""

    new_rows: int
    classes: int
    quality: Quality
    scored_by: tuple[int, ...]
    scarce_examples: int | None


@dataclass(frozen=True)
class FitChoice:
    reason: str
    fit_spec: FitSpec | None = None
    cause: Cause = "routine"
    kept_rounds: int = 0
    columns: tuple[str, ...] = ()
    """The activity columns that a cold fit takes. A warm one takes its parent's."""


@dataclass(frozen=True)
class Policy:
    config: Config
    spec: PolicySpec

    @classmethod
    def of(cls, config: Config) -> Self:
        policy = cls(config, PolicySpec.of(config))
        most = sum(fit_spec.parameters["num_round"] for fit_spec in policy.spec.all)
        training = config.training
        if policy.is_guarded and training.tail == "growing" and most > training.max_rounds:
            raise ConfigError(
                f"training.max_rounds: {training.max_rounds} leaves no room for a warm fit; "
                f"raise it to {most} or more, or lower num_round in training.cold or training.warm"
            )
        return policy

    @property
    def is_guarded(self) -> bool:
        """Whether the gate and the label check apply. The baselines skip both."""
        return self.config.training.policy == "incremental"

    @property
    def checks_labels(self) -> bool:
        return self.is_guarded and self.config.gate.label_check and self.config.task == "binary"

    @property
    def workers(self) -> int:
        return workers_for(*(fit_spec.parameters for fit_spec in self.spec.all))

    def check_engine(self, name: str) -> None:
        fits = ((fit_spec.parameters, fit_spec.mode == "warm") for fit_spec in self.spec.all)
        check_engine(name, fits, self.config.spark.task_cpus)

    def choose_fit(
        self, state: CommitState, parent: Model | None, found: WindowFindings
    ) -> FitChoice:
        name, version, cold = self.config.training.policy, state.versions.parent, self.spec.cold
        if version is None or (parent is None and found.classes < self._classes_needed):
            return self._first(state.progress.windows + 1, found.classes)
        if parent is None:
            return FitChoice(f"cold refit: version {version.number} is damaged", cold, "damage")
        if name == "frozen":
            return FitChoice("no fit: the frozen policy keeps its first model")
        can_start_cold = found.classes >= self._classes_needed
        forced = self._forced_refit(state, version, parent)
        if forced and forced[0] == "exclusion" and version.fit.stands_on_import and self.is_guarded:
            # The imported trees learned none of our rows, so only the tail has to go.
            if can_start_cold:
                return replace(self._warm(version.fit.cold_rounds, found), cause="exclusion")
        elif forced and can_start_cold:
            return FitChoice(f"cold refit: {forced[1]}", cold, forced[0])
        if not found.new_rows:
            return FitChoice("nothing to learn: the window has no new labelled row")
        if name == "append" and not forced:
            return self._warm(version.fit.rounds, found)
        if not can_start_cold:
            return FitChoice("no fit: the rows that are kept are all of one class")
        if not self.is_guarded:
            return FitChoice(f"cold refit, as {name} does on every window", cold)
        if not self._has_lost_most(version, found) and (
            due := self._due_refit(state, version, found)
        ):
            return FitChoice(f"cold refit: {due[1]}", cold, due[0])
        is_growing = self.config.training.tail == "growing"
        return self._warm(version.fit.rounds if is_growing else version.fit.cold_rounds, found)

    @property
    def _classes_needed(self) -> int:
        return 1 if self.config.task == "regression" else 2

    def _first(self, windows: int, classes: int) -> FitChoice:
        if windows < (warmup := self.config.window.warmup):
            return FitChoice(f"warming up: {windows} of {warmup} windows have matured")
        if classes < self._classes_needed:
            return FitChoice(
                f"no first fit yet: {'only one class' if classes else 'no label'} seen"
            )
        return FitChoice("the first fit", self.spec.cold, "first")

    def _warm(self, kept_rounds: int, found: WindowFindings) -> FitChoice:
        assert self.spec.warm is not None
        added = self.spec.warm.parameters["num_round"]
        reason = (
            f"warm step: {added} rounds on top of {kept_rounds}, for {found.new_rows:,} new rows"
        )
        return FitChoice(reason, self.spec.warm, kept_rounds=kept_rounds)

    def _forced_refit(
        self, state: CommitState, version: Version, parent: Model
    ) -> tuple[Cause, str] | None:
        """The cause and reason of a cold fit, if the parent's trees cannot be built on."""
        if objective_of(parent.booster) != self.spec.cold.parameters["objective"]:
            return "change", "the objective has changed"
        if version.fit.cause == "imported" and kind_of(
            parent.booster
        ) != self.spec.cold.parameters.get("booster", "gbtree"):
            return "change", "the imported model is another kind of booster"
        if parent.encoding.schema.frozen_columns:
            return "change", "activity takes the place of the entity memory"
        if not have_same_features(parent.encoding.schema, wanted := Schema.of(self.config)):
            return "change", f"the {_changed(parent.encoding.schema, wanted)} have changed"
        if version.number <= state.versions.tainted_through:
            return "exclusion", f"version {version.number} may have learned rows now excluded"
        return None

    def _has_lost_most(self, version: Version, found: WindowFindings) -> bool:
        """After a repair or a long exclusion. The gate could not tell how poor a cold fit is."""
        then, now = version.fit.cold_examples, found.scarce_examples
        return bool(then and now is not None and now < min(then, self.spec.capacity) * _FAR_LESS)

    def _due_refit(
        self, state: CommitState, version: Version, found: WindowFindings
    ) -> tuple[Cause, str] | None:
        trend, training, quality = state.trend, self.config.training, found.quality
        if trend.rejections and trend.rejections % _REJECTIONS_BEFORE_COLD == 0:
            return "rejections", f"the gate rejected {trend.rejections} candidates in a row"
        # Windows scored before the last such refit went live say nothing new.
        is_news = max(found.scored_by, default=0) >= trend.refit_for_auc
        if is_news and quality.auc_high and len(trend.model_aucs) >= _LEAST_BASELINE_WINDOWS:
            usual = fmean(trend.model_aucs)
            if quality.auc_high < usual - _AUC_MARGIN:
                return "auc_fall", f"AUC fell from {usual:.3f} to {quality.auc:.3f}"
        if training.tail == "replaced":
            if trend.versions_since_cold + 1 >= training.cold_every:
                return "routine", f"one is due every {training.cold_every} versions"
            return self._outgrown(state, version.fit.cold_examples, found.scarce_examples)
        # Counted on the tail, since a registered model may be over the budget from the start.
        tail = version.fit.rounds - version.fit.cold_rounds
        if tail + sum(r.parameters["num_round"] for r in self.spec.all) > training.max_rounds:
            return "routine", f"a warm step would pass the budget of {training.max_rounds} rounds"
        return None

    def _outgrown(
        self, state: CommitState, then: int | None, now: int | None
    ) -> tuple[Cause, str] | None:
        if state.progress.windows < max(_LEAST_WINDOWS_FOR_GROWTH, self.config.training.cold_every):
            return None
        # After a rejection a warm fit gets its turn, or only cold ones would ever be tried.
        if state.trend.rejections or not (then and now) or now <= then * (1 + _GROWTH_BEFORE_COLD):
            return None
        what = "rows of the rarer class" if self.config.task == "binary" else "rows"
        return "growth", f"the {what} have grown from {then:,} to {now:,} since the last one"


def _changed(before: Schema, after: Schema) -> str:
    if before.entities != after.entities:
        return "entities"
    is_of_activity = before.entities and before.definitions != after.definitions
    return "definitions of activity" if is_of_activity else "features"
