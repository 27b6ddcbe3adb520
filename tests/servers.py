"""Real servers on loopback, with models of the simulated payments."""

import json
import socket
from contextlib import closing, contextmanager, nullcontext
from http.client import HTTPConnection, parse_headers

import numpy as np

from benchmarks.stores import publish
from streamtrain.boosting.engines.contract import FitJob
from streamtrain.boosting.engines.local import LocalEngine
from streamtrain.boosting.model import Model
from streamtrain.boosting.rows import TrainingRows
from streamtrain.learning.specs import PolicySpec
from streamtrain.records.encoding import Encoding
from streamtrain.records.schema import Schema
from streamtrain.records.tables import labels
from streamtrain.serving.server import ModelServer
from tests.payments import as_table, payments


def published(config, records=None, **parameters):
    """Fits a model and makes it the live version."""
    rows = as_table(records or payments([0], 3000), config)
    encoding = Encoding.following(None, Schema.of(config)).learn(rows, cold=True)
    features = encoding.encode_table(rows)
    weights = np.ones(len(features), np.float32)
    training = TrainingRows(features, labels(rows), weights, encoding.feature_types)
    parameters = PolicySpec.of(config).cold.parameters | {"num_round": 20} | parameters
    model = Model(LocalEngine().fit(FitJob(training, parameters, None)), encoding)
    publish(config, model, features)
    return model


class Client:
    def __init__(self, url, follower=None):
        self.address, self.follower = url.removeprefix("http://"), follower

    def call(self, method, path, body=None, headers=None):
        with closing(HTTPConnection(self.address, timeout=60)) as connection:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            content = reply.read()
        is_json = reply.getheader("content-type") == "application/json"
        return reply.status, json.loads(content) if is_json else content

    def post(self, path, document, headers=None):
        return self.call("POST", path, json.dumps(document), headers)

    def exchange(self, sent, replies):
        """Sends raw bytes at once, and reads so many replies."""
        host, port = self.address.split(":")
        with socket.create_connection((host, port), 60) as peer, peer.makefile("rb") as stream:
            peer.sendall(sent)
            found = []
            for _ in range(replies):
                status, headers = int(stream.readline().split()[1]), parse_headers(stream)
                found.append(
                    (status, json.loads(stream.read(int(headers["content-length"] or 0)) or "0"))
                )
            return found

    def columns(self, record):
        status, answer = self.post("/predict?columns=true", record)
        assert status == 200, answer
        return {name: np.nan if n is None else n for name, n in answer["columns"].items()}

    def metric(self, name, label=""):
        lines = self.call("GET", "/metrics")[1].decode().splitlines()
        [line] = (
            line for line in lines if line.startswith(f"streamtrain_{name}{{") and label in line
        )
        return float(line.split()[-1])


@contextmanager
def serving(config, with_kafka=False):
    """The test polls the registry itself, through the client's `follower`."""
    server = ModelServer(config)
    server.follower.poll()
    with server.linked_to_kafka() if with_kafka else nullcontext(), server.listening() as url:
        yield Client(url, server.follower)
