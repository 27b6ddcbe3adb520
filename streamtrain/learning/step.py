"""The window step. It touches no store, clock or cluster, so any driver gets the same models."""

import time
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamtrain.boosting.engine import Engine, TrainingRows
from streamtrain.boosting.model import Model
from streamtrain.boosting.trees import check_continuation
from streamtrain.config.settings import TrainingSettings
from streamtrain.errors import FitError
from streamtrain.learning.evaluation import measure
from streamtrain.learning.policy import Policy, Recipe
from streamtrain.learning.reservoir import Sampler, keys_of, with_keys
from streamtrain.learning.scan import LiveModel, Scan, StepRows
from streamtrain.records.encoding import Encoding, Matrix
from streamtrain.records.keys import hash_text
from streamtrain.records.schema import Schema
from streamtrain.records.tables import labels, to_table
from streamtrain.registry.entries import Fit, Quality, RowCounts, Window

_REFERENCE_ROWS = 8


@dataclass(frozen=True)
class Past:
    """All that a step knows of the windows before it."""

    windows: int
    recent_aucs: tuple[float, ...]
    reservoir: pa.Table
    parent: Model | None
    live: tuple[LiveModel, ...]


@dataclass(frozen=True)
class Candidate:
    model: Model
    fit: Fit
    reference_rows: Matrix


@dataclass(frozen=True)
class Outcome:
    counts: RowCounts
    quality: Quality
    reservoir: pa.Table
    candidate: Candidate | None
    reason: str


def empty_reservoir(schema: Schema) -> pa.Table:
    return with_keys(to_table([], schema), np.empty(0, np.uint64))


@dataclass(frozen=True)
class WindowStep:
    schema: Schema
    settings: TrainingSettings
    policy: Policy
    engine: Engine

    def run(self, window: Window, rows: StepRows, past: Past) -> Outcome:
        task = self.schema.task
        sampler = Sampler(
            window, self.settings.seed, self.settings.reservoir_rows, task != "regression"
        )

        # 1. Score the window with the versions that were live during it, and measure them.
        summary = rows.reduce(Scan(task, sampler, past.live, keys_of(past.reservoir)))
        quality = measure(summary.tally, past.recent_aucs)

        # 2. Sample it into the reservoir.
        reservoir = sampler.thin(pa.concat_tables([past.reservoir, summary.contenders]))

        # 3. Fit, warm or cold.
        counts = summary.counts
        decision = self.policy.decide(
            windows=past.windows + 1,
            new_rows=counts.rows - counts.duplicate - counts.unlabelled,
            classes=len(np.unique(labels(reservoir))),
            parent=past.parent,
        )
        recipe = decision.recipe
        candidate = self._fit(recipe, sampler, reservoir, past.parent) if recipe else None
        return Outcome(counts, quality, reservoir, candidate, decision.reason)

    def _fit(
        self, recipe: Recipe, sampler: Sampler, reservoir: pa.Table, parent: Model | None
    ) -> Candidate:
        start = parent.booster if parent and recipe.mode == "warm" else None
        categories = (
            parent.encoding.categories if parent else Encoding.blank(self.schema).categories
        )
        encoding = Encoding(self.schema, categories).learn(reservoir, cold=start is None)
        drawn, weights = sampler.draw(reservoir, recipe.rows, recipe.decay)
        features = encoding.encode_table(drawn)
        rows = TrainingRows(
            features, labels(drawn), weights.astype(np.float32), encoding.feature_types
        )
        # XGBoost's round counter restarts with each fit, so one seed would repeat its samples.
        seed = hash_text(f"{self.settings.seed} {sampler.window.start}") % 2**31
        parameters = recipe.parameters | {"seed": seed}

        began = time.perf_counter()
        model = Model(self.engine.fit(rows, parameters, start), encoding)
        seconds = time.perf_counter() - began

        if start is not None:
            check_continuation(start, model.booster, parameters["num_round"])
        if not np.isfinite(model.score(features)).all():
            raise FitError("the fit gives scores that are not finite: check training.params")
        fit = Fit(
            mode=recipe.mode,
            engine=self.settings.engine,
            rounds=model.rounds,
            kept_rounds=0 if start is None else start.num_boosted_rounds(),
            trees=model.rounds * parameters.get("num_class", 1),
            rows=drawn.num_rows,
            seconds=round(seconds, 3),
            parameters=parameters,
        )
        return Candidate(model, fit, features[:_REFERENCE_ROWS])
