import json
import math
import os
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection

import numpy as np
import psutil
import pytest
import xgboost

from connectors.ports import free_port
from streamtrain.registry.export import export_version
from streamtrain.registry.operations import act
from streamtrain.serving.http import connection
from streamtrain.serving.scoring import onnx_graph
from streamtrain.serving.scoring.scorer import Scorer
from streamtrain.store.backends import open_store
from streamtrain.store.commits import actions
from streamtrain.store.commits.log import CommitLog
from tests.commands import COMMAND
from tests.payments import as_table, make_config, payments, write_config
from tests.platforms import HAS_ONNX_RUNTIME
from tests.servers import Client, published, serving
from tests.services import is_listening
from tests.streaming import send, train, wait_until

ONE = {"amount": 5}
CHUNKED = b"POST /predict HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"


def raw_post(document, headers=b""):
    body = json.dumps(document).encode()
    return b"POST /predict HTTP/1.1\r\n%bContent-Length: %d\r\n\r\n%b" % (headers, len(body), body)


def stock_scores(booster_path, schema_path, records):
    """What a user would write with the exported files and no streamtrain."""
    schema = json.loads(schema_path.read_text())

    def cell(record, name):
        codes = schema["categories"].get(name)
        value = record[name] if codes is None else codes.get(record[name])
        return math.nan if value is None else value

    matrix = xgboost.DMatrix(
        np.array([[cell(record, name) for name in schema["features"]] for record in records]),
        feature_names=schema["features"],
        feature_types=schema["feature_types"],
        enable_categorical=True,
    )
    return xgboost.Booster(model_file=booster_path).predict(matrix)


def test_scores_after_a_swap_equal_the_exported_booster(tmp_path, kafka, spark):
    config = make_config(tmp_path, kafka=kafka, training={"engine": "xgboost4j"})
    asked = [payments([9], 1)[0] | {"merchant": "never seen"}, *payments([9], 300)]
    with serving(config) as client:
        assert client.call("GET", "/v2/health/ready") == (503, {"ready": False})
        assert client.post("/predict", ONE)[0] == 503
        for number, hours in {1: [0, 1], 2: [2]}.items():
            send(config, payments(hours, 2000))
            train(config, spark)
            client.follower.poll()
            out = tmp_path / f"{number}.ubj"
            expected = stock_scores(
                out, export_version(open_store(config.store), None, out)[1], asked
            )
            for count in (50, len(asked)):
                answers = client.post("/predict", asked[:count])[1]
                assert {answer["version"] for answer in answers} == {number}
                assert [a["score"] for a in answers] == pytest.approx(expected[:count], rel=1e-6)
        assert client.call("GET", "/v2/health/ready") == (200, {"ready": True})
        assert client.metric("model_version") == 2
        assert client.metric("scorer_fallback") == (not HAS_ONNX_RUNTIME)


@pytest.mark.parametrize("fault", ["truncated", "altered", "unreachable"])
def test_fault_in_the_store_leaves_the_old_version_serving(tmp_path, fault):
    config = make_config(tmp_path)
    published(config)
    with serving(config) as client:
        published(config, eta=0.5)
        file = config.store / CommitLog(open_store(config.store)).refresh().live.model.booster.path
        whole = file.read_bytes()
        if fault == "unreachable":
            config.store.rename(tmp_path / "away")
        else:
            file.write_bytes(whole[:-99] if fault == "truncated" else whole.replace(b"E-", b"E+"))
        client.follower.poll()
        assert client.post("/predict", ONE)[1]["version"] == 1
        assert (client.metric("model_load_failures_total"), client.metric("model_stale")) == (1, 1)

        with suppress(FileNotFoundError):
            (tmp_path / "away").rename(config.store)
        file.write_bytes(whole)
        client.follower.poll()
        assert (client.post("/predict", ONE)[1]["version"], client.metric("model_stale")) == (2, 0)


def test_onnx_scorer_that_differs_gives_way_to_xgboost(tmp_path, monkeypatch, capsys):
    config, asked = make_config(tmp_path), payments([0], 60)
    model = published(config)
    monkeypatch.setattr(onnx_graph, "_LESS_THAN", 0)  # wrong only for values exactly at a split
    with serving(config) as client:
        scores = [answer["score"] for answer in client.post("/predict", asked)[1]]
        assert client.metric("scorer_fallback") == 1
    assert scores == model.score_rows(as_table(asked, config)).tolist()
    assert "scoring with XGBoost" in "".join(capsys.readouterr())


