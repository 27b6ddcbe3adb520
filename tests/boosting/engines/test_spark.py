import pytest

from streamtrain.boosting.engines.contract import FitJob
from streamtrain.boosting.engines.spark import _resumable
from tests.matrices import training_rows

ROWS = training_rows(seed=1)


@pytest.mark.parametrize(
    ("values_over_the_limit", "given", "workers"),
    [(0, {}, 1), (0, {"num_workers": 2}, 2), (1, {}, 2)],
)
def test_small_fit_takes_one_worker_unless_more_are_set(
    tmp_path, monkeypatch, values_over_the_limit, given, workers
):
    limit = ROWS.features.size - values_over_the_limit
    monkeypatch.setattr("streamtrain.boosting.engines.spark.FEW_VALUES", limit)
    job = _resumable(FitJob(ROWS, {"objective": "binary:logistic"} | given), tmp_path)
    assert job.parameters["num_workers"] == workers
