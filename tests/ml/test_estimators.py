import json

import numpy as np
import pytest
import xgboost

from streamtrain import XGBoostClassifier, XGBoostRegressor
from streamtrain.boosting.engines import spark as spark_engines
from streamtrain.boosting.trees import booster_bytes
from streamtrain.errors import ConfigError, FitError
from tests.matrices import as_frame, training_rows

SHARED = {"objective": "binary:logistic", "tree_method": "hist", "max_depth": 4, "eta": 0.3}


def classifier(rows, **parameters):
    return XGBoostClassifier(SHARED | parameters).setFeatureTypes(list(rows.feature_types))


def trees_and_intercept(booster):
    learner = json.loads(booster.save_raw("json"))["learner"]
    trees = learner["gradient_booster"]["model"]["trees"]
    return trees, learner["learner_model_param"]["base_score"]


@pytest.fixture(scope="module")
def parent(spark):
    rows = training_rows(seed=1)
    return classifier(rows, num_round=6, num_workers=2).fit(as_frame(spark, rows)).get_booster()


@pytest.mark.parametrize("workers", [1, 2])
def test_warm_fit_keeps_the_parents_trees_and_intercept(spark, parent, workers, tmp_path):
    rows = training_rows(seed=2)
    estimator = classifier(rows, num_round=5, num_workers=workers)
    child = estimator.setInitModel(parent).setCheckpointPath(tmp_path).fit(as_frame(spark, rows))

    old_trees, old_intercept = trees_and_intercept(parent)
    trees, intercept = trees_and_intercept(child.get_booster())
    assert (len(trees), trees[:6], intercept) == (11, old_trees, old_intercept)
    assert intercept != "[5E-1]"


def test_warm_fit_on_one_worker_matches_native_continuation(spark, parent):
    rows, unseen = training_rows(seed=2), training_rows(seed=3).matrix()
    child = classifier(rows, num_round=5).setInitModel(parent).fit(as_frame(spark, rows))
    native = xgboost.train(SHARED, rows.matrix(), 5, xgb_model=parent)

    ours, theirs, before = (
        booster.predict(unseen, output_margin=True)
        for booster in (child.get_booster(), native, parent)
    )
    assert np.abs(ours - theirs).max() < 1e-5
    assert np.abs(ours - before).max() > 0.1
    new_trees = trees_and_intercept(child.get_booster())[0][6:]
    assert any(tree["categories"] for tree in new_trees)


def test_interrupted_fit_resumes_from_its_checkpoint(spark, tmp_path, monkeypatch):
    rows, rounds_fitted, real_fit = training_rows(seed=1), [], spark_engines.fit_on_jvm
    estimator = classifier(rows, num_round=5, checkpoint_interval=2).setCheckpointPath(tmp_path)

    def fit_that_dies_once(spark, rows, step, watched):
        rounds_fitted.append(step.parameters["num_round"])
        if len(rounds_fitted) == 2:
            raise FitError("lost an executor")
        return real_fit(spark, rows, step, watched)

    monkeypatch.setattr(spark_engines, "fit_on_jvm", fit_that_dies_once)
    with pytest.raises(FitError):
        estimator.fit(as_frame(spark, rows))
    resumed = estimator.fit(as_frame(spark, rows)).get_booster()
    assert (rounds_fitted, resumed.num_boosted_rounds()) == ([2, 2, 2, 1], 5)

    on_other_rows = estimator.fit(as_frame(spark, training_rows(seed=2))).get_booster()
    assert booster_bytes(on_other_rows) != booster_bytes(resumed)


def test_transform_gives_the_boosters_scores(spark):
    rows = training_rows(seed=1, count=300)
    frame = as_frame(spark, rows)
    model = classifier(rows, num_round=3).fit(frame)
    chances = [row.probability[1] for row in model.transform(frame).collect()]
    assert chances == pytest.approx(model.get_booster().predict(rows.matrix()))

    model = XGBoostRegressor(n_estimators=3).fit(frame)
    values = [row.prediction for row in model.transform(frame).collect()]
    assert values == pytest.approx(model.get_booster().inplace_predict(rows.features))


def test_aliases_reach_the_jvm(spark):
    frame = as_frame(spark, training_rows(seed=1, count=300))
    by_alias, by_name, by_default = (
        booster_bytes(XGBoostClassifier(num_round=2, **given).fit(frame).get_booster())
        for given in ({"learning_rate": 0.05, "reg_lambda": 9}, {"eta": 0.05, "lambda": 9}, {})
    )
    assert by_alias == by_name != by_default


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"max_dept": 3}, "did you mean max_depth"),
        ({"eta": 0.1, "learning_rate": 0.2}, "set under two names"),
        ({"num_workers": 9}, "more than local"),
        ({"label_col": "lable"}, "did you mean label"),
        ({"init_model": "no-such.ubj"}, "init_model: cannot load"),
    ],
)
def test_wrong_parameter_is_refused_with_its_remedy(spark, parameters, message):
    frame = as_frame(spark, training_rows(seed=1))
    with pytest.raises(ConfigError, match=message):
        XGBoostClassifier(parameters).fit(frame)
