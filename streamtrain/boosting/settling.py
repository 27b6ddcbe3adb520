"""Turns older and BoostKit parameters into XGBoost's, and warns of any that will have no effect."""

import warnings
from collections.abc import Iterator

from streamtrain.boosting.parameters import MULTICLASS_OBJECTIVE, RANKING_OBJECTIVES, Parameters
from streamtrain.errors import ConfigError

_DEFAULT_BINS = 256
_GONE = ("lambda_bias", "single_precision_histogram", "use_external_memory")
_ALWAYS_ON = {
    "enable_bbgen": "sample masks are always drawn in batches",
    "rabit_enable_tcp_no_delay": "today's XGBoost always sets TCP_NODELAY",
}
_DEFAULTS: Parameters = {
    "auto_k": 1,
    "auto_r": 0.95,
    "auto_subsample_ratio": [0.05, 0.1, 0.2, 0.4, 0.8, 1.0],
    "auto_subsample": False,
    "default_direction": "learn",
    "min_loss_ratio": 0.0,
    "sampling_step": 1,
    "sampling_strategy": "eachTree",
}
_DART = ("normalize_type", "one_drop", "rate_drop", "sample_type", "skip_drop")


class ParameterWarning(UserWarning):
    """A parameter is accepted, and has no effect on this fit."""


def settle_parameters(given: Parameters, warm: bool) -> Parameters:
    """With every BoostKit parameter present, and nothing that XGBoost would find unused."""
    parameters = _DEFAULTS | given
    for name, reason in list(_without_effect(parameters, warm)):
        if name in given and given[name] != _DEFAULTS.get(name):
            warnings.warn(f"{name} has no effect: {reason}", ParameterWarning, stacklevel=2)
        parameters.pop(name, None)
    parameters = _DEFAULTS | parameters
    if "silent" in parameters:
        parameters["verbosity"] = 1 - parameters.pop("silent")
    if "sketch_eps" in parameters:
        parameters["max_bin"] = max(2, round(1 / parameters.pop("sketch_eps")))
    if (denominator := parameters.pop("random_split_denom", 1)) > 1:
        parameters["max_bin"] = max(2, parameters.get("max_bin", _DEFAULT_BINS) // denominator)
    if parameters.get("grow_policy") == "depthwiselossltd":
        parameters["grow_policy"] = "depthwise"
    if parameters["objective"] == "multi:softmax":  # the same trees, with probabilities
        parameters["objective"] = MULTICLASS_OBJECTIVE
    _check_together(given, parameters)
    return parameters


def needs_steps(parameters: Parameters) -> bool:
    """Whether the fit may become several, each continuing the last."""
    return bool(
        parameters.get("checkpoint_interval", 0) > 0
        or parameters.get("sampling_strategy") in ("multiIteration", "gossStyle")
        or (
            parameters.get("grow_policy") == "depthwiselossltd" and parameters.get("min_loss_ratio")
        )
    )


def _without_effect(parameters: Parameters, warm: bool) -> Iterator[tuple[str, str]]:
    objective, strategy = parameters["objective"], parameters["sampling_strategy"]
    yield from ((name, "XGBoost no longer has it on the CPU") for name in _GONE)
    yield from _ALWAYS_ON.items()
    is_sampled = parameters.get("subsample", 1) < 1 or parameters["auto_subsample"]
    has_steps = strategy == "gossStyle" or (strategy == "multiIteration" and is_sampled)
    needs = {
        "set booster to dart": (_DART, parameters.get("booster") == "dart"),
        "set grow_policy to depthwiselossltd": (
            ("min_loss_ratio",),
            parameters.get("grow_policy") == "depthwiselossltd",
        ),
        "set subsample below 1": (("sampling_strategy",), is_sampled or strategy == "gossStyle"),
        "it is for multiIteration and gossStyle": (("sampling_step",), has_steps),
        "set auto_subsample": (
            ("auto_k", "auto_r", "auto_subsample_ratio"),
            parameters["auto_subsample"],
        ),
        "auto_subsample chooses it": (("subsample",), not parameters["auto_subsample"]),
        "max_bin is set too": (("sketch_eps",), "max_bin" not in parameters),
        "verbosity is set too": (("silent",), "verbosity" not in parameters),
        "a warm fit keeps its parent's": (("base_score",), not warm),
        "set num_early_stopping_rounds": (
            ("maximize_evaluation_metrics",),
            parameters.get("num_early_stopping_rounds"),
        ),
        "exact has no bins": (
            ("max_bin", "sketch_eps", "random_split_denom"),
            parameters.get("tree_method") != "exact",
        ),
        "it is for a binary objective": (("scale_pos_weight",), "multi" not in objective),
        "it is for reg:pseudohubererror": (("huber_slope",), "huber" in objective),
        "it is for reg:quantileerror": (("quantile_alpha",), "quantile" in objective),
        "it is for reg:tweedie": (("tweedie_variance_power",), "tweedie" in objective),
        "it is for ranking": (
            tuple(name for name in parameters if name.startswith(("lambdarank", "ndcg"))),
            objective in RANKING_OBJECTIVES,
        ),
    }
    for reason, (names, is_met) in needs.items():
        yield from ((name, reason) for name in names if not is_met)


def _check_together(given: Parameters, parameters: Parameters) -> None:
    is_hist = parameters.get("tree_method", "hist") in ("hist", "auto")
    if given.get("grow_policy") == "depthwiselossltd" and not is_hist:
        raise ConfigError("grow_policy: depthwiselossltd needs tree_method hist")
    if parameters["default_direction"] != "learn" and parameters.get("booster") == "dart":
        raise ConfigError("default_direction: DART's trees cannot be given one; remove it")
    has_plain_loss = parameters["objective"] not in RANKING_OBJECTIVES and "custom_obj" not in given
    needs_loss = parameters["auto_subsample"] or parameters["sampling_strategy"] == "gossStyle"
    if needs_loss and not has_plain_loss:
        raise ConfigError("auto_subsample and gossStyle cannot judge ranking or custom objectives")
