"""Turns a decision to fit into a version: fitted, gated, profiled and stored."""

import time
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamtrain.boosting.engines.contract import FitJob
from streamtrain.boosting.model import Model
from streamtrain.boosting.rows import TrainingRows
from streamtrain.boosting.warm_start import check_continuation
from streamtrain.errors import FitError
from streamtrain.learning import gate
from streamtrain.learning.learner import Learner
from streamtrain.learning.policy import Decision
from streamtrain.learning.sampling.reservoir import Sampler
from streamtrain.learning.sampling.window import SampledRows
from streamtrain.records.encoding import Encoding
from streamtrain.records.keys import hash_text
from streamtrain.records.profile import Profile
from streamtrain.records.schema import Schema
from streamtrain.registry.models import REFERENCE_ROWS
from streamtrain.store.commits.entries import Fit, Samples, Version
from streamtrain.store.commits.log import CommitState

_WITHHELD = {
    "paused": "not promoted, since promotion is paused",
    "pinned": "not promoted, since a rollback pins the live version",
    "manual": "it waits for `streamtrain promote`",
}


def train_version(
    learner: Learner,
    decision: Decision,
    sampler: Sampler,
    rows: SampledRows,
    samples: Future[Samples],
    state: CommitState,
) -> tuple[Version | None, str]:
    """The version, if the decision is to fit, and what became of it."""
    if decision.fit_spec is None:
        return None, ""
    config, cache, versions = learner.policy.config, learner.cache, state.versions
    parent, baseline = versions.parent, versions.live or versions.parent
    with learner.training_cpu.counting():
        try:
            model, fit = _fit(learner, decision, sampler, rows.reservoir, parent)
        except FitError as error:
            return None, f"the fit failed, and the rows are kept for the next: {error}"
        result = gate.GateResult("")
        if learner.policy.is_guarded and baseline:
            result = gate.check_loss(
                model, cache.model(baseline), baseline.number, rows.holdout, config.gate
            )

        if versions.live:
            live = cache.model(versions.live)
            result = result.followed_by(
                gate.check_flag_rate(model, live, rows.traffic, config.decision)
            )
    traffic = model.encoding.encode_table(rows.traffic if rows.traffic else rows.reservoir)
    scores = model.score(traffic)
    if np.isfinite(scores).all():
        model = replace(model, profile=Profile.of(model.encoding, traffic, scores))
    else:
        result = gate.GateResult(gate.NOT_FINITE, "not_finite")

    mode = versions.promotion if config.gate.promotion == "automatic" else "manual"
    withheld = "" if result.objection else _WITHHELD.get(mode, "")
    number = versions.count + 1
    version = Version(
        number=number,
        parent=parent.number if parent and fit.kept_rounds else None,
        promoted=not (result.objection or withheld),
        fit=fit,
        model=cache.put_model(number, model, traffic[:REFERENCE_ROWS]),
        samples=samples.result(),
        comparison=result.comparison,
        objection=result.objection,
    )
    return version, "; ".join(filter(None, (result.reason, withheld)))


def _fit(
    learner: Learner,
    decision: Decision,
    sampler: Sampler,
    reservoir: pa.Table,
    parent: Version | None,
) -> tuple[Model, Fit]:
    spec, kept = decision.fit_spec, decision.kept_rounds
    assert spec is not None
    older = learner.cache.model(parent) if parent else None
    start = older.booster[:kept] if older and kept else None
    encoding = Encoding.following(
        older.encoding if older else None, Schema.of(learner.policy.config)
    )
    encoding = encoding.learn(reservoir, cold=start is None)
    drawn, weights = sampler.draw(reservoir, spec.rows, spec.decay)
    # XGBoost's round counter restarts with each fit, so one seed would repeat its samples.
    seed = hash_text(f"{sampler.seed} {sampler.window.start}") % 2**31
    job = FitJob(TrainingRows.of(drawn, encoding, weights), spec.parameters | {"seed": seed}, start)

    began = time.perf_counter()
    model = Model(learner.engine.fit(job), encoding)
    seconds = time.perf_counter() - began

    if start is not None:
        check_continuation(start, model.booster, job.parameters["num_round"])
    return model, Fit(
        mode=spec.mode,
        cause=decision.cause,
        engine=learner.engine.name,
        rounds=model.rounds,
        kept_rounds=kept,
        cold_rounds=parent.fit.cold_rounds if parent and kept else model.rounds,
        trees=model.rounds * job.parameters.get("num_class", 1),
        rows=drawn.num_rows,
        seconds=round(seconds, 3),
        parameters=job.parameters,
    )
