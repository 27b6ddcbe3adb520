"""Clients that stall, leave, never read, or speak the rarer parts of HTTP."""

import json
import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from email.utils import parsedate_to_datetime
from http.client import HTTPResponse

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtrain.boosting.model import Model
from streamtrain.errors import RecordRejected
from streamtrain.records.json_text import decode_json
from streamtrain.serving.protocols import open_inference
from streamtrain.serving.protocols.bodies import decode_body
from tests.payments import make_config
from tests.servers import published, serving
from tests.streaming import wait_until

ONE = b'{"amount": 5}'


def head(length, more=b"", target=b"/predict"):
    return b"POST %b HTTP/1.1\r\n%bContent-Length: %d\r\n\r\n" % (target, more, length)


def reply_of(peer, method="POST"):
    with HTTPResponse(peer, method=method) as reply:
        reply.begin()
        reply.body = reply.read()
    return reply


@contextmanager
def server(folder, **settings):
    """Its client's `send` opens a connection, sends those bytes, and leaves it open."""
    config = make_config(folder, serving=settings)
    published(config, num_round=1)
    with serving(config) as client, ExitStack() as peers:

        def send(data):
            peer = peers.enter_context(socket.create_connection(client.address.split(":"), 30))
            peer.sendall(data)
            return peer

        client.send = send
        yield client


def test_replies_are_made_no_faster_than_they_are_read(tmp_path, monkeypatch):
    made = []
    monkeypatch.setattr(
        open_inference, "model_metadata", lambda *_: made.append(1) or "x" * 1_000_000
    )
    with server(tmp_path) as client:
        peer = client.send(b"GET /v2/models/payments HTTP/1.1\r\n\r\n" * 100)
        for _ in range(100):
            assert client.call("POST", "/predict", ONE)[0] == 200
        assert 0 < len(made) < 20
        while len(made) < 100:
            assert peer.recv(1_000_000)


def test_request_without_the_token_is_refused_before_its_body(tmp_path):
    with server(tmp_path, token="sesame") as client:
        assert reply_of(client.send(head(7_000_000))).status == 401


@pytest.mark.parametrize("is_chunked", [False, True])
def test_stalest_upload_gives_way_when_all_together_hold_too_much(tmp_path, is_chunked):
    start = head(90_000) + b" " * 60_000
    if is_chunked:
        start = (
            b"POST /predict HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + b"1\r\n \r\n" * 60_000
        )
    with server(tmp_path, max_buffered_bytes=1_000_000) as client:
        first = client.send(start)
        for _ in range(200):  # by now the server has read all of it
            assert client.call("POST", "/predict", ONE)[0] == 200
        second = client.send(head(990_000) + b" " * 960_000)
        assert reply_of(first).status == 503
        second.sendall(ONE.ljust(30_000))
        assert reply_of(second).status == 200


def test_stalest_connection_gives_way_to_a_new_one(tmp_path):
    with server(tmp_path, max_connections=3) as client:
        peers = []
        for _ in range(4):
            peers.append(client.send(head(len(ONE)) + ONE))
            assert reply_of(peers[-1]).status == 200
        assert peers[0].recv(1) == b""
        peers[1].sendall(head(len(ONE)) + ONE)
        assert reply_of(peers[1]).status == 200


def test_explanations_for_clients_that_have_left_are_dropped(tmp_path, monkeypatch):
    calls, go_on, explain = [], threading.Event(), Model.contributions
    monkeypatch.setattr(
        Model, "contributions", lambda *given: (calls.append(1), go_on.wait(60), explain(*given))[2]
    )
    body = json.dumps([{"amount": 5}] * 500).encode()
    with server(tmp_path) as client:
        peers = [client.send(head(len(body), target=b"/predict?explain") + body) for _ in range(5)]
        wait_until(lambda: calls)
        for peer in peers:
            peer.close()
        client.call("GET", "/v2/health/live")
        time.sleep(1.5)  # a client that has only shut its half gets a second
        go_on.set()
        assert client.call("POST", "/predict?explain", ONE)[0] == 200
    assert len(calls) == 2


def test_client_that_shuts_its_half_is_answered(tmp_path):
    with server(tmp_path) as client:
        peer = client.send(head(len(ONE), target=b"/predict?explain") + ONE)
        peer.shutdown(socket.SHUT_WR)
        assert reply_of(peer).status == 200


def test_idle_connection_and_slow_request_have_their_own_timeouts(tmp_path):
    assert make_config(tmp_path).serving.idle_timeout.total_seconds() > 600
    with server(tmp_path, idle_timeout="1s", request_timeout="2s") as client:
        idle, slow = client.send(b""), client.send(head(9))
        assert idle.recv(1) == b""
        assert reply_of(slow).status == 408


def test_head_absolute_targets_dates_and_refused_expectations_are_as_the_rfcs_say(tmp_path):
    with server(tmp_path, max_body_bytes=100) as client:
        for path in (
            b"/v2",
            b"/v2/models/payments",
            b"/v2/models/payments/ready",
            b"/openapi.json",
        ):
            got, headed = (
                reply_of(client.send(b"%b %b HTTP/1.1\r\n\r\n" % (method.encode(), path)), method)
                for method in ("GET", "HEAD")
            )
            assert (headed.status, int(headed.headers["content-length"])) == (200, len(got.body))
        absolute = reply_of(client.send(head(len(ONE), target=b"http://h:1/predict?explain") + ONE))
        assert "bias" in json.loads(absolute.body)
        assert abs(parsedate_to_datetime(absolute.headers["date"]).timestamp() - time.time()) < 3600

        refused = reply_of(peer := client.send(head(101, b"Expect: 100-continue\r\n")))
        assert (refused.status, refused.headers["connection"], peer.recv(1)) == (413, "close", b"")


def outcome(decode, body):
    try:
        return repr(decode(body))
    except RecordRejected:
        return "rejected"


LEAVES = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.sampled_from('a"\\é😀\ud83d\ude00'))
)
DOCUMENTS = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))


@given(DOCUMENTS, st.sampled_from([None, -1]))
def test_large_body_is_read_as_a_small_one(document, end):
    body = json.dumps(document).encode()[:end]
    assert outcome(decode_body, body.ljust(200_000)) == outcome(decode_json, body)


def test_body_of_millions_of_lists_is_refused_unread(tmp_path):
    with server(tmp_path) as client:
        status, answer = client.call("POST", "/predict", b"[" + b"[]," * 2_600_000 + b"[]]")
    assert (status, "lists and objects" in answer["error"]) == (413, True)
