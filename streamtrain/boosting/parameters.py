"""The parameters of a fit: their names, aliases and ranges. None is silently ignored."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    TypeAdapter,
    ValidationError,
)
from pydantic.alias_generators import to_snake

from streamtrain.errors import ConfigError, suggestion

Parameters = dict[str, Any]
"""Checked values under XGBoost's own names."""


def _listed(value: object) -> object:
    """XGBoost's users write a list as one value, as "a,b" or as "(1,0,-1)"."""
    if isinstance(value, str):
        return [part.strip() for part in value.strip("()[] ").split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


def _nested(value: object) -> object:
    return json.loads(value) if isinstance(value, str) else value


def _spelt(value: object) -> object:
    by_folded = {name.lower(): name for name in SAMPLING_STRATEGIES}
    return by_folded.get(str(value).lower(), value)


def _numbered(value: object) -> object:
    return int(value) if isinstance(value, bool) else value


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
"""The regression objectives that a stream can measure."""
RANKING_OBJECTIVES = ("rank:ndcg", "rank:map", "rank:pairwise")
CLASSIFIER_OBJECTIVES = (
    BINARY_OBJECTIVE,
    MULTICLASS_OBJECTIVE,
    "multi:softmax",
    "binary:logitraw",
    "binary:hinge",
)
REGRESSOR_OBJECTIVES = (
    *REGRESSION_OBJECTIVES,
    *RANKING_OBJECTIVES,
    "reg:logistic",
    "reg:quantileerror",
    "survival:cox",
)
SAMPLING_STRATEGIES = ("eachTree", "eachIteration", "allIteration", "multiIteration", "gossStyle")

_Share = Annotated[float, Field(gt=0, le=1)]
_Chance = Annotated[float, Field(ge=0, le=1)]
_NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Positive = Annotated[_NonNegative, Field(gt=0)]
# xgboost4j sets heap aside for every round before the first, and running out ends its JVM.
_Rounds = Annotated[int, Field(gt=0, le=1_000_000)]
_AsList = BeforeValidator(_listed)

BOOSTER_PARAMETERS: dict[str, Any] = {
    "alpha": _NonNegative,
    "base_score": Annotated[float, Field(allow_inf_nan=False)],
    "booster": Literal["gbtree", "dart"],
    "colsample_bylevel": _Share,
    "colsample_bynode": _Share,
    "colsample_bytree": _Share,
    "device": Literal["cpu"],
    "eta": _Share,
    "gamma": _NonNegative,
    "grow_policy": Literal["depthwise", "lossguide", "depthwiselossltd"],
    "huber_slope": _Positive,
    "interaction_constraints": Annotated[list[list[NonNegativeInt]], BeforeValidator(_nested)],
    "lambda": _NonNegative,
    "lambdarank_bias_norm": _NonNegative,
    "lambdarank_normalization": bool,
    "lambdarank_num_pair_per_sample": PositiveInt,
    "lambdarank_pair_method": Literal["topk", "mean"],
    "lambdarank_score_normalization": bool,
    "lambdarank_unbiased": bool,
    "max_bin": Annotated[int, Field(ge=2)],
    "max_cached_hist_node": PositiveInt,
    "max_cat_threshold": PositiveInt,
    "max_cat_to_onehot": PositiveInt,
    "max_delta_step": _NonNegative,
    "max_depth": NonNegativeInt,
    "max_leaves": NonNegativeInt,
    "min_child_weight": _NonNegative,
    "multi_strategy": Literal["one_output_per_tree"],
    "ndcg_exp_gain": bool,
    "normalize_type": Literal["tree", "forest"],
    "nthread": PositiveInt,
    "num_class": Annotated[int, Field(ge=2)],
    "num_parallel_tree": PositiveInt,
    "monotone_constraints": Annotated[list[Annotated[int, Field(ge=-1, le=1)]], _AsList],
    "objective": Literal[(*CLASSIFIER_OBJECTIVES, *REGRESSOR_OBJECTIVES)],
    "one_drop": bool,
    "process_type": Literal["default"],
    "quantile_alpha": Annotated[float, Field(gt=0, lt=1)],
    "rate_drop": _Chance,
    "refresh_leaf": bool,
    "sample_type": Literal["uniform", "weighted"],
    "sampling_method": Literal["uniform", "gradient_based"],
    "scale_pos_weight": _Positive,
    "seed": Annotated[int, Field(ge=-(2**62), lt=2**62)],
    "seed_per_iteration": bool,
    "skip_drop": _Chance,
    "subsample": _Share,
    "tree_method": Literal["hist", "approx", "exact", "auto"],
    "tweedie_variance_power": Annotated[float, Field(ge=1, lt=2)],
    "updater": str,
    "validate_parameters": Literal[True],
    "verbosity": Annotated[int, Field(ge=0, le=3)],
}
"""What XGBoost itself reads. The rest of PARAMETERS steer the steps or the engine."""

PARAMETERS: dict[str, Any] = BOOSTER_PARAMETERS | {
    "checkpoint_interval": Annotated[int, Field(ge=-1)],
    "custom_eval": Any,
    "custom_obj": Any,
    "eval_metric": Annotated[list[str], _AsList, Field(min_length=1)],
    "maximize_evaluation_metrics": bool,
    "num_early_stopping_rounds": NonNegativeInt,
    "num_round": _Rounds,
    "num_workers": PositiveInt,
    "objective_type": Literal["classification", "regression"],
    "train_test_ratio": _Share,
    # From xgboost4j-spark 1.x.
    "lambda_bias": _NonNegative,
    "silent": Annotated[int, BeforeValidator(_numbered), Field(ge=0, le=1)],
    "single_precision_histogram": bool,
    "sketch_eps": Annotated[float, Field(gt=0, lt=1)],
    "timeout_request_workers": PositiveInt,
    "use_external_memory": bool,
    # From BoostKit.
    "auto_k": _Rounds,
    "auto_r": _Share,
    "auto_subsample": bool,
    "auto_subsample_ratio": Annotated[list[_Share], _AsList, Field(min_length=1)],
    "default_direction": Literal["learn", "left", "right"],
    "enable_bbgen": bool,
    "min_loss_ratio": Annotated[float, Field(ge=0, lt=1)],
    "rabit_enable_tcp_no_delay": bool,
    "random_split_denom": PositiveInt,
    "sampling_step": PositiveInt,
    "sampling_strategy": Annotated[Literal[SAMPLING_STRATEGIES], BeforeValidator(_spelt)],
}

ESTIMATOR_PARAMETERS: dict[str, Any] = {
    "allow_non_zero_for_missing": bool,
    "base_margin_col": str,
    "checkpoint_path": Annotated[str, BeforeValidator(str)],
    "engine": Literal["xgboost4j", "local", "pyspark"],
    "eval_sets": dict[str, Any],
    "feature_types": Annotated[list[Literal["q", "c"]], _AsList],
    "features_col": str | Annotated[list[str], Field(min_length=1)],
    "group_col": str,
    "init_model": Any,
    "label_col": str,
    "missing": float,
    "prediction_col": str,
    "probability_col": str,
    "raw_prediction_col": str,
    "thresholds": list[_NonNegative],
    "weight_col": str,
}
"""Parameters about a DataFrame or a call, which no config can set."""

_ALIASES = {
    "early_stopping_rounds": "num_early_stopping_rounds",
    "features_cols": "features_col",
    "learning_rate": "eta",
    "max_bins": "max_bin",
    "min_split_loss": "gamma",
    "n_estimators": "num_round",
    "n_jobs": "nthread",
    "random_state": "seed",
    "reg_alpha": "alpha",
    "reg_lambda": "lambda",
}
_KINDS = PARAMETERS | ESTIMATOR_PARAMETERS


def canonical_name(spelling: str, prefix: str = "") -> str:
    """XGBoost's name for a parameter given in snake_case, camelCase or by an alias."""
    snake = to_snake(spelling).rstrip("_")
    name = _ALIASES.get(snake, snake)
    if name not in _KINDS:
        advice = suggestion(name, [*_KINDS, *_ALIASES])
        raise ConfigError(f"{prefix}{spelling}: not a supported parameter; {advice}")
    return name


def check_parameters(given: Mapping[str, object], prefix: str = "") -> Parameters:
    """`prefix` says in messages where the parameters came from."""
    checked: Parameters = {}
    for spelling, value in given.items():
        name = canonical_name(spelling, prefix)
        if name in checked:
            raise ConfigError(f"{prefix}{spelling}: {name} is set under two names; keep one")
        try:
            checked[name] = _adapter(name).validate_python(value)
        except ValidationError as error:
            rule = error.errors()[0]["msg"].removeprefix("Input ")
            raise ConfigError(f"{prefix}{spelling}: {rule}, not {value!r}") from None
    return checked


def booster_parameters(parameters: Parameters, warm: bool) -> Parameters:
    """What to hand XGBoost. On a warm fit `base_score` would overwrite the parent's intercept."""
    chosen = {
        name: value
        for name, value in parameters.items()
        if name in BOOSTER_PARAMETERS and not (warm and name == "base_score")
    }
    if "monotone_constraints" in chosen:
        chosen["monotone_constraints"] = f"({','.join(map(str, chosen['monotone_constraints']))})"
    if "interaction_constraints" in chosen:
        chosen["interaction_constraints"] = json.dumps(chosen["interaction_constraints"])
    return chosen


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(_KINDS[name])
