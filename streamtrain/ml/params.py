"""Every parameter as a Spark `Param`, with a setter and a getter."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic.alias_generators import to_camel
from pyspark.ml.param import Param, Params

from connectors.spark import internals
from streamtrain.boosting.parameters import (
    ESTIMATOR_PARAMETERS,
    PARAMETERS,
    Parameters,
    canonical_name,
    check_parameters,
)

SPARK_NAMES = {name: to_camel(name) for name in PARAMETERS | ESTIMATOR_PARAMETERS}
SPARK_NAMES["max_bin"] = "maxBins"

_SHOWN_DEFAULTS = {
    "alpha": 0.0,
    "eta": 0.3,
    "gamma": 0.0,
    "lambda": 1.0,
    "max_bin": 256,
    "max_depth": 6,
    "min_child_weight": 1.0,
    "missing": float("nan"),
    "subsample": 1.0,
}
"""What a getter gives for these if they are unset. XGBoost applies them itself."""


class XGBoostParams(Params):
    def __init__(self) -> None:
        super().__init__()
        internals.set_defaults(
            self,
            featuresCol="features",
            labelCol="label",
            predictionCol="prediction",
            probabilityCol="probability",
            rawPredictionCol="rawPrediction",
            engine="xgboost4j",
            numRound=100,
            numWorkers=1,
        )

    def setParams(self, params: Mapping[str, object] | None = None, **keywords: object) -> Any:
        """Sets parameters by their snake_case, camelCase or scikit-learn names."""
        checked = check_parameters(
            {k: v for k, v in {**(params or {}), **keywords}.items() if v is not None}
        )
        for name, value in checked.items():
            self.set(self._param_of(name), value)
        return self

    def _value(self, name: str) -> Any:
        """A parameter by its snake_case name, or None if it has no value and no default."""
        param = getattr(self, SPARK_NAMES[name])
        return self.getOrDefault(param) if self.isDefined(param) else None

    def _parameters(self) -> Parameters:
        return {name: value for name in PARAMETERS if (value := self._value(name)) is not None}

    def _param_of(self, key: "Param[Any] | str") -> "Param[Any]":
        return self.getParam(SPARK_NAMES[canonical_name(key)]) if isinstance(key, str) else key

    if TYPE_CHECKING:
        # The setters and getters are generated below.
        def __getattr__(self, name: str) -> Any: ...


def _checked(name: str, value: object) -> Any:
    checked = check_parameters({name: value})[name]
    return value if name == "eval_metric" and len(checked) == 1 else checked


def _declare(name: str, spark_name: str) -> None:
    def setter(self: XGBoostParams, value: object) -> XGBoostParams:
        if value is None:
            self.clear(self._param_of(name))
        else:
            self.set(self._param_of(name), value)
        return self

    def getter(self: XGBoostParams) -> Any:
        return _SHOWN_DEFAULTS.get(name) if (value := self._value(name)) is None else value

    capitalised = spark_name[0].upper() + spark_name[1:]
    setattr(XGBoostParams, f"set{capitalised}", setter)
    setattr(XGBoostParams, f"get{capitalised}", getter)


for _name, _spark_name in SPARK_NAMES.items():
    _param = internals.class_param(
        _spark_name, f"{_name}: see docs/estimators.md", partial(_checked, _name)
    )
    setattr(XGBoostParams, _spark_name, _param)
    _declare(_name, _spark_name)
_declare("features_col", "featuresCols")
