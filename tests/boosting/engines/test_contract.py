"""What every engine must do."""

import json
from dataclasses import replace

import numpy as np
import pytest
import xgboost

from streamtrain.boosting.engines.contract import FitJob
from streamtrain.boosting.engines.local import LocalEngine
from streamtrain.boosting.engines.spark import SparkEngine
from streamtrain.boosting.settling import ParameterWarning
from streamtrain.boosting.trees import booster_bytes
from streamtrain.boosting.warm_start import check_continuation
from streamtrain.errors import ConfigError, FitError
from tests.matrices import training_rows

BINARY = {
    "objective": "binary:logistic",
    "num_round": 4,
    "max_depth": 3,
    "subsample": 0.8,
    "num_workers": 2,  # so few rows would otherwise get one
}


ON_SPARK = [pytest.param(name, marks=pytest.mark.spark) for name in ("xgboost4j", "pyspark")]


@pytest.fixture(params=["local", *ON_SPARK])
def new_engine(request, tmp_path_factory):
    if request.param == "local":
        return LocalEngine
    spark = request.getfixturevalue("spark")
    return lambda: SparkEngine(request.param, spark, tmp_path_factory.mktemp("fits"))


TASKS = {
    "binary": {},
    "regression": {"objective": "reg:squarederror"},
    "multiclass": {"objective": "multi:softprob", "num_class": 3},
    "dart": {"booster": "dart", "rate_drop": 0.3},
}


def loss(booster, rows):
    return float(booster.eval(rows.matrix()).rpartition(":")[2])


@pytest.mark.parametrize("task", TASKS)
def test_warm_fit_adds_rounds_that_lower_the_error_or_is_refused(new_engine, task):
    rows, parameters = training_rows(seed=1), BINARY | TASKS[task]
    if task == "multiclass":
        rows = replace(rows, labels=rows.labels + (rows.features[:, 0] > 1))
    parent = new_engine().fit(FitJob(rows, parameters, None))
    untouched = booster_bytes(parent)
    assert loss(parent, rows) == pytest.approx(
        loss(LocalEngine().fit(FitJob(rows, parameters, None)), rows), 0.1
    )
    if new_engine().name == "xgboost4j" and task in ("multiclass", "dart"):
        with pytest.raises(ConfigError, match="choose local or pyspark"):
            new_engine().fit(FitJob(rows, parameters, parent))
        return
    with pytest.warns(ParameterWarning, match="keeps its parent's"):
        child = new_engine().fit(FitJob(rows, parameters | {"base_score": 0.9}, parent))

    check_continuation(parent, child, 4)
    assert booster_bytes(parent) == untouched
    assert loss(child, rows) < loss(parent, rows)
    assert "best_iteration" not in child.attributes()


def test_same_arguments_give_the_same_booster_and_another_seed_does_not(new_engine):
    first, again, other = (
        booster_bytes(
            new_engine().fit(FitJob(training_rows(seed=1), BINARY | {"seed": seed}, None))
        )
        for seed in (1, 1, 2)
    )
    assert first == again != other


def test_few_rows_and_many_reach_the_jvm_alike(spark, tmp_path, monkeypatch):
    def cold_then_warm(scratch):
        engine = SparkEngine("xgboost4j", spark, scratch)
        parent = engine.fit(FitJob(training_rows(seed=1), BINARY, None))
        return booster_bytes(engine.fit(FitJob(training_rows(seed=2), BINARY, parent)))

    inside_tasks = cold_then_warm(tmp_path / "few")
    monkeypatch.setattr("streamtrain.boosting.engines.xgboost4j.FEW_VALUES", 0)
    assert cold_then_warm(tmp_path / "many") == inside_tasks


def test_weights_count(new_engine):
    rows = training_rows(seed=1)
    heavy = replace(rows, weights=np.where(rows.labels == 1, 9, 1).astype(np.float32))
    scores = new_engine().fit(FitJob(heavy, BINARY, None)).inplace_predict(rows.features)
    assert scores.mean() > rows.labels.mean() + 0.2


def test_continuation_check_catches_a_cold_start_and_a_moved_intercept():
    parent = LocalEngine().fit(FitJob(training_rows(seed=1), BINARY, None))
    cold = LocalEngine().fit(
        FitJob(training_rows(seed=1), BINARY | {"num_round": 8, "eta": 0.1}, None)
    )
    with pytest.raises(FitError, match="changed its parent's trees"):
        check_continuation(parent, cold, 4)
    with pytest.raises(FitError, match="8 rounds, not 5"):
        check_continuation(parent, cold, 1)
    document = json.loads(parent.save_raw("json"))
    document["learner"]["learner_model_param"]["base_score"] = "[5E-1]"
    moved = xgboost.Booster(model_file=bytearray(json.dumps(document).encode()))
    with pytest.raises(FitError, match="intercept"):
        check_continuation(parent, moved, 0)
