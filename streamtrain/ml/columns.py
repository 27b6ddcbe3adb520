"""Spark columns of features, and of a booster's output for them."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xgboost
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.pandas.functions import pandas_udf
from pyspark.sql.types import ArrayType, NumericType

from streamtrain.boosting.trees import booster_bytes, load_booster
from streamtrain.errors import ConfigError, suggestion


def named_column(data: DataFrame, name: str) -> Column:
    if name not in data.columns:
        raise ConfigError(f"the data has no column {name}; {suggestion(name, data.columns)}")
    return sql.col("`" + name.replace("`", "``") + "`")


def feature_array(data: DataFrame, name: str) -> Column:
    """An array of floats with NaN for null, which the JVM would otherwise read as 0."""
    column, kind = named_column(data, name), data.schema[name].dataType
    if isinstance(kind, VectorUDT):
        return vector_to_array(column, "float32")
    if not (isinstance(kind, ArrayType) and isinstance(kind.elementType, NumericType)):
        raise ConfigError(f"{name} is {kind.simpleString()}: give a vector or an array of numbers")
    missing = sql.lit(float("nan")).cast("float")
    return sql.transform(column, lambda value: sql.coalesce(value.cast("float"), missing))


def booster_output(booster: xgboost.Booster, features: Column, kind: str) -> Column:
    """An array for each row, of `margin`s or `value`s. The JVM's own predict leaks memory."""
    raw = booster_bytes(booster)

    def predict(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
        loaded = load_booster(raw)
        for batch in batches:
            output = loaded.inplace_predict(np.stack(batch.to_list()), predict_type=kind)
            yield pd.Series(list(output.reshape(len(batch), -1)))

    column: Column = pandas_udf(predict, "array<float>")(features)  # type: ignore[call-overload]
    return column