def test_every_score_belongs_to_the_version_that_it_names(tmp_path):
    config, record = make_config(tmp_path), payments([1], 1)
    expected = [published(config).score_rows(as_table(record, config))[0]]
    answers, done = [], threading.Event()

    def ask():
        while not done.is_set():
            answers.append(client.post("/predict", record[0])[1])

    with serving(config) as client, ThreadPoolExecutor(4) as pool:
        asking = [pool.submit(ask) for _ in range(4)]
        for rounds in range(1, 6):
            expected += [*published(config, num_round=rounds).score_rows(as_table(record, config))]
            client.follower.poll()
        wait_until(lambda: answers[-1]["version"] == 6)
        done.set()
    assert [each.result() for each in asking] == [None] * 4
    assert [a["score"] for a in answers] == pytest.approx(
        [expected[a["version"] - 1] for a in answers]
    )


def test_contributions_add_up_and_hold_up_no_other_request(tmp_path, monkeypatch):
    config, explain = make_config(tmp_path, serving={"max_queue": 1}), Scorer._explain
    published(config)
    began, go_on = threading.Event(), threading.Event()

    def slowly(*arguments):
        began.set()
        go_on.wait(60)
        return explain(*arguments)

    monkeypatch.setattr(Scorer, "_explain", slowly)
    with serving(config) as client, ThreadPoolExecutor(1) as pool:
        explained = pool.submit(client.post, "/predict?explain=true", ONE)
        began.wait(60)
        plain, one_too_many = client.post("/predict", ONE), client.post("/predict?explain", ONE)
        go_on.set()
        answer = explained.result()[1]
    assert (plain[0], one_too_many[0]) == (200, 503)
    assert tuple(answer["contributions"]) == config.schema.features
    margin = answer["bias"] + sum(answer["contributions"].values())
    assert 1 / (1 + math.exp(-margin)) == pytest.approx(plain[1]["score"], rel=1e-4)


def test_waiting_requests_are_scored_together_up_to_the_queues_length(tmp_path, monkeypatch):
    config, score, batches = make_config(tmp_path, serving={"max_queue": 3}), Scorer.score, []
    model, records = published(config), payments([0], 4)
    # A connection's turn ends by the clock, so a pause of the machine would part the requests.
    monkeypatch.setattr(connection, "_TURN_SECONDS", math.inf)
    monkeypatch.setattr(
        Scorer, "score", lambda s, rows: batches.append(len(rows)) or score(s, rows)
    )
    with serving(config) as client:
        *answered, refused = client.exchange(b"".join(map(raw_post, records)), replies=4)
    assert (batches, refused[0]) == ([3], 503)
    expected = model.score_rows(as_table(records[:3], config))
    assert [answer["score"] for _, answer in answered] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("sent", "statuses"),
    [
        (raw_post(ONE, b"Connection: Upgrade\r\nUpgrade: h2c\r\n") * 2, [200, 200]),
        (raw_post([ONE] * 70) + raw_post({}) + raw_post(ONE) * 100, [200, 400, *[200] * 100]),
        (raw_post([ONE] * 200) + raw_post(ONE), [413, 200]),
        (CHUNKED + b'5\r\n{"amo\r\n7\r\nunt":5}\r\n0\r\n\r\n', [200]),
        (CHUNKED + b"fff\r\n" + b" " * 4095, [413]),
        (raw_post(ONE, b"Expect: 100-continue\r\n"), [100, 200]),
        (raw_post(ONE, b"Content-Encoding: gzip\r\n"), [415]),
        (b"GET / HTTP/1.1\r\nCookie: " + b"x" * 70_000, [431]),
        (b"\x16\x03\x01 hello", [400]),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else str(value[:2]),
)
def test_http_is_spoken_as_clients_speak_it(tmp_path, sent, statuses):
    config = make_config(tmp_path, serving={"max_body_bytes": 2000})
    published(config, num_round=1)
    with serving(config) as client:
        assert [status for status, _ in client.exchange(sent, len(statuses))] == statuses


@pytest.mark.parametrize("decision", [{"threshold": 0.05}, {"flag_share": 0.03}])
def test_answers_carry_the_decision(tmp_path, decision):
    config = make_config(tmp_path, decision=decision)
    with serving(config) as client:
        for rounds in (10, 40):
            published(config, num_round=rounds)
            client.follower.poll()
            answers = client.post("/predict", payments([1], 5000))[1]
            threshold = decision.get("threshold", client.metric("flag_threshold"))
            flags = [answer["flagged"] for answer in answers]
            assert flags == [answer["score"] >= threshold for answer in answers]
            assert 0 < np.mean(flags) == pytest.approx(decision.get("flag_share", 0.02), abs=0.015)


