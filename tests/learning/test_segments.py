from types import SimpleNamespace

import numpy as np
import pyarrow.compute as pc
import pytest

from streamtrain.labels.join import distinct_rows
from streamtrain.labels.rules import LabelRules
from streamtrain.labels.weights import weighed
from streamtrain.learning.gate import check_loss
from streamtrain.learning.sampling.reservoir import as_sample
from streamtrain.records.schema import Schema
from streamtrain.records.tables import feature_columns, with_order, with_segments
from tests.payments import as_table, make_config, payments


@pytest.mark.parametrize(("is_checked", "objection"), [(True, "segment"), (False, None)])
def test_gate_refuses_a_version_that_is_better_overall_and_clearly_worse_on_a_segment(
    tmp_path, is_checked, objection
):
    config = make_config(
        tmp_path, schema={"segments": ["country"]}, gate={"segment_check": is_checked}
    )
    records = [
        r | {"country": "FR" if at < 100 else "DE", "fraud": 0}
        for at, r in enumerate(payments([0], 2000))
    ]
    rows = weighed(with_order(as_table(records, config), 0, 0), LabelRules.of(config))
    holdout = as_sample(with_segments(distinct_rows(rows), Schema.of(config)))
    is_french = np.asarray(pc.equal(feature_columns(holdout)["segment: country"], "FR"))

    def model(scores):
        return SimpleNamespace(
            score_rows=lambda _: scores.astype(np.float32), encoding=SimpleNamespace(schema=config)
        )

    result = check_loss(
        model(np.where(is_french, 0.3, 0.01)), model(np.full(2000, 0.1)), 1, holdout, config, None
    )
    assert (result.objection, "where country is FR" in result.reason) == (objection, is_checked)
