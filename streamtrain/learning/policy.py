"""Decides whether a window gets a warm fit, a cold one or none, and says why."""

from dataclasses import dataclass
from typing import Self

from streamtrain.boosting.model import Model
from streamtrain.boosting.parameters import (
    BINARY_OBJECTIVE,
    MULTICLASS_OBJECTIVE,
    REGRESSION_OBJECTIVES,
    Parameters,
    check_parameters,
)
from streamtrain.boosting.trees import objective_of
from streamtrain.config.settings import Config
from streamtrain.errors import ConfigError
from streamtrain.registry.entries import Mode

_DEFAULTS: dict[Mode, Parameters] = {
    "cold": {"num_round": 100, "eta": 0.15, "lambda": 5.0},
    # Heavily regularised, because one window holds few frauds.
    "warm": {"num_round": 10, "eta": 0.1, "lambda": 50.0},
}
_OBJECTIVES = {
    "binary": (BINARY_OBJECTIVE,),
    "multiclass": (MULTICLASS_OBJECTIVE,),
    "regression": REGRESSION_OBJECTIVES,
}
_SET_BY_THE_STREAM = {
    "seed": "each window's seed is derived from training.seed; set that",
    "num_class": "it is the length of schema.classes; remove it",
    "scale_pos_weight": "it would distort the scores, and rows are weighted already; remove it",
}


@dataclass(frozen=True)
class Recipe:
    mode: Mode
    parameters: Parameters
    rows: int
    """How many to draw for each class."""
    decay: float
    """A row's weight is (1 + its age in windows) to the minus this."""


@dataclass(frozen=True)
class Decision:
    recipe: Recipe | None
    reason: str


@dataclass(frozen=True)
class Policy:
    """Warm steps that keep the whole parent, and a cold refit at the tree budget."""

    cold: Recipe
    warm: Recipe
    max_rounds: int
    warmup: int
    classes_needed: int

    @classmethod
    def of(cls, config: Config) -> Self:
        training = config.training
        cold = Recipe("cold", _parameters(config, "cold"), training.cold_rows, decay=0.5)
        warm = Recipe("warm", _parameters(config, "warm"), training.warm_rows, decay=1.0)
        if cold.parameters["objective"] != warm.parameters["objective"]:
            raise ConfigError("training.params: set the objective here, for cold and warm alike")
        if (
            most := cold.parameters["num_round"] + warm.parameters["num_round"]
        ) > training.max_rounds:
            raise ConfigError(
                f"training.max_rounds: {training.max_rounds} leaves no room for a warm fit; "
                f"raise it to {most} or more, or lower num_round in training.cold or training.warm"
            )
        classes_needed = 1 if config.task == "regression" else 2
        return cls(cold, warm, training.max_rounds, config.window.warmup, classes_needed)

    def decide(self, windows: int, new_rows: int, classes: int, parent: Model | None) -> Decision:
        """`windows` have matured, this one included, and the reservoir has `classes` labels."""
        if parent is None and windows < self.warmup:
            return Decision(None, f"warming up: {windows} of {self.warmup} windows have matured")
        if parent is None and classes < self.classes_needed:
            lacking = "only one class has" if classes else "no label has"
            return Decision(None, f"no first fit yet: {lacking} been seen")
        if parent is None:
            return Decision(self.cold, "the first fit")
        if not new_rows:
            return Decision(None, "nothing to learn: the window has no new labelled row")
        if objective_of(parent.booster) != self.warm.parameters["objective"]:
            return Decision(self.cold, "cold refit: the objective has changed")
        added = self.warm.parameters["num_round"]
        if parent.rounds + added > self.max_rounds:
            return Decision(
                self.cold,
                f"cold refit: {parent.rounds} + {added} rounds would pass "
                f"the budget of {self.max_rounds}",
            )
        return Decision(self.warm, f"warm step: {added} rounds for {new_rows:,} new labelled rows")


def _parameters(config: Config, mode: Mode) -> Parameters:
    objectives = _OBJECTIVES[config.task]
    chosen = {"objective": objectives[0], "tree_method": "hist", "max_depth": 6, **_DEFAULTS[mode]}
    if config.task != "regression":
        # Bounds a leaf where a rare class makes the curvature tiny.
        chosen["max_delta_step"] = 3.0
    for section in ("params", mode):
        prefix = f"training.{section}."
        given = check_parameters(getattr(config.training, section), prefix)
        for name in given.keys() & _SET_BY_THE_STREAM.keys():
            raise ConfigError(f"{prefix}{name}: {_SET_BY_THE_STREAM[name]}")
        if section == "warm" and "base_score" in given:
            raise ConfigError(f"{prefix}base_score: a warm fit keeps its parent's; remove it")
        chosen |= given
        if chosen["objective"] not in objectives:
            raise ConfigError(
                f"{prefix}objective: a {config.task} task takes {', '.join(objectives)}"
            )
    if config.task == "multiclass":
        chosen["num_class"] = len(config.schema.classes)
    return chosen
