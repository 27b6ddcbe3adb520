"""The server's routes. None of them changes the registry."""

import hmac
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial

from streamtrain.config.settings import Config
from streamtrain.serving.follower import Follower
from streamtrain.serving.http import monitoring
from streamtrain.serving.http.messages import HttpError, Reply, Request, Respond
from streamtrain.serving.metrics import ServerMetrics
from streamtrain.serving.protocols import open_inference
from streamtrain.serving.protocols.openapi import describe_api
from streamtrain.serving.protocols.predict import read_records
from streamtrain.serving.scoring.pacing import run_in_the_background
from streamtrain.serving.scoring.queues import BatchQueue, ThreadQueue, check_awaited, reply_for
from streamtrain.serving.scoring.scorer import FEW_ROWS, Query, Result, Scorer
from streamtrain.serving.scoring.shadow import ShadowQueue

_MODEL_ROUTE = re.compile(r"/v2/models/(.+?)(?:/versions/([^/]+))?(/infer|/ready)?/?")
# Larger bodies take over a millisecond to read, which is too long for the event loop.
_QUICK_BODY_BYTES = 32_000
# Each waits for the online store. One is started only when all the others are busy.
_LOOKUP_THREADS = 128


class Routes:
    def __init__(
        self,
        config: Config,
        follower: Follower,
        metrics: ServerMetrics,
        on_result: Callable[[Result], None],
    ) -> None:
        self._on_result = on_result
        self._name, self._limits = config.name, config.serving
        self._follower, self._metrics = follower, metrics
        token, queue = config.serving.token, config.serving.max_queue
        self._token = token.reveal("serving.token").encode() if token else None
        self._monitoring = monitoring.Monitoring(
            metrics.registry, lambda: follower.scorer is not None
        )
        self._batches = BatchQueue(queue, on_result)
        self._shadow = ShadowQueue(metrics.observe_shadow, config.serving.max_body_bytes)
        most_bytes = config.serving.buffered_bytes
        self._bulk, self._reasons = (
            ThreadQueue(ThreadPoolExecutor(1, name, run_in_the_background), queue, most_bytes)
            for name in ("bulk", "reasons")
        )
        self._lookups = None
        if config.serving.online_store:
            threads = ThreadPoolExecutor(_LOOKUP_THREADS, "lookup")
            self._lookups = ThreadQueue(threads, queue, most_bytes)

    def wants_body(self, request: Request) -> bool:
        return self._has_token(request)

    def __call__(self, request: Request, respond: Respond) -> None:
        if request.method == "POST":
            respond = partial(self._respond_and_count, respond, time.perf_counter())
        try:
            self._route(request, respond)
        except Exception as error:  # noqa: BLE001  (each request must get an answer)
            respond(reply_for(error))

    def _respond_and_count(self, respond: Respond, began: float, reply: Reply) -> None:
        respond(reply)
        self._metrics.observe_request(reply.status, time.perf_counter() - began)

    def _route(self, request: Request, respond: Respond) -> None:
        if request.path in monitoring.PATHS:
            self._monitoring(request, respond)
            return
        name, version, action = _parts(request.path)
        if action != "/ready" and not self._has_token(request):
            reason = "send serving.token in the header Authorization: Bearer"
            raise HttpError(401, reason, (b"www-authenticate", b"Bearer"))
        if name not in (None, self._name):
            raise HttpError(404, f"no such model: this server has {self._name}")
        method = "POST" if action in ("/predict", "/infer") else "GET"
        if method != ("GET" if request.method == "HEAD" else request.method):
            respond(Reply.wrong_method(method))
        elif method == "GET":
            respond(self._describe(action, version))
        else:
            self._score(request, self._scorer(version), action == "/infer", respond)

    def _has_token(self, request: Request) -> bool:
        if self._token is None:
            return True
        scheme, _, given = request.headers.get(b"authorization", b"").partition(b" ")
        return scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self._token)

    def _describe(self, action: str | None, version: str | None) -> Reply:
        match action:
            case "/openapi.json":
                return Reply.json(200, describe_api(self._name, self._token is not None))
            case "/ready":
                ready = self._follower.scorer is not None and bool(self._scorer(version))
                return Reply.json(200 if ready else 503, {"name": self._name, "ready": ready})
            case None:
                return Reply.json(
                    200, open_inference.model_metadata(self._scorer(version), self._name)
                )
        return Reply.json(200, open_inference.server_metadata())

    def _scorer(self, version: str | None) -> Scorer:
        scorer = self._follower.scorer
        if scorer is None:
            advice = "wait for the trainer's first fit"
            if self._follower.has_fault:
                advice = "its columns, lists or rules cannot be loaded; the server's log says why"
            raise HttpError(503, f"no version is live yet: {advice}")
        if version is not None and version != str(scorer.version.number):
            raise HttpError(
                404, f"only the live version is served, which is {scorer.version.number}"
            )
        return scorer

    def _score(self, request: Request, scorer: Scorer, as_tensors: bool, respond: Respond) -> None:
        body, headers, limits = request.body, request.headers, self._limits
        if body is None:
            most = f"serving.max_body_bytes, {limits.max_body_bytes:,}"
            raise HttpError(413, f"the body is over {most}: send fewer rows")
        if headers.get(b"content-encoding", b"identity") != b"identity":
            raise HttpError(415, "the body is compressed: send it plain")

        def read(reader: Scorer) -> Query:
            if not as_tensors:
                return read_records(reader, body, request.query, limits.max_rows)
            length = headers.get(open_inference.JSON_LENGTH)
            return open_inference.read_tensors(reader, self._name, body, length, limits.max_rows)

        shadow = self._follower.shadow
        self._follower.polling.note_work()
        readers = self._lookups if len(body) <= _QUICK_BODY_BYTES else self._bulk
        if readers is None:
            self._enqueue(request, scorer, respond, read(scorer))
            if shadow:
                self._shadow.add(shadow, read, len(body))
            return

        def answer(reply: Reply) -> None:
            respond(reply)
            if shadow and reply.status == 200:
                self._shadow.add(shadow, read, len(body))

        then = partial(self._enqueue, request, scorer, answer)
        readers.add(request, partial(read, scorer), len(body), then, respond)

    def _enqueue(self, request: Request, scorer: Scorer, respond: Respond, query: Query) -> None:
        if not query.explain and len(query.features) <= FEW_ROWS:
            self._batches.add(scorer, query, respond)
        else:
            queue = self._reasons if query.explain else self._bulk
            work = partial(self._answer, request, scorer, query)
            queue.add(request, work, query.features.nbytes, respond, respond)

    def _answer(self, request: Request, scorer: Scorer, query: Query) -> Reply:
        result = scorer.result(
            query.features, query.payments, query.explain, partial(check_awaited, request)
        )
        self._on_result(result)
        return query.render(result)


@lru_cache(maxsize=64)
def _parts(path: str) -> tuple[str | None, str | None, str | None]:
    if model := _MODEL_ROUTE.fullmatch(path):
        return model[1], model[2], model[3]
    if path not in ("/predict", "/v2", "/v2/", "/openapi.json"):
        raise HttpError(404, "no such route: see /openapi.json")
    return None, None, path
