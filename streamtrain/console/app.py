"""The Flask application: its pages, the headers of every answer, and what an error looks like."""

import time
import traceback

import structlog
from flask import Flask, Response, g, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from connectors.errors import StreamtrainError
from streamtrain.console import templating
from streamtrain.console.access import Access
from streamtrain.console.forms import sentence, status_of
from streamtrain.console.pages import (
    changes,
    keys,
    lists,
    overview,
    payments,
    reviews,
    rules,
    search,
    surges,
)
from streamtrain.console.shared_store import SharedStore

MOST_BODY_BYTES = 200_000
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_TITLES = {404: "Not found", 503: "The store or Kafka is not available"}

log = structlog.get_logger()


def create_app(store: SharedStore, access: Access) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.extensions["store"] = store
    templating.configure(app, store.config)
    app.before_request(_start_the_clock)
    access.guard(app)
    app.after_request(_finished)
    app.add_url_rule("/healthz", "health", lambda: "ok")
    for subject in (overview, surges, search, payments, keys, reviews, rules, lists, changes):
        app.register_blueprint(subject.pages)
    app.register_error_handler(HTTPException, _refused)
    app.register_error_handler(StreamtrainError, _explained)
    app.register_error_handler(Exception, _failed)
    return app


def _start_the_clock() -> None:
    g.began = time.monotonic()


def _finished(response: Response) -> Response:
    response.headers.update(_HEADERS)
    if request.endpoint != "health":
        # The page's name and not its address, which anyone can type a key into.
        log.info(
            "request",
            page=request.endpoint,
            status=response.status_code,
            user=g.user.name if g.get("user") else None,
            seconds=round(time.monotonic() - g.began, 3),
        )
    return response


def _error_page(status: int, message: str) -> ResponseReturnValue:
    title = _TITLES.get(status, "That did not work")
    return render_template("error.html", title=title, message=message), status


def _refused(error: HTTPException) -> ResponseReturnValue:
    return _error_page(error.code or 400, error.description or error.name)


def _explained(error: StreamtrainError) -> ResponseReturnValue:
    return _error_page(status_of(error), sentence(error))


def _failed(error: Exception) -> ResponseReturnValue:
    # Without its message, which may quote a record.
    frames = traceback.extract_tb(error.__traceback__)
    places = [f"{frame.filename}:{frame.lineno}" for frame in frames]
    log.error("a page failed", page=request.endpoint, error=type(error).__name__, at=places)
    return _error_page(500, "The console has failed on this page. Its log says where.")
