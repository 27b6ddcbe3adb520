"""A model from a file as a contender: it scores every row, and never learns."""

import time
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from connectors.errors import UsageError
from streamtrain.backtest.contenders import Contender
from streamtrain.backtest.declines import final_actions, secret_of
from streamtrain.backtest.replay import Replay
from streamtrain.batch.score import scores_by_part
from streamtrain.boosting.model import Model
from streamtrain.decisions import review
from streamtrain.decisions.rulebook import Rulebook
from streamtrain.decisions.scoring import Scored, Scoring
from streamtrain.features.columns import Columns
from streamtrain.learning.sampling.window import TRAFFIC_ROWS
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.profile import above
from streamtrain.records.schema_variants import scoring_schema_of
from streamtrain.records.tables import event_times
from streamtrain.registry.importing import as_model, own_schema, read_model_file, refuse_sentinels
from streamtrain.store.commits.controls import Controls
from streamtrain.store.commits.measurements import Stakes

_OPTION = "--model"
_LEAST_FLAGS = 20


@dataclass(frozen=True)
class FixedModel:
    name: str
    model: Model

    @classmethod
    def of(cls, name: str, path: Path, records: RecordFile, missing: float | None) -> Self:
        found = read_model_file(path, _OPTION, missing)
        model = as_model(found, own_schema(found, records.schema, _OPTION), _OPTION)
        if missing is None and not found.is_ours:
            own = _as_read_by(model, records)
            for rows in islice(own.tables(), 1):
                refuse_sentinels(found, model, Columns(own.schema)(rows), _OPTION)
        return cls(name, model)

    def beside(self, first: Contender, records: RecordFile, seen_until: int) -> Contender:
        began, policy = time.perf_counter(), first.run.policy
        own = _as_read_by(self.model, records)
        in_file_order = np.concatenate(
            [*scores_by_part(own, Scoring.by(1, self.model, policy.config, Columns(own.schema)))]
        )
        decision, run = policy.config.decision, Replay(policy, last_model=self.model)
        earlier, stakes = np.empty(0, np.float32), Stakes()
        budget = first.landed.review_budget(policy.config)
        for start, rows in first.landed.windows.items():
            scores, threshold = in_file_order[rows["offset"]], decision.threshold
            if share := decision.flag_share:
                # As a version's does, its threshold comes from the traffic before it.
                threshold = above(float(np.quantile(earlier, 1 - share))) if len(earlier) else None
                earlier = np.r_[earlier, scores[~np.isnan(scores)]]
                earlier = earlier[-max(TRAFFIC_ROWS, round(_LEAST_FLAGS / share)) :]
            bars = () if stakes.bar is None else ((start, stakes.bar),)
            own_stakes = review.stakes_of(decision, scores, np.asarray(rows["amount"]))
            stakes = review.pooled(stakes, own_stakes, decision) or stakes
            scores[event_times(rows) <= seen_until] = np.nan
            run.scores[start], run.versions[start] = scores, np.zeros(len(rows), np.int64)
            thresholds = np.full(len(rows), threshold, np.float32)
            rulebook = Rulebook(Controls(bars=bars), self.model.encoding.schema, b"", budget)
            rulings = rulebook.rulings(rows, scores, thresholds, decision)
            scored = Scored(rows, run.versions[start], scores, thresholds, decision, bars, rulings)
            run.outcomes[start] = scored.with_outcomes()
            run.actions[start] = final_actions(scored, secret_of(policy.config))
        if all(np.isnan(scores).all() for scores in run.scores.values()):
            raise UsageError(f"{_OPTION}: it scored no row; give rows from after --trained-until")
        run.wall_seconds = time.perf_counter() - began
        return Contender(first.landed, run)


def _as_read_by(model: Model, records: RecordFile) -> RecordFile:
    """A model reads the file for itself, since its features may not be the config's."""
    return replace(
        records, schema=scoring_schema_of(model.encoding.schema, records.schema), labels=()
    )
