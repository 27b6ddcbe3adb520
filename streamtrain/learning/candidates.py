"""Turns a decision to fit into a version: fitted, gated, profiled and put on the shelf."""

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
from streamtrain.store.commits.state import RegistryState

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
    state: RegistryState,
) -> tuple[Version | None, str]:
    """The version, if the decision is to fit, and what became of it."""
    if decision.recipe is None:
        return None, ""
    config, shelf, lineup = learner.policy.config, learner.shelf, state.lineup
    parent, rival = lineup.parent, lineup.live or lineup.parent
    with learner.training_cpu.counting():
        try:
            model, fit = Fitter(Schema.of(config), learner.engine).fit(
                decision,
                sampler,
                rows.reservoir,
                shelf.model(parent) if parent else None,
                parent.fit.cold_rounds if parent else 0,
            )
        except FitError as error:
            return None, f"the fit failed, and the rows are kept for the next: {error}"
        verdict = gate.Verdict("")
        if learner.policy.is_guarded and rival:
            verdict = gate.judge(model, shelf.model(rival), rival.number, rows.holdout, config.gate)

        if lineup.live:
            live = shelf.model(lineup.live)
            verdict = verdict.followed_by(
                gate.judge_flag_rate(model, live, rows.traffic, config.decision)
            )
    traffic = model.encoding.encode_table(rows.traffic if rows.traffic else rows.reservoir)
    scores = model.score(traffic)
    if np.isfinite(scores).all():
        model = replace(model, profile=Profile.of(model.encoding, traffic, scores))
    else:
        verdict = gate.Verdict(gate.NOT_FINITE, "not_finite")

    mode = lineup.promotion if config.gate.promotion == "automatic" else "manual"
    withheld = "" if verdict.objection else _WITHHELD.get(mode, "")
    number = lineup.count + 1
    version = Version(
        number=number,
        parent=parent.number if parent and fit.kept_rounds else None,
        promoted=not (verdict.objection or withheld),
        fit=fit,
        model=shelf.put_model(number, model, traffic[:REFERENCE_ROWS]),
        samples=samples.result(),
        comparison=verdict.comparison,
        objection=verdict.objection,
    )
    return version, "; ".join(filter(None, (verdict.reason, withheld)))
