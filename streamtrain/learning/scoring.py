"""Scores each row with the version that was live at its time."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from streamtrain.boosting.model import Model, Scores
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times
from streamtrain.registry.cache import ArtifactCache
from streamtrain.store.commits.entries import Window
from streamtrain.store.commits.versions import VersionSet


@dataclass(frozen=True)
class LiveModels:
    """Those of one window, oldest first."""

    numbers: tuple[int, ...]
    live_from: tuple[int, ...]
    models: tuple[Model, ...]

    @classmethod
    def during(cls, window: Window, versions: VersionSet, cache: ArtifactCache) -> Self:
        live = versions.live_during(window.start, window.end)
        return cls(
            tuple(version.number for _, version in live),
            # Late rows go unscored: they would blur this window's figures with an earlier one's.
            tuple(max(since, window.start) for since, _ in live),
            tuple(cache.model(version) for _, version in live),
        )

    def score(self, rows: pa.Table, schema: Schema) -> Scores:
        """NaN where no version was live."""
        shape = (rows.num_rows, len(schema.classes)) if schema.classes else (rows.num_rows,)
        scores = np.full(shape, np.nan, np.float32)
        live_at = np.searchsorted(self.live_from, event_times(rows), "right") - 1
        for position, model in enumerate(self.models):
            if (is_served := live_at == position).any():
                scores[is_served] = model.score_rows(rows.filter(is_served))
        return scores


def score_column(scores: Scores) -> pa.Array:
    if scores.ndim == 1:
        return pa.array(scores)
    return pa.FixedSizeListArray.from_arrays(scores.ravel(), scores.shape[1])


def scores_of(rows: pa.Table) -> Scores:
    column = rows["score"].combine_chunks()
    if pa.types.is_floating(column.type):
        return np.asarray(column, np.float32)
    return np.asarray(column.flatten(), np.float32).reshape(len(column), column.type.list_size)
