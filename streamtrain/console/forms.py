"""Reads what a page's address or form has, and says what became of an action."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import structlog
from flask import abort, g, request

from connectors.errors import BrokerError, StoreError, StreamtrainError
from streamtrain.console.shared_store import shared_store
from streamtrain.errors import NotLanded, Overtaken
from streamtrain.investigation.keys import EntityKey
from streamtrain.investigation.timeline import Cursor
from streamtrain.records.masking import masked
from streamtrain.records.times import NEVER
from streamtrain.store.authors import acting_as

ROWS_A_PAGE, LINKS_A_PAGE = 30, 15
_LONGEST_NOTE, _LAST_PAGE = 500, 100_000

log = structlog.get_logger()


def whole_number(name: str, default: int, least: int = 0, most: int = NEVER) -> int:
    text = request.values.get(name, str(default))
    if not (re.fullmatch(r"-?[0-9]{1,19}", text) and least <= int(text) <= most):
        abort(400, f"The address has a wrong value for {name}. Go back, and follow a link.")
    return int(text)


def page_of(name: str, size: int) -> slice:
    page = whole_number(name, 1, 1, _LAST_PAGE)
    return slice((page - 1) * size, page * size)


def cursor(latest: int = NEVER) -> Cursor:
    time = min(whole_number("before", latest, -NEVER), latest)
    return Cursor(time, whole_number("skip", 0, most=ROWS_A_PAGE * _LAST_PAGE))


def named_key(entity: str, hashed: str) -> EntityKey:
    """From the two parts of an address."""
    entities = shared_store().config.schema.entities
    if entity not in entities or not re.fullmatch(r"(?!0{16})[0-9a-f]{16}", hashed):
        abort(404, "No key has this address. Search for the key instead.")
    return EntityKey(entity, int(hashed, 16))


def note() -> str:
    """The log keeps it for ever, so it never has a card's number."""
    return masked(" ".join(request.form.get("note", "").split()))[:_LONGEST_NOTE]


@contextmanager
def acting() -> Iterator[None]:
    """What is done within it has the signed-in user as its author."""
    with acting_as(g.user.name):
        yield
    log.info("acted", action=request.endpoint, user=g.user.name)


def sentence(said: object) -> str:
    """A command's message, without the option that it names."""
    text = re.sub(r"^--[a-z-]+: ", "", str(said))
    starts_with_a_name = re.match(r"\S*[:./_]", text)
    text = text if starts_with_a_name else text[:1].upper() + text[1:]
    return text if text.endswith((".", "?")) else f"{text}."


def status_of(error: StreamtrainError) -> int:
    if isinstance(error, StoreError | BrokerError):
        return 503
    if isinstance(error, NotLanded):
        return 404
    return 409 if isinstance(error, Overtaken) else 400
