"""The parameters of a fit: their names, aliases and ranges. None is silently ignored."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError
from pydantic.alias_generators import to_snake

from streamtrain.errors import ConfigError, suggestion

Parameters = dict[str, Any]
"""Checked values under XGBoost's own names."""

_Share = Annotated[float, Field(gt=0, le=1)]
_NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]

BINARY_OBJECTIVE = "binary:logistic"
MULTICLASS_OBJECTIVE = "multi:softprob"
REGRESSION_OBJECTIVES = (
    "reg:squarederror",
    "reg:squaredlogerror",
    "reg:pseudohubererror",
    "reg:absoluteerror",
    "reg:gamma",
    "reg:tweedie",
    "count:poisson",
)

BOOSTER_PARAMETERS: dict[str, Any] = {
    "alpha": _NonNegative,
    "base_score": Annotated[float, Field(allow_inf_nan=False)],
    "colsample_bylevel": _Share,
    "colsample_bynode": _Share,
    "colsample_bytree": _Share,
    "eta": _Share,
    "gamma": _NonNegative,
    "grow_policy": Literal["depthwise", "lossguide"],
    "lambda": _NonNegative,
    "max_bin": Annotated[int, Field(ge=2)],
    "max_delta_step": _NonNegative,
    "max_depth": NonNegativeInt,
    "max_leaves": NonNegativeInt,
    "min_child_weight": _NonNegative,
    "nthread": PositiveInt,
    "num_class": Annotated[int, Field(ge=2)],
    "objective": Literal[(BINARY_OBJECTIVE, MULTICLASS_OBJECTIVE, *REGRESSION_OBJECTIVES)],
    "scale_pos_weight": Annotated[_NonNegative, Field(gt=0)],
    "seed": Annotated[int, Field(ge=0, lt=2**62)],
    "subsample": _Share,
    "tree_method": Literal["hist", "approx"],
}
"""Those that XGBoost itself reads. The rest of PARAMETERS steer the engine."""

PARAMETERS: dict[str, Any] = BOOSTER_PARAMETERS | {
    "checkpoint_interval": PositiveInt,
    "num_round": PositiveInt,
    "num_workers": PositiveInt,
}

_ALIASES = {
    "learning_rate": "eta",
    "max_bins": "max_bin",
    "min_split_loss": "gamma",
    "n_estimators": "num_round",
    "n_jobs": "nthread",
    "random_state": "seed",
    "reg_alpha": "alpha",
    "reg_lambda": "lambda",
}


def canonical_name(name: str) -> str:
    """XGBoost's name for a parameter given in snake_case, camelCase or by an alias."""
    snake = to_snake(name).rstrip("_")
    return _ALIASES.get(snake, snake)


def check_parameters(given: Mapping[str, object], prefix: str = "") -> Parameters:
    """`prefix` says in messages where the parameters came from."""
    checked: Parameters = {}
    for spelling, value in given.items():
        name = canonical_name(spelling)
        if name not in PARAMETERS:
            advice = suggestion(name, [*PARAMETERS, *_ALIASES])
            raise ConfigError(f"{prefix}{spelling}: not a supported parameter; {advice}")
        if name in checked:
            raise ConfigError(f"{prefix}{spelling}: {name} is set under two names; keep one")
        try:
            checked[name] = TypeAdapter(PARAMETERS[name]).validate_python(value)
        except ValidationError as error:
            rule = error.errors()[0]["msg"].removeprefix("Input ")
            raise ConfigError(f"{prefix}{spelling}: {rule}, not {value!r}") from None
    return checked


def booster_parameters(parameters: Parameters, warm: bool) -> Parameters:
    """What to hand XGBoost. On a warm fit `base_score` would overwrite the parent's intercept."""
    return {
        name: value
        for name, value in parameters.items()
        if name in BOOSTER_PARAMETERS and not (warm and name == "base_score")
    }
