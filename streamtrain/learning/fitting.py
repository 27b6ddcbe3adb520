"""Fits a candidate on a draw from the reservoir."""

import time
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamtrain.boosting.engines.contract import Engine
from streamtrain.boosting.model import Model
from streamtrain.boosting.rows import TrainingRows
from streamtrain.boosting.trees import check_continuation
from streamtrain.learning.policy import Decision
from streamtrain.learning.sampling.reservoir import Sampler
from streamtrain.records.encoding import Encoding
from streamtrain.records.keys import hash_text
from streamtrain.records.schema import Schema
from streamtrain.records.tables import labels
from streamtrain.store.commits.entries import Fit


@dataclass(frozen=True)
class Fitter:
    schema: Schema
    engine: Engine

    def fit(
        self,
        decision: Decision,
        sampler: Sampler,
        reservoir: pa.Table,
        parent: Model | None,
        cold_rounds: int,
    ) -> tuple[Model, Fit]:
        """`cold_rounds` is the parent's."""
        fit_spec, kept = decision.fit_spec, decision.kept_rounds
        assert fit_spec is not None
        start = parent.booster[:kept] if parent and kept else None
        encoding = Encoding.following(parent.encoding if parent else None, self.schema)
        encoding = encoding.learn(reservoir, cold=start is None)
        drawn, weights = sampler.draw(reservoir, fit_spec.rows, fit_spec.decay)
        rows = TrainingRows(
            encoding.encode_table(drawn),
            labels(drawn),
            weights.astype(np.float32),
            encoding.feature_types,
        )
        # XGBoost's round counter restarts with each fit, so one seed would repeat its samples.
        seed = hash_text(f"{sampler.seed} {sampler.window.start}") % 2**31
        parameters = fit_spec.parameters | {"seed": seed}

        began = time.perf_counter()
        model = Model(self.engine.fit(rows, parameters, start), encoding)
        seconds = time.perf_counter() - began

        if start is not None:
            check_continuation(start, model.booster, parameters["num_round"])
        return model, Fit(
            mode=fit_spec.mode,
            cause=decision.cause,
            engine=self.engine.name,
            rounds=model.rounds,
            kept_rounds=kept,
            cold_rounds=cold_rounds if kept else model.rounds,
            trees=model.rounds * parameters.get("num_class", 1),
            rows=drawn.num_rows,
            seconds=round(seconds, 3),
            parameters=parameters,
        )
