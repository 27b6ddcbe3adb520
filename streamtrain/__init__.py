"""Keeps an XGBoost fraud model fresh from Kafka."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from connectors.errors import StreamtrainError
    from connectors.spark.session import spark_session
    from streamtrain.api import load_model, read_history, run_backtest
    from streamtrain.config.loading import load_config
    from streamtrain.ml.estimators import XGBoostClassifier, XGBoostRegressor
    from streamtrain.records.files.options import FileOptions

__all__ = [
    "FileOptions",
    "StreamtrainError",
    "XGBoostClassifier",
    "XGBoostRegressor",
    "load_config",
    "load_model",
    "read_history",
    "run_backtest",
    "spark_session",
]

# Imported on first use, so that a server loads no pyspark and needs no Java.
_HOMES = {
    "FileOptions": "streamtrain.records.files.options",
    "StreamtrainError": "connectors.errors",
    "load_config": "streamtrain.config.loading",
    "load_model": "streamtrain.api",
    "read_history": "streamtrain.api",
    "run_backtest": "streamtrain.api",
    "XGBoostClassifier": "streamtrain.ml.estimators",
    "XGBoostRegressor": "streamtrain.ml.estimators",
    "spark_session": "connectors.spark.session",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamtrain' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
