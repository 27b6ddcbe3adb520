"""Rejects a candidate that is clearly worse. A gate that demands a win starves the model."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamtrain.boosting.model import Model, Scores
from streamtrain.config.settings import GateSettings
from streamtrain.learning.evaluation import losses
from streamtrain.records.tables import labels
from streamtrain.registry.entries import Objection
from streamtrain.registry.figures import Comparison

NOT_FINITE = "the gate rejected it: it gives scores that are not finite"


@dataclass(frozen=True)
class Verdict:
    reason: str
    objection: Objection | None = None
    comparison: Comparison | None = None


def judge(
    candidate: Model, live: Model, live_number: int, holdout: pa.Table, settings: GateSettings
) -> Verdict:
    if holdout.num_rows < 2:
        return Verdict("the gate had no held-out rows to judge it on")
    scores = candidate.score_rows(holdout)
    if not np.isfinite(scores).all():
        return Verdict(NOT_FINITE, "not_finite")
    found = _compare(scores, live, live_number, holdout)
    worse_by = found.candidate_loss - found.live_loss
    is_worse = worse_by > max(
        settings.standard_errors * found.standard_error, settings.tolerance * found.live_loss
    )
    reason = (
        f"the gate {'rejected' if is_worse else 'passed'} it: loss {found.candidate_loss:.4g} "
        f"against version {live_number}'s {found.live_loss:.4g} (standard error "
        f"{found.standard_error:.2g}) on {found.rows:,} held-out rows"
    )
    return Verdict(reason, "loss" if is_worse else None, found)


def _compare(scores: Scores, live: Model, live_number: int, holdout: pa.Table) -> Comparison:
    task, known = live.encoding.schema.task, labels(holdout)
    ours, theirs = (losses(task, s, known) for s in (scores, live.score_rows(holdout)))
    weights = 1 / np.asarray(holdout["inclusion"])
    weights /= weights.sum()
    spread = weights * (ours - theirs - weights @ (ours - theirs))
    error = np.sqrt(spread @ spread * len(known) / (len(known) - 1))
    return Comparison(
        live_number, len(known), float(weights @ theirs), float(weights @ ours), float(error)
    )
