"""A client that asks the server for scores throughout the demo."""

import itertools
import json
import threading
from collections.abc import Sequence
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Any, Self

from streamtrain.config.serving import ServingSettings
from streamtrain.demo.simulator import Payment

_PAUSE_SECONDS = 0.02
_TIMEOUT_SECONDS = 5


class TrafficClient:
    """Requests count from the first answer on, since there is no model to ask before it."""

    def __init__(self, server: ServingSettings, payments: Sequence[Payment]) -> None:
        self.answered = self.failed = 0
        self.versions: set[int] = set()
        self.version = 0
        """The version that gave the latest answer."""
        self._server, self._payments = server, payments
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="traffic", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def _run(self) -> None:
        payments = itertools.cycle(self._payments)
        while not self._stop.wait(_PAUSE_SECONDS):
            if answers := ask(f"{self._server.host}:{self._server.port}", [next(payments)]):
                version = answers[0]["version"]
                self.answered += 1
                self.versions.add(version)
                self.version = version
            elif self.answered:
                self.failed += 1


def ask(server: str, payments: Sequence[Payment], query: str = "") -> list[dict[str, Any]] | None:
    """`server` is host:port. None unless it answers with scores."""
    try:
        with closing(HTTPConnection(server, timeout=_TIMEOUT_SECONDS)) as connection:
            connection.request("POST", f"/predict{query}", json.dumps(payments))
            reply = connection.getresponse()
            return list(json.load(reply)) if reply.status == HTTPStatus.OK else None
    except (OSError, HTTPException):
        return None
