from unittest.mock import ANY

import numpy as np
import pyarrow as pa
import pytest

from connectors.errors import StreamtrainError
from streamtrain import run_backtest
from streamtrain.batch.explain import explain_record
from streamtrain.registry.lineage import read_report
from streamtrain.store.commits import versions
from tests.features.shops import SHOPS, at_shops
from tests.payments import LENIENT
from tests.rig import Rig


@pytest.mark.parametrize(
    ("retention", "refusal"),
    [
        ({"versions": "9h", "records": "9h"}, None),
        ({"versions": "9h"}, "retention.records"),
        ({"records": "9h"}, "retention.versions"),
    ],
)
def test_old_payment_is_explained_for_as_long_as_retention_says(
    tmp_path, monkeypatch, retention, refusal
):
    monkeypatch.setattr(versions, "VERSIONS_KEPT", 2)
    rig = Rig(tmp_path, schema=SHOPS, retention=retention, gate=LENIENT)
    records = at_shops(range(14))
    for start in range(0, len(records), 600):
        rig.feed(records[start : start + 600])
    if refusal:
        with pytest.raises(StreamtrainError, match=refusal):
            explain_record(rig.config, "p6-200")
        return
    expected = run_backtest(pa.Table.from_pylist(records), rig.config).scores.to_pylist()
    for at in (1810, 2000, len(records) - 1):
        found = explain_record(rig.config, records[at]["payment_id"])
        assert (found.version, found.score) == (
            expected[at]["version"],
            pytest.approx(expected[at]["score"]),
        )
        assert sum(found.contributions.values()) + found.bias == pytest.approx(
            np.log(found.score / (1 - found.score)), abs=1e-4
        )
    assert [(r.is_kept, r.lineage) for r in (read_report(rig.store, n) for n in (1, 9))] == [
        (False, []),
        (True, ANY),
    ]
    assert rig.state.versions.kept[6].samples is None
