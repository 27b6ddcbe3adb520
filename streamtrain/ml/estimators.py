"""Spark ML estimators that add warm starts and checkpoints to xgboost4j-spark."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import xgboost
from pyspark.ml import Estimator
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from streamtrain.boosting.parameters import (
    BINARY_OBJECTIVE,
    MULTICLASS_OBJECTIVE,
    REGRESSION_OBJECTIVES,
    Parameters,
    canonical_name,
)
from streamtrain.boosting.trees import kind_of, load_booster, objective_of
from streamtrain.errors import ConfigError, FitError, suggestion
from streamtrain.ml.checkpoints import Checkpoints
from streamtrain.ml.columns import feature_array, named_column
from streamtrain.ml.jvm import fit_on_jvm
from streamtrain.ml.models import XGBoostClassificationModel, XGBoostModel, XGBoostRegressionModel
from streamtrain.ml.params import SPARK_NAMES, XGBoostParams
from streamtrain.ml.training_set import TrainingSet


class _XGBoostEstimator(Estimator[XGBoostModel], XGBoostParams):
    _model_class: ClassVar[type[XGBoostModel]]
    _objectives: ClassVar[tuple[str, ...]]

    def __init__(self, params: Mapping[str, object] | None = None, **keywords: object) -> None:
        super().__init__()
        for spelling, value in {**(params or {}), **keywords}.items():
            name = canonical_name(spelling)
            if name not in SPARK_NAMES:
                advice = suggestion(name, SPARK_NAMES)
                raise ConfigError(f"{spelling}: not a supported parameter; {advice}")
            if self.isSet(SPARK_NAMES[name]):
                raise ConfigError(f"{spelling}: {name} is set under two names; keep one")
            self._set(**{SPARK_NAMES[name]: value})

    @abstractmethod
    def _complete(self, parameters: Parameters, rows: TrainingSet) -> Parameters:
        """Adds what follows from the labels, and checks them."""

    def _fit(self, dataset: DataFrame) -> XGBoostModel:
        parameters, start = self._parameters(), self._starting_booster()
        if start is not None:
            parameters.setdefault("objective", objective_of(start))
        if parameters.get("objective", self._objectives[0]) not in self._objectives:
            raise ConfigError(f"objective: choose from {', '.join(self._objectives)}")
        weight_col = self._value("weight_col")
        rows = TrainingSet.of(
            dataset,
            features=feature_array(dataset, self._value("features_col")),
            label=named_column(dataset, self._value("label_col")),
            weight=named_column(dataset, weight_col) if weight_col else sql.lit(1),
            workers=parameters["num_workers"],
        )
        parameters = self._complete(parameters, rows)
        feature_types = self._value("feature_types") or (start.feature_types if start else None)
        _check_fit(rows, parameters, feature_types, start)
        booster = self._fit_in_steps(rows, parameters, feature_types, start)
        return self._copyValues(self._model_class(booster))

    def _starting_booster(self) -> xgboost.Booster | None:
        given = self._value("init_model")
        if given is None or isinstance(given, xgboost.Booster):
            return given
        if isinstance(given, XGBoostModel):
            return given.get_booster()
        try:
            return load_booster(Path(given).read_bytes())
        except (TypeError, OSError, xgboost.core.XGBoostError) as error:
            raise ConfigError(
                f"init_model: cannot load {given}; give a fitted model, a Booster or its file"
            ) from error

    def _fit_in_steps(
        self,
        rows: TrainingSet,
        parameters: Parameters,
        feature_types: Sequence[str] | None,
        start: xgboost.Booster | None,
    ) -> xgboost.Booster:
        """A checkpointed fit is a series of warm fits, each saved before the next begins."""
        path = self._value("checkpoint_path")
        if path is None:
            if "checkpoint_interval" in parameters:
                raise ConfigError("checkpoint_interval: set checkpoint_path too")
            return fit_on_jvm(rows, parameters, feature_types, start)
        checkpoints = Checkpoints.of(path, start, rows.fingerprint, parameters, feature_types)
        wanted, kept = int(parameters["num_round"]), _rounds(start)
        interval = int(parameters.get("checkpoint_interval") or wanted)
        booster = checkpoints.latest() or start
        while (done := _rounds(booster) - kept) < wanted or booster is None:
            rounds = min(interval, wanted - done)
            step = parameters | {"num_round": rounds, "seed": parameters.get("seed", 0) + done}
            booster = fit_on_jvm(rows, step, feature_types, booster)
            checkpoints.save(booster)
        return booster


class XGBoostClassifier(_XGBoostEstimator):
    """Binary or multiclass, on labels 0, 1, 2 and so on. Only a binary model can be continued."""

    _model_class = XGBoostClassificationModel
    _objectives = (BINARY_OBJECTIVE, MULTICLASS_OBJECTIVE)

    def _complete(self, parameters: Parameters, rows: TrainingSet) -> Parameters:
        lowest, highest = rows.label_range
        if lowest < 0 or not rows.whole_labels:
            raise FitError("a classifier's labels are 0, 1, 2 and so on: index them first")
        if lowest == highest and self._value("init_model") is None:
            raise FitError("every row has the same label, which gives a constant model: add rows")
        classes = parameters.pop("num_class", max(2, int(highest) + 1))
        objective = parameters.get("objective", self._objectives[classes > 2])
        if highest >= classes or (objective == BINARY_OBJECTIVE and classes > 2):
            raise FitError(f"labels reach {highest:g}: check objective and num_class")
        counted = {"num_class": classes} if objective == MULTICLASS_OBJECTIVE else {}
        return parameters | {"objective": objective} | counted


class XGBoostRegressor(_XGBoostEstimator):
    """Minimises squared error, unless given another objective."""

    _model_class = XGBoostRegressionModel
    _objectives = REGRESSION_OBJECTIVES

    def _complete(self, parameters: Parameters, rows: TrainingSet) -> Parameters:
        if "num_class" in parameters:
            raise ConfigError("num_class: a regressor has no classes; remove it")
        return {"objective": self._objectives[0]} | parameters


def _rounds(booster: xgboost.Booster | None) -> int:
    return 0 if booster is None else booster.num_boosted_rounds()


def _check_fit(
    rows: TrainingSet,
    parameters: Parameters,
    feature_types: Sequence[str] | None,
    start: xgboost.Booster | None,
) -> None:
    if feature_types and len(feature_types) != rows.width:
        raise ConfigError(f"feature_types: give one for each of the {rows.width} features")
    continues = start is not None or "checkpoint_interval" in parameters
    if continues and parameters["objective"] == MULTICLASS_OBJECTIVE:
        raise ConfigError(
            "xgboost4j-spark cannot continue a multiclass model: "
            "remove init_model and checkpoint_interval"
        )
    if start is None:
        return
    if kind_of(start) != "gbtree":
        raise ConfigError(f"init_model: xgboost4j-spark cannot continue a {kind_of(start)} model")
    if objective_of(start) != parameters["objective"]:
        raise ConfigError(f"objective: init_model has {objective_of(start)}; use the same")
    if start.num_features() != rows.width:
        raise ConfigError(
            f"init_model has {start.num_features()} features and the data {rows.width}: "
            "give the same features in the same order"
        )
