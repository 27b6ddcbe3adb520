"""Turns a file's rows into those of a fit, weighted and binned as the stream's would be."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from streamtrain.batch.staging import StagedRows
from streamtrain.boosting.parameters import Parameters
from streamtrain.boosting.rows import TrainingRows
from streamtrain.config.settings import Config
from streamtrain.labels.weights import most_by_class, within
from streamtrain.learning.cold_fit import ColdFit
from streamtrain.learning.sightings import Sightings
from streamtrain.records.encoding import Encoding
from streamtrain.records.tables import Floats, labels

_SAMPLED_ROWS = 100_000
"""The rows of each class from which a cold fit's bins are placed."""


@dataclass(frozen=True)
class Preparation:
    """A task can take it along, and prepare any part."""

    staged: StagedRows
    encoding: Encoding
    sightings: Sightings
    cold: ColdFit
    frauds: int | None
    most_weights: Floats

    @classmethod
    def of(
        cls,
        staged: StagedRows,
        config: Config,
        encoding: Encoding,
        parameters: Parameters,
        is_cold: bool,
    ) -> Self:
        sightings = Sightings.of(staged.tables("train"), encoding, config.window)
        cold = ColdFit(parameters, {})
        if config.task != "binary":
            return cls(staged, encoding, sightings, cold, None, np.ones(2))
        sample = staged.sample(_SAMPLED_ROWS, "cold fit")
        frauds = int(staged.class_counts().min())
        if is_cold:
            cold = ColdFit.of(
                TrainingRows.of(sample, encoding), encoding.schema, parameters, frauds
            )
        return cls(staged, encoding, sightings, cold, frauds, most_by_class(sample))

    def __call__(self, part: pa.Table) -> TrainingRows:
        weights = within(self.most_weights, part)
        if completeness := self.staged.completeness(part):
            weights = weights * completeness.class_weights(labels(part))
        rows = TrainingRows.of(part, self.encoding, weights)
        return self.cold.binned(self.sightings.as_served(rows, part))
