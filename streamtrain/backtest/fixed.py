"""A model from a file as a contender: it scores every row, and never learns."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path
from typing import Self

import numpy as np

from streamtrain.backtest.replay import Landed, Replay
from streamtrain.batch.score import scores_by_part
from streamtrain.boosting.model import Model
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.schema import Schema
from streamtrain.registry.importing import as_model, own_schema, read_model_file

_OPTION = "--model"


@dataclass(frozen=True)
class FixedModel:
    name: str
    model: Model

    @classmethod
    def of(cls, path: Path, schema: Schema, missing: float | None, taken: Collection[str]) -> Self:
        found = read_model_file(path, _OPTION, missing)
        names = chain([path.stem], (f"{path.stem}_{number}" for number in count(2)))
        model = as_model(found, own_schema(found, schema, _OPTION), _OPTION)
        return cls(next(name for name in names if name not in taken), model)

    def beside(self, run: Replay, landed: Landed, records: RecordFile) -> Replay:
        """Its scores for the rows that `run` has scored, so that the two can be compared.

        It reads the file for itself, since its features and their kinds may not be the config's.
        """
        began, schema = time.perf_counter(), self.model.encoding.schema.for_scoring(records.schema)
        own = replace(records, schema=schema, labels=None)
        in_file_order = np.concatenate([*scores_by_part(own, self.model)])
        scores = {start: in_file_order[rows["offset"]] for start, rows in landed.windows.items()}
        for start, theirs in run.scores.items():
            scores[start][np.isnan(theirs)] = np.nan
        seconds = time.perf_counter() - began
        return Replay(run.policy, scores=scores, last_model=self.model, wall_seconds=seconds)
