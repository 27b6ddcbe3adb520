"""A model from a file as a contender: it scores every row, and never learns."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from streamtrain.backtest.contenders import Contender
from streamtrain.backtest.replay import Replay
from streamtrain.batch.score import scores_by_part
from streamtrain.boosting.model import Model
from streamtrain.decisions.scoring import Scoring
from streamtrain.features.columns import Columns
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.schema import Schema
from streamtrain.registry.importing import as_model, own_schema, read_model_file

_OPTION = "--model"


@dataclass(frozen=True)
class FixedModel:
    name: str
    model: Model

    @classmethod
    def of(cls, name: str, path: Path, schema: Schema, missing: float | None) -> Self:
        found = read_model_file(path, _OPTION, missing)
        return cls(name, as_model(found, own_schema(found, schema, _OPTION), _OPTION))

    def beside(self, first: Contender, records: RecordFile) -> Contender:
        """It reads the file for itself, since its features may not be the config's."""
        began, schema = time.perf_counter(), self.model.encoding.schema.for_scoring(records.schema)
        own, policy = replace(records, schema=schema, labels=None), first.run.policy
        in_file_order = np.concatenate(
            [*scores_by_part(own, Scoring.by(1, self.model, policy.config, Columns(schema)))]
        )
        threshold = policy.config.decision.threshold
        if share := policy.config.decision.flag_share:
            threshold = float(np.nanquantile(in_file_order, 1 - share))
        run = Replay(policy, last_model=self.model)
        for start, rows in first.landed.windows.items():
            run.scores[start] = in_file_order[rows["offset"]]
            run.versions[start] = np.zeros(len(rows), np.int64)
            run.thresholds[start] = np.full(
                len(rows), np.nan if threshold is None else threshold, np.float32
            )
        run.wall_seconds = time.perf_counter() - began
        return Contender(first.landed, run)
