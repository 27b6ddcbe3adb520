"""The server's routes. None of them changes the registry."""

import hmac
import re
import time
from collections.abc import Callable
from functools import partial

from streamtrain.config.settings import Config
from streamtrain.errors import RecordRejected
from streamtrain.serving import protocol
from streamtrain.serving.follower import Follower
from streamtrain.serving.http import Message, Monitoring, Receive, Refused, Reply, Send, read_body
from streamtrain.serving.lanes import QuickLane, SlowLane
from streamtrain.serving.metrics import ServerMetrics
from streamtrain.serving.openapi import describe_api
from streamtrain.serving.predict import read_records
from streamtrain.serving.scorer import FEW_ROWS, Query, Result, Scorer

_MODEL_ROUTE = re.compile(r"/v2/models/(.+?)(?:/versions/([^/]+))?(/infer|/ready)?/?")
# Larger bodies take over a millisecond to read, which is too long for the event loop.
_QUICK_BODY_BYTES = 32_000
_WAITING_BODIES = 8


class Routes:
    def __init__(self, config: Config, follower: Follower, metrics: ServerMetrics) -> None:
        self._name, self._limits = config.name, config.serving
        self._follower, self._metrics = follower, metrics
        token, queue = config.serving.token, config.serving.max_queue
        self._token = token.reveal("serving.token").encode() if token else None
        self._monitoring = Monitoring(metrics.registry, lambda: follower.scorer is not None)
        self._quick = QuickLane(queue)
        self._bulk, self._reasons = (
            SlowLane(name, queue, _WAITING_BODIES * config.serving.max_body_bytes)
            for name in ("bulk", "reasons")
        )

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        path, began = scope["path"], time.perf_counter()
        if path in Monitoring.PATHS:
            await self._monitoring(scope, receive, send)
            return
        reply = None
        try:
            reply = await self._route(scope, receive)
        except Refused as refusal:
            reply = refusal.reply
        except RecordRejected as rejection:
            reply = Reply.error(400, str(rejection))
        finally:
            if scope["method"] == "POST":
                status = reply.status if reply else 500
                self._metrics.observe_request(status, time.perf_counter() - began)
        await reply.send(send)

    async def _route(self, scope: Message, receive: Receive) -> Reply:
        path, headers, limits = scope["path"], dict(scope["headers"]), self._limits
        model = _MODEL_ROUTE.fullmatch(path)
        name, version, action = model.groups() if model else (self._name, None, path)
        if self._token and action != "/ready":
            _check_token(headers.get(b"authorization", b""), self._token)
        if not model and path not in ("/predict", "/v2", "/v2/", "/openapi.json"):
            raise Refused(404, "no such route: see /openapi.json")
        if name != self._name:
            raise Refused(404, f"no such model: this server has {self._name}")
        method = "POST" if action in ("/predict", "/infer") else "GET"
        if scope["method"] != method:
            return Reply.wrong_method(method)
        if method == "GET":
            return self._describe(action, version)
        body = await read_body(headers, receive, limits.max_body_bytes)
        scorer = self._scorer(version)
        if model:
            length = headers.get(protocol.JSON_LENGTH)
            read = partial(protocol.read_tensors, scorer, name, body, length, limits.max_rows)
        else:
            read = partial(read_records, scorer, body, scope["query_string"], limits.max_rows)
        return await self._answer(scorer, read, len(body))

    def _describe(self, action: str | None, version: str | None) -> Reply:
        match action:
            case "/openapi.json":
                return Reply.json(200, describe_api(self._name, self._token is not None))
            case "/ready":
                ready = self._follower.scorer is not None and bool(self._scorer(version))
                return Reply.json(200 if ready else 503, {"name": self._name, "ready": ready})
            case None:
                return Reply.json(200, protocol.model_metadata(self._scorer(version), self._name))
        return Reply.json(200, protocol.server_metadata())

    def _scorer(self, version: str | None) -> Scorer:
        scorer = self._follower.scorer
        if scorer is None:
            raise Refused(503, "no version is live yet: wait for the trainer's first fit")
        if version is not None and version != str(scorer.version.number):
            raise Refused(404, f"only the live version is served, which is {scorer.version.number}")
        return scorer

    async def _answer(self, scorer: Scorer, read: Callable[[], Query], size: int) -> Reply:
        query = read() if size <= _QUICK_BODY_BYTES else await self._bulk.run(read, size)
        if not query.explain and 0 < len(query.features) <= FEW_ROWS:
            scores = await self._quick.score(scorer, query.features)
            return self._reply(query, scorer.result(query, scores))
        lane = self._reasons if query.explain else self._bulk
        return await lane.run(
            lambda: self._reply(query, scorer.result(query)), query.features.nbytes
        )

    def _reply(self, query: Query, result: Result) -> Reply:
        self._metrics.observe_result(result)
        return query.render(result)


def _check_token(authorization: bytes, token: bytes) -> None:
    scheme, _, given = authorization.partition(b" ")
    if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), token):
        reason = "send serving.token in the header Authorization: Bearer"
        raise Refused(401, reason, (b"www-authenticate", b"Bearer"))
