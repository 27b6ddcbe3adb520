"""Keeps activity columns only while they help on later windows than they were fitted on.

Trees can use a key's columns to recognise it on one day, and learn its luck. A holdout from the
same window shares that luck, and the gate cannot see it.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.boosting.engines.contract import FitJob
from streamtrain.boosting.engines.local import LocalEngine
from streamtrain.boosting.rows import TrainingRows
from streamtrain.config.presets import OWN_PRESETS
from streamtrain.learning.quality.evaluation import losses, standard_error
from streamtrain.records.encoding import Encoding
from streamtrain.records.entities import DECLARED, Entity
from streamtrain.records.schema import Schema
from streamtrain.records.tables import Floats, feature_columns, window_starts

TRIAL_ROWS = 10_000
"""For each class."""
EARLY_TRIALS = (2, 4, 8)
"""After so many windows with activity, it is tried again without waiting for a cold fit."""
_TRIAL = {
    "objective": "binary:logistic",
    "tree_method": "hist",
    "num_round": 25,
    "eta": 0.45,
    "max_depth": 5,
    "lambda": 20.0,
    "max_delta_step": 3.0,
    "colsample_bynode": 0.5,
    "max_bin": 32,
}
_TEST_SHARE = 1 / 3
_LEAST_FRAUDS = 10
_CLEAR_HARM = 2
"""In standard errors."""


@dataclass(frozen=True)
class ColumnChoice:
    columns: tuple[str, ...]
    reason: str


def with_presets(families: Mapping[str, Collection[str]]) -> set[str]:
    """Of a version's entities, those that it uses for more than their declared aggregates."""
    return {name for name, own in families.items() if set(own) - {DECLARED}}


def windows_with(
    rows: pa.Table, schema: Schema, entity: Entity, window_size: int
) -> NDArray[np.int64]:
    """The starts of the windows in which any of these rows has the entity's columns."""
    column = feature_columns(rows)[schema.preset(entity, OWN_PRESETS[0])]
    return np.unique(window_starts(rows, window_size)[~np.isnan(np.asarray(column))])


def choose_columns(
    rows: pa.Table,
    weights: Floats,
    encoding: Encoding,
    window_size: int,
    in_use: Collection[str] = (),
) -> ColumnChoice:
    """Adds each entity in turn, and then takes out each family. What cannot be tried is kept.

    So are declared aggregates, as features are: the attack that one is for may be rare.
    """
    trial, verdicts = _Trial(rows, weights, encoding, window_size), []
    every, chosen = encoding.schema.activity, set[str]()

    def of(entities: set[str], without: Collection[str] = ()) -> tuple[str, ...]:
        return tuple(
            name
            for name, (_, family, own) in every.items()
            if family == DECLARED or (entities.issuperset(own) and family not in without)
        )

    last_split = None
    for entity in encoding.schema.entities:
        windows, name = windows_with(rows, encoding.schema, entity, window_size), entity.name
        if (split := trial.split_of(windows)) is None:
            chosen.add(name)
            continue
        gain, error, change = trial.gain(of(chosen), of({*chosen, name}), last_split := split)
        # One that catches bursts gains in a few windows alone, so its gain is never clear of its
        # error, and between bursts it costs a little. One that is only luck all but never gains.
        is_proven = name in in_use and len(windows) > EARLY_TRIALS[1]
        if helps := gain > (-_CLEAR_HARM * error if is_proven else 0):
            chosen.add(name)
        verdicts.append(_verdict(name, change, is_used=helps))
    dropped: list[str] = []
    for family in dict.fromkeys(every[name].family for name in of(chosen)):
        if last_split is None or family == DECLARED:
            continue
        gain, error, change = trial.gain(
            of(chosen, [*dropped, family]), of(chosen, dropped), last_split
        )
        if gain < -_CLEAR_HARM * error:
            dropped.append(family)
            verdicts.append(_verdict(family, change, is_used=False))
    reason = f"in a trial on later windows, {' and '.join(verdicts)}" if verdicts else ""
    return ColumnChoice(of(chosen, dropped), reason)


def _verdict(name: str, change: float, is_used: bool) -> str:
    result = "used" if is_used else "left out"
    return f"the {name} columns changed the loss by {change:+.1%} ({result})"


class _Trial:
    """Small models, fitted on the earlier windows and measured on the later."""

    def __init__(self, rows: pa.Table, weights: Floats, encoding: Encoding, size: int) -> None:
        self._schema = encoding.schema.remembering(encoding.schema.activity)
        self._rows = TrainingRows.of(
            rows, msgspec.structs.replace(encoding, schema=self._schema), weights
        )
        self._starts = window_starts(rows, size)
        # Caching a bound method would make a cycle, and keep the rows until a full collection.
        self._known_losses: dict[tuple[tuple[str, ...], int], Floats] = {}

    def split_of(self, windows: NDArray[np.int64]) -> int | None:
        """The first of the later windows, if both sides have frauds enough."""
        if len(windows) < 2:
            return None
        split, starts = int(windows[int(len(windows) * (1 - _TEST_SHARE))]), self._starts
        sides = (starts >= split, np.isin(starts, windows) & (starts < split))
        return split if min(self._rows.labels[s].sum() for s in sides) >= _LEAST_FRAUDS else None

    def gain(
        self, without: tuple[str, ...], columns: tuple[str, ...], split: int
    ) -> tuple[float, float, float]:
        """How much lower the loss is with them, its standard error, and the change as a share."""
        gains = (before := self._losses(without, split)) - self._losses(columns, split)
        error = standard_error(gains, self._starts[self._starts >= split])
        return float(gains.sum()), error, float(-gains.sum() / before.sum())

    def _losses(self, columns: tuple[str, ...], split: int) -> Floats:
        if (columns, split) not in self._known_losses:
            self._known_losses[columns, split] = self._losses_with(columns, split)
        return self._known_losses[columns, split]

    def _losses_with(self, columns: tuple[str, ...], split: int) -> Floats:
        taken = self._schema.remembering(columns).features
        places, every = list(map(self._schema.features.index, taken)), self._rows
        kinds = tuple(every.feature_types[at] for at in places)
        own = replace(every, features=every.features[:, places], feature_types=kinds)
        booster = LocalEngine().fit(FitJob(own[self._starts < split], _TRIAL))
        later = own[self._starts >= split]
        return losses("binary", later.predicted_by(booster), later.labels) * later.weights
