"""Every parameter as a Spark `Param`, with a setter and a getter."""

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic.alias_generators import to_camel
from pyspark.ml.param import Param, Params, TypeConverters

from streamtrain.boosting.parameters import PARAMETERS, Parameters, check_parameters

_OWN: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "features_col": ("a vector or an array of numbers", TypeConverters.toString),
    "label_col": ("the label", TypeConverters.toString),
    "weight_col": ("each row's weight", TypeConverters.toString),
    "prediction_col": ("the predicted class or value", TypeConverters.toString),
    "probability_col": ("each class's probability", TypeConverters.toString),
    "raw_prediction_col": ("each class's margin", TypeConverters.toString),
    "feature_types": ("q (a quantity) or c (a category) each", TypeConverters.toListString),
    "init_model": ("a model, booster or path to continue from", TypeConverters.identity),
    "checkpoint_path": ("a folder on the driver for checkpoints", os.fspath),
}

SPARK_NAMES = {name: to_camel(name) for name in (*PARAMETERS, *_OWN)} | {"max_bin": "maxBins"}


class XGBoostParams(Params):
    def __init__(self) -> None:
        super().__init__()
        self._setDefault(
            featuresCol="features",
            labelCol="label",
            predictionCol="prediction",
            probabilityCol="probability",
            rawPredictionCol="rawPrediction",
            numRound=100,
            numWorkers=1,
        )

    def _value(self, name: str) -> Any:
        """By its snake_case name. None if it has neither a value nor a default."""
        spark_name = SPARK_NAMES[name]
        return self.getOrDefault(spark_name) if self.isDefined(spark_name) else None

    def _parameters(self) -> Parameters:
        return {name: value for name in PARAMETERS if (value := self._value(name)) is not None}

    if TYPE_CHECKING:
        # The setters and getters are generated below.
        def __getattr__(self, name: str) -> Any: ...


def _checked(name: str, value: object) -> Any:
    return check_parameters({name: value})[name]


def _declare(name: str, doc: str, convert: Callable[[Any], Any]) -> None:
    spark_name = SPARK_NAMES[name]

    def setter(self: XGBoostParams, value: object) -> XGBoostParams:
        return self._set(**{spark_name: value})

    def getter(self: XGBoostParams) -> Any:
        return self._value(name)

    capitalised = spark_name[0].upper() + spark_name[1:]
    setattr(XGBoostParams, spark_name, Param(Params._dummy(), spark_name, doc, convert))
    setattr(XGBoostParams, f"set{capitalised}", setter)
    setattr(XGBoostParams, f"get{capitalised}", getter)


for _name in PARAMETERS:
    _declare(_name, f"XGBoost's {_name}", partial(_checked, _name))
for _name, (_doc, _convert) in _OWN.items():
    _declare(_name, _doc, _convert)
