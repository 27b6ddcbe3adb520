"""Fitted models. They score in Python, on the executors, since the JVM's predict leaks memory."""

from collections.abc import Iterator
from typing import Self

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import xgboost
from pyspark.ml import Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import DenseVector
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.pandas.functions import pandas_udf

from streamtrain.boosting.judge import Summary
from streamtrain.boosting.trees import booster_bytes, intercepts_of, load_booster
from streamtrain.errors import ConfigError
from streamtrain.ml.layout import Layout, quoted
from streamtrain.ml.params import XGBoostParams
from streamtrain.ml.saving import Saveable

_IMPORTANCE_TYPES = ("weight", "gain", "cover", "total_gain", "total_cover")


class XGBoostModel(Model, XGBoostParams, Saveable):
    def __init__(self, booster: xgboost.Booster, layout: Layout, summary: Summary) -> None:
        super().__init__()
        self._booster, self.layout, self.summary = booster, layout, summary

    def get_booster(self) -> xgboost.Booster:
        """It takes the features in `layout.names`' order, with `layout.categories`' codes."""
        return self._booster

    def get_feature_importances(self, importance_type: str = "weight") -> dict[str, float]:
        """Each feature's importance, by name. A feature that no tree uses has 0."""
        if importance_type not in _IMPORTANCE_TYPES:
            raise ConfigError(f"importance_type: choose from {', '.join(_IMPORTANCE_TYPES)}")
        found = self._booster.get_score(importance_type=importance_type)
        names = enumerate(self.layout.names)
        return {name: float(np.sum(found.get(f"f{position}", 0))) for position, name in names}

    @property
    def featureImportances(self) -> DenseVector:
        """Shares of the total gain, as Spark's own tree models give them."""
        gains = np.array([*self.get_feature_importances("total_gain").values()])
        return DenseVector(gains / (gains.sum() or 1))

    @property
    def numFeatures(self) -> int:
        return len(self.layout.names)

    def _state(self) -> dict[str, bytes]:
        described = msgspec.json.encode((self.layout, self.summary))
        return {"booster": booster_bytes(self._booster), "described": described}

    @classmethod
    def _from_state(cls, state: dict[str, bytes]) -> Self:
        layout, summary = msgspec.json.decode(state["described"])
        return cls(
            load_booster(state["booster"]), msgspec.convert(layout, Layout), Summary(**summary)
        )

    def _margins(self, dataset: DataFrame, kind: str) -> Column:
        """An array for each row, of `margin`s or of `value`s."""
        raw, layout, given = booster_bytes(self._booster), self.layout, self._value("features_col")
        if layout.is_packed and isinstance(given, str):
            layout = msgspec.structs.replace(layout, columns=(given,))
        inputs = layout.select(dataset)
        if margin_col := self._value("base_margin_col"):
            inputs.append(sql.expr(f"CAST({quoted(dataset, margin_col)} AS float) AS margin"))

        def predict(batches: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
            booster = load_booster(raw)
            for rows in batches:
                features = layout.matrix(pa.RecordBatch.from_pandas(rows))
                margins = rows["margin"].to_numpy() if margin_col else None
                output = booster.inplace_predict(features, predict_type=kind, base_margin=margins)
                yield pd.Series(list(output.reshape(len(rows), -1).astype(float)))

        column: Column = pandas_udf(predict, "array<double>")(sql.struct(*inputs))  # type: ignore[call-overload]
        return column

    def _with_outputs(self, dataset: DataFrame, outputs: dict[str, Column]) -> DataFrame:
        """An output whose column's name is empty is left out, as in Spark's own models."""
        named = {name: column for key, column in outputs.items() if (name := self._value(key))}
        return dataset.withColumns(named)


class XGBoostRegressionModel(XGBoostModel):
    def _transform(self, dataset: DataFrame) -> DataFrame:
        return self._with_outputs(dataset, {"prediction_col": self._margins(dataset, "value")[0]})


class XGBoostClassificationModel(XGBoostModel):
    @property
    def numClasses(self) -> int:
        return max(2, len(intercepts_of(self._booster)))

    def _transform(self, dataset: DataFrame) -> DataFrame:
        margins = self._margins(dataset, "margin")
        if len(intercepts_of(self._booster)) == 1:
            chance = 1 / (1 + sql.exp(-margins[0]))
            margins, chances = sql.array(-margins[0], margins[0]), sql.array(1 - chance, chance)
        else:
            chances = self._margins(dataset, "value")
        merits = chances
        if thresholds := self._value("thresholds"):
            if len(thresholds) != self.numClasses:
                raise ConfigError(f"thresholds: give one for each of the {self.numClasses} classes")
            merits = sql.array(*(chances[at] / max(t, 1e-300) for at, t in enumerate(thresholds)))
        likeliest = sql.call_function("array_position", merits, sql.array_max(merits)) - 1
        outputs = {
            "raw_prediction_col": array_to_vector(margins),
            "probability_col": array_to_vector(chances),
            "prediction_col": likeliest.cast("double"),
        }
        return self._with_outputs(dataset, outputs)
