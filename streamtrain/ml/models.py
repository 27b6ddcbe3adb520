"""Fitted models. They score in Python, on the executors."""

import xgboost
from pyspark.ml import Model
from pyspark.ml.functions import array_to_vector
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from streamtrain.boosting.parameters import BINARY_OBJECTIVE
from streamtrain.boosting.trees import objective_of
from streamtrain.ml.columns import booster_output, feature_array
from streamtrain.ml.params import XGBoostParams


class XGBoostModel(Model, XGBoostParams):
    def __init__(self, booster: xgboost.Booster) -> None:
        super().__init__()
        self._booster = booster

    def get_booster(self) -> xgboost.Booster:
        return self._booster

    def _output(self, dataset: DataFrame, kind: str) -> Column:
        features = feature_array(dataset, self._value("features_col"))
        return booster_output(self._booster, features, kind).cast("array<double>")


class XGBoostRegressionModel(XGBoostModel):
    def _transform(self, dataset: DataFrame) -> DataFrame:
        return dataset.withColumn(self._value("prediction_col"), self._output(dataset, "value")[0])


class XGBoostClassificationModel(XGBoostModel):
    def _transform(self, dataset: DataFrame) -> DataFrame:
        margins, chances = self._output(dataset, "margin"), self._output(dataset, "value")
        if objective_of(self._booster) == BINARY_OBJECTIVE:
            margins = sql.array(-margins[0], margins[0])
            chances = sql.array(1 - chances[0], chances[0])
        likeliest = sql.call_function("array_position", chances, sql.array_max(chances)) - 1
        return dataset.withColumns(
            {
                self._value("raw_prediction_col"): array_to_vector(margins),
                self._value("probability_col"): array_to_vector(chances),
                self._value("prediction_col"): likeliest.cast("double"),
            }
        )
