"""Whether a model from `fit --register` or `import` goes live: by a step's gate and controls."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtrain.boosting.model import Model
from streamtrain.config.settings import Config
from streamtrain.decisions.histogram import ScoreHistogram
from streamtrain.labels.delays import DelayModel
from streamtrain.learning import gate
from streamtrain.learning.policy import Policy
from streamtrain.learning.sampling.window import SampledRows, load_sample_state
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import sample_schema_of, widened_for
from streamtrain.records.tables import features_as, labels
from streamtrain.registry.models import ArtifactCache
from streamtrain.store.commits.entries import Version
from streamtrain.store.commits.log import CommitState

# With no held-out rows, a model needs this share of the baseline's AUC above chance.
_LEAST_SKILL = 1 / 3
_WHY_IT_WAITS = {
    "manual": ", since gate.promotion is manual",
    "paused": ", since promotion is paused",
    "pinned": ", since a rollback pins the live version",
}


@dataclass(frozen=True)
class Admission:
    version: Version
    outcome: str
    """What became of it, and what to run. It follows the words "version N"."""
    verdict: str
    """What the gate found."""

    @classmethod
    def of(cls, version: Version, result: gate.GateResult, control: str | None) -> "Admission":
        """`control` is the one that withholds new versions, if any does."""
        command = f"streamtrain promote {version.number}"
        if version.promoted:
            outcome = "is live"
        elif version.objection:
            outcome = f"is not live; `{command} --force` overrules the gate"
        else:
            outcome = f"waits for `{command}`{_WHY_IT_WAITS.get(control or '', '')}"
        return cls(version, outcome, result.reason)

    def reason(self, origin: str) -> str:
        """For the commit log."""
        fate = "" if self.version.promoted else f"it {self.outcome}"
        return "; ".join(filter(None, (origin, self.verdict, fate)))


def judge(
    model: Model, config: Config, state: CommitState, cache: ArtifactCache
) -> gate.GateResult:
    """On the rows that the stream has held out from its own versions."""
    baseline = gate.baseline_of(state.versions, cache)
    if baseline is None:
        return gate.GateResult("")
    schema = widened_for(cache.row_schema(Schema.of(config), state), model.encoding.schema)
    rows = SampledRows.load(state, cache, sample_schema_of(schema))
    judged_on = rows.holdout or rows.reservoir
    if lacking := _lacking_feature(model, baseline.model, judged_on):
        return gate.GateResult(f"the gate could not judge it: the held-out rows have no {lacking}")
    if not rows.holdout and (failed := _ranks_by_chance(model, baseline, rows.reservoir, config)):
        return failed
    delays = DelayModel(load_sample_state(state, cache, config.training.seed).delays, config)
    return gate.check(model, baseline, rows, Policy.of(config), delays.completeness())


def _ranks_by_chance(
    model: Model, baseline: gate.Baseline, learned: pa.Table, config: Config
) -> gate.GateResult | None:
    """The baseline has learned these rows, so only a model that is near chance on them fails."""
    if config.task != "binary" or not (learned and Policy.of(config).is_guarded):
        return None
    weights = 1 / np.asarray(learned["inclusion"])
    ours, theirs = (
        ScoreHistogram.of(each.score_rows(learned), labels(learned) == 1, weights=weights)
        for each in (model, baseline.model)
    )
    own, usual = ours.auc_interval(), theirs.auc_interval()
    if own is None or usual is None or usual[0] <= 0.5:
        return None
    if own[1] - 0.5 >= _LEAST_SKILL * (usual[0] - 0.5):
        return None
    reason = (
        f"the gate rejected it: AUC {ours.auc():.3f} against version {baseline.number}'s "
        f"{theirs.auc():.3f} on the reservoir's {len(learned):,} rows"
    )
    return gate.GateResult(reason, "loss")


def _lacking_feature(model: Model, baseline: Model, holdout: pa.Table) -> str | None:
    """A model that brings a new feature would be blamed for rows from before it was sent."""
    schema = model.encoding.schema
    known = set(baseline.encoding.schema.stored_names)
    columns = features_as(holdout, schema)
    for name, stored_name, column in zip(
        schema.features, schema.stored_names, columns, strict=True
    ):
        if stored_name not in known and pc.all(column.is_null(nan_is_null=True)).as_py():
            return name
    return None
