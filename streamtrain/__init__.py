"""Keeps an XGBoost fraud model fresh from Kafka."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from connectors.spark.session import spark_session
    from streamtrain.ml.estimators import XGBoostClassifier, XGBoostRegressor

__all__ = ["XGBoostClassifier", "XGBoostRegressor", "spark_session"]

# Imported on first use, so that a server loads no pyspark and needs no Java.
_HOMES = {
    "XGBoostClassifier": "streamtrain.ml.estimators",
    "XGBoostRegressor": "streamtrain.ml.estimators",
    "spark_session": "connectors.spark",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamtrain' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
