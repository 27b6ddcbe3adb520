"""Keeps an entity's columns only while they help on later windows than they were fitted on.

They are the same for a key throughout a window, so trees can use them to learn one key's luck on
one day. A holdout from the same window shares that luck, and the gate cannot see it.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.boosting.engines.contract import FitJob
from streamtrain.boosting.engines.local import LocalEngine
from streamtrain.boosting.rows import TrainingRows
from streamtrain.learning.quality.evaluation import losses
from streamtrain.records.encoding import Encoding
from streamtrain.records.schema import Entity
from streamtrain.records.tables import Floats, feature_columns, labels, window_starts

TRIAL_ROWS = 15_000
"""For each class."""
EARLY_TRIALS = (2, 4, 8)
"""After so many windows with a memory, it is tried again without waiting for a cold fit."""
_TRIAL = {
    "objective": "binary:logistic",
    "tree_method": "hist",
    "num_round": 40,
    "eta": 0.3,
    "max_depth": 5,
    "lambda": 20.0,
    "max_delta_step": 3.0,
    "colsample_bynode": 0.5,
}
_TEST_SHARE = 1 / 3
_LEAST_FRAUDS = 10


@dataclass(frozen=True)
class EntityChoice:
    entities: tuple[Entity, ...]
    reason: str


def windows_remembered(rows: pa.Table, entity: Entity, window_size: int) -> NDArray[np.int64]:
    """The starts of the windows in which any of these rows was known to the entity's memory."""
    is_known = ~np.isnan(np.asarray(feature_columns(rows)[entity.columns(False)[-1]]))
    return np.unique(window_starts(rows, window_size)[is_known])


def choose_entities(
    rows: pa.Table,
    weights: Floats,
    encoding: Encoding,
    window_size: int,
    in_use: Collection[str] = (),
) -> EntityChoice:
    """Adds each of the schema's entities in turn. One that cannot be tried yet is kept."""
    starts, known = window_starts(rows, window_size), labels(rows)
    chosen: tuple[Entity, ...] = ()
    verdicts = []

    @cache
    def losses_with(entities: tuple[Entity, ...], split: int) -> Floats:
        trial = msgspec.structs.replace(encoding, schema=encoding.schema.remembering(entities))
        every = TrainingRows.of(rows, trial, weights)
        booster = LocalEngine().fit(FitJob(every[starts < split], _TRIAL))
        later = every[starts >= split]
        return losses("binary", later.predicted_by(booster), later.labels) * later.weights

    for entity in encoding.schema.entities:
        windows = windows_remembered(rows, entity, window_size)
        split = int(windows[int(len(windows) * (1 - _TEST_SHARE))]) if len(windows) > 1 else 2**62
        sides = (known[starts >= split], known[np.isin(starts, windows) & (starts < split)])
        if min(side.sum() for side in sides) < _LEAST_FRAUDS:
            chosen += (entity,)
            continue
        without = losses_with(chosen, split)
        gains = without - losses_with((*chosen, entity), split)
        # Past its early trials, one is not dropped for a noisy trial, as when fraud changes.
        is_proven = entity.name in in_use and len(windows) > EARLY_TRIALS[-1]
        helps = gains.sum() > (0 if is_proven else _standard_error(gains, starts[starts >= split]))
        chosen += (entity,) * bool(helps)
        change = f"changes the loss on later windows by {-gains.sum() / without.sum():+.1%}"
        verdicts.append(
            f"the memory of {entity.name} {change}, and is {'used' if helps else 'left out'}"
        )
    return EntityChoice(chosen, "; ".join(verdicts))


def _standard_error(gains: Floats, starts: NDArray[np.int64]) -> float:
    """Of their sum: by row, or by window if that is larger, since a window's rows share luck."""
    by_window = np.bincount(np.unique(starts, return_inverse=True)[1], gains - gains.mean())
    spread = by_window @ by_window * len(by_window) / max(len(by_window) - 1, 1)
    return float(np.sqrt(max(spread, gains.var() * len(gains))))
