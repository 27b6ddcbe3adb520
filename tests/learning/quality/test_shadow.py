import threading
from dataclasses import replace
from functools import partial

import pytest
from sklearn.metrics import average_precision_score

from streamtrain import load_model
from streamtrain.registry import operations
from streamtrain.trainer.status import read_status
from tests.payments import payments
from tests.rig import Rig
from tests.servers import serving


def test_shadow_is_measured_on_all_rows_since_and_gives_way_under_load(tmp_path):
    rig, records = Rig(tmp_path, window={"label_delay": "0s"}), payments(range(8))
    rig.feed(records[:2405])
    rig.act(partial(operations.shadow, 1))
    rig.feed(records[2405:])
    scores = load_model(rig.config, 1).score(records[2400:4200])
    exact = average_precision_score([record["fraud"] for record in records[2400:4200]], scores)
    assert (rig.state.shadow.quality.rows, rig.state.shadow.quality.average_precision) == (
        1800,
        pytest.approx(exact),
    )

    with serving(rig.config) as client:
        stuck = threading.Event()
        client.follower.shadow.result = lambda *_, **__: stuck.wait()
        assert {client.post("/predict", record)[0] for record in records[:100]} == {200}
        assert client.metric("shadow_dropped_requests_total") >= 34
    rig.act(partial(operations.shadow, None))
    assert read_status(replace(rig.config, kafka=None)).shadow is None
