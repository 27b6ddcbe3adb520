import numpy as np
import pytest
import xgboost

from streamtrain.boosting.model import Model
from streamtrain.boosting.parameters import REGRESSION_OBJECTIVES
from streamtrain.serving.scoring.onnx_scorer import OnnxScorer
from tests.matrices import training_rows
from tests.platforms import needs_wheels


@pytest.mark.parametrize(
    "parameters",
    [
        {"objective": "binary:logistic"},
        {"objective": "binary:logistic", "gamma": 1e9},
        {"objective": "binary:logistic", "num_parallel_tree": 2, "gamma": 20},
        {"objective": "multi:softprob", "num_class": 3},
        *({"objective": objective} for objective in REGRESSION_OBJECTIVES),
    ],
    ids=str,
)
@needs_wheels
def test_onnx_scorer_gives_the_boosters_scores(parameters):
    rows, unseen = training_rows(seed=1), training_rows(seed=2).features
    labels = rows.labels if "binary" in parameters["objective"] else rows.labels + 1
    types = list(rows.feature_types)
    matrix = xgboost.DMatrix(rows.features, labels, feature_types=types, enable_categorical=True)
    model = Model(xgboost.train(parameters | {"nthread": 1}, matrix, 30), encoding=None)
    unseen[::7, 3], unseen[::11, 3] = np.nan, 5000
    for features in (rows.features, unseen):
        np.testing.assert_allclose(OnnxScorer(model).score(features), model.score(features), 5e-6)
