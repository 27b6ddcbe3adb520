"""Turns a decision to fit into a version: fitted, gated, profiled and put on the cache."""

from concurrent.futures import Future
from dataclasses import replace

import numpy as np

from streamtrain.errors import FitError
from streamtrain.learning.fitting import Fitter
from streamtrain.learning.learner import Learner
from streamtrain.learning.policy import Decision
from streamtrain.learning.quality import gate
from streamtrain.learning.sampling.reservoir import Sampler
from streamtrain.learning.sampling.window import SampledRows
from streamtrain.records.profile import Profile
from streamtrain.records.schema import Schema
from streamtrain.registry.models import REFERENCE_ROWS
from streamtrain.store.commits.entries import Samples, Version
from streamtrain.store.commits.state import CommitState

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
            model, fit = Fitter(Schema.of(config), learner.engine).fit(
                decision,
                sampler,
                rows.reservoir,
                cache.model(parent) if parent else None,
                parent.fit.cold_rounds if parent else 0,
            )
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