def test_token_guards_all_but_the_probes(tmp_path):
    (tmp_path / "token").write_text("sesame\n")
    config = make_config(tmp_path, serving={"token": {"file": "token"}})
    published(config)
    with serving(config) as client:
        for given, status in {"": 401, "Bearer sesam": 401, "bearer sesame": 200}.items():
            assert client.post("/predict", ONE, {"Authorization": given})[0] == status
        document = client.call("GET", "/openapi.json", None, {"Authorization": given})[1]
        for path, operations in document["paths"].items():
            [(method, operation)] = ((m, o) for m, o in operations.items() if m != "parameters")
            status, _ = client.call(method.upper(), path.format(model="payments", version=1))
            assert status == (200 if operation.get("security") == [] else 401)
    assert "sesame" not in repr(make_config(tmp_path, serving={"token": "sesame"}))


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("GET", "/predict", "", 405),
        ("DELETE", "/v2/models/payments", "", 405),
        ("GET", "/nowhere", "", 404),
        ("GET", "/v2/models/other", "", 404),
        ("GET", "/v2/models/payments/versions/9", "", 404),
        ("POST", "/predict?explain=maybe", json.dumps(ONE), 400),
        ("POST", "/predict", " " * 101, 413),
        ("POST", "/predict", json.dumps([ONE] * 3), 413),
    ],
)
def test_wrong_request_gets_a_json_error(tmp_path, method, path, body, status):
    config = make_config(tmp_path, serving={"max_body_bytes": 100, "max_rows": 2})
    published(config, num_round=1)
    with serving(config) as client:
        code, answer = client.call(method, path, body)
    assert (code, list(answer)) == (status, ["error"])


def test_process_needs_no_java_stays_small_and_drains_on_sigterm(tmp_path):
    port, body = free_port(), json.dumps(ONE).encode()
    path = write_config(tmp_path, serving={"port": port})
    published(make_config(tmp_path / "other", store="../state"), num_round=300)
    client, address = Client(f"127.0.0.1:{port}"), ("127.0.0.1", port)

    environment = {"PATH": os.devnull, "HOME": str(tmp_path / "home")}
    with subprocess.Popen([*COMMAND, "serve", "-c", path], env=environment) as server:
        try:
            wait_until(lambda: is_listening(port))
            with (
                socket.create_connection(address) as slow,
                socket.create_connection(address) as big,
            ):
                slow.sendall(b"POST /predict HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body))
                big.sendall(b"POST /predict HTTP/1.1\r\nContent-Length: 9000000\r\n\r\n")
                assert b" 413 " in big.recv(100)
                assert client.post("/predict?explain", ONE)[0] == 200
                assert psutil.Process(server.pid).memory_info().rss < 250e6
                server.send_signal(signal.SIGTERM)
                wait_until(lambda: not is_listening(port))
                slow.sendall(body)
                assert b" 200 " in slow.recv(100)
            assert server.wait(60) == 0
        finally:
            server.kill()
    assert not (tmp_path / "home").exists()  # where ONNX Runtime would keep its telemetry


def test_request_on_a_kept_connection_is_answered_as_the_server_stops(tmp_path, monkeypatch):
    monkeypatch.setattr("streamtrain.serving.http.listener._LAST_REQUEST_SECONDS", 60)
    config = make_config(tmp_path)
    published(config)
    running = ExitStack()
    address = running.enter_context(serving(config)).address

    with closing(HTTPConnection(address)) as kept, ThreadPoolExecutor(1) as stopping:

        def ask():
            kept.request("POST", "/predict", json.dumps(ONE))
            with kept.getresponse() as reply:
                return reply.status, reply.will_close, len(reply.read()) > 0

        assert ask() == (200, False, True)
        stopping.submit(running.close)
        wait_until(lambda: not is_listening(int(address.partition(":")[2])))
        assert ask() == (200, True, True)


def test_idle_shadow_scores_a_large_request(tmp_path):
    config = make_config(tmp_path)
    published(config)
    published(config)
    act(open_store(config.store), lambda _: actions.Shadowed(1), "")
    with serving(config) as client:
        assert client.post("/predict", payments([0], 1000))[0] == 200
        wait_until(lambda: client.metric("shadow_scored_rows_total") == 1000)
