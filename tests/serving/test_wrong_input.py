import re

import pytest

from tests.payments import make_config, payments
from tests.servers import published, serving


def test_server_reads_a_respelled_feature_and_notices_an_absent_one(tmp_path):
    published(make_config(tmp_path))
    # What is required is the server's to say, so that it need not wait for a fit.
    config, [record] = make_config(tmp_path, schema={"required": ["amount"]}), payments([0], 1)
    amount = record.pop("amount")
    with serving(config) as client:
        right = client.post("/predict", record | {"amount": amount})
        assert client.post("/predict", record | {"AMOUNT": amount}) == right
        status, answer = client.post("/predict", record | {"amt": amount})
        assert (status, answer["error"]) == (400, "amount: missing, and schema.required lists it")
        matrix = {
            "name": "rows",
            "shape": [1, 6],
            "datatype": "FP32",
            "data": [float("nan"), *[1] * 5],
        }
        assert client.post("/v2/models/payments/infer", {"inputs": [matrix]}) == (status, answer)

        client.post("/predict", [{"amount": 1, "online": 1}] * 100)
        text = client.call("GET", "/metrics")[1].decode()
    counts = dict(re.findall(r'missing_values_total{feature="(\w+)".* (\S+)', text))
    assert [float(counts[name]) for name in ("amount", "merchant", "online")] == pytest.approx(
        [0, 100, 0]
    )
