import json
import math
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import pytest
import xgboost

from connectors.storage import Store
from streamtrain.registry.export import export_version
from streamtrain.serving.http import background_server
from streamtrain.serving.server import MAX_BODY_BYTES, ModelServer
from tests.payments import make_config, payments
from tests.streaming import commits, send, train


def call(url, method, path, body=None):
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request(method, path, body)
        reply = connection.getresponse()
        content = reply.read()
        return reply.status, content.decode() if path == "/metrics" else json.loads(content)


def stock_scores(booster_path, schema_path, records):
    """What a user would write with the exported files and no streamtrain."""
    schema = json.loads(schema_path.read_text())

    def cell(record, name):
        codes = schema["categories"].get(name)
        value = record[name] if codes is None else codes.get(record[name])
        return math.nan if value is None else value

    matrix = xgboost.DMatrix(
        np.array([[cell(record, name) for name in schema["features"]] for record in records]),
        feature_types=schema["feature_types"],
        enable_categorical=True,
    )
    return xgboost.Booster(model_file=booster_path).predict(matrix)


def test_scores_after_a_swap_equal_the_exported_booster(tmp_path, kafka, spark):
    config = make_config(tmp_path, kafka=kafka, training={"engine": "xgboost4j"})
    asked = [*payments([9], 300), payments([9], 1)[0] | {"merchant": "never seen"}]
    server, answers = ModelServer(config), []
    with background_server(server, "127.0.0.1", 0, "serving.port") as url:
        assert call(url, "GET", "/v2/health/ready") == (503, {"ready": False})
        assert call(url, "POST", "/predict", json.dumps(asked[0]))[0] == 503
        for hours in ([0, 1], [2]):
            send(config, payments(hours, 2000))
            train(config, spark)
            server.follower.poll()
            answers.append(call(url, "POST", "/predict", json.dumps(asked))[1])
        assert call(url, "GET", "/v2/health/ready") == (200, {"ready": True})
        assert call(url, "POST", "/predict", json.dumps(asked[0])) == (200, answers[1][0])
        assert 'streamtrain_model_version{model="payments"} 2' in call(url, "GET", "/metrics")[1]

    scores = [[answer["score"] for answer in batch] for batch in answers]
    assert scores[0] != scores[1]
    for number in (1, 2):
        out = tmp_path / f"{number}.ubj"
        _, schema_path = export_version(Store(config.store), number, out)
        assert {answer["version"] for answer in answers[number - 1]} == {number}
        assert scores[number - 1] == stock_scores(out, schema_path, asked).tolist()


def test_damaged_version_leaves_the_old_one_serving(tmp_path, kafka, spark):
    config = make_config(tmp_path, kafka=kafka)
    server = ModelServer(config)
    send(config, payments(range(2)))
    train(config, spark)
    assert server.follower.poll()
    send(config, payments([2]))
    train(config, spark)
    (config.store / commits(config)[-1].version.model.booster.path).write_bytes(b"cut short")

    assert not server.follower.poll()
    with background_server(server, "127.0.0.1", 0, "serving.port") as url:
        assert call(url, "POST", "/predict", '{"amount": 5}')[1]["version"] == 1
        assert 'load_failures_total{model="payments"} 1' in call(url, "GET", "/metrics")[1]
        status, answer = call(url, "POST", "/predict", '[{"amount": 5}, {"amount": "abc"}]')
        assert (status, answer) == (400, {"error": 'record 1: amount: "abc" is not a number'})


@pytest.mark.parametrize(
    ("method", "path", "size", "status"),
    [
        ("GET", "/predict", 0, 405),
        ("GET", "/nowhere", 0, 404),
        ("POST", "/predict", MAX_BODY_BYTES + 1, 413),
    ],
)
def test_wrong_request_gets_a_json_error(tmp_path, method, path, size, status):
    with background_server(ModelServer(make_config(tmp_path)), "127.0.0.1", 0, "port") as url:
        code, answer = call(url, method, path, b" " * size)
    assert (code, list(answer)) == (status, ["error"])
