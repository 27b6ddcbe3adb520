"""Who makes a change."""

import getpass
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

AUTHOR_VARIABLE = "STREAMTRAIN_AUTHOR"
TRAINER = "the trainer"
_LONGEST = 200

_signed_in: ContextVar[str] = ContextVar("signed_in", default="")


def author() -> str:
    """The console's user, or else whoever the process says, which proves nothing."""
    if stated := _signed_in.get() or os.environ.get(AUTHOR_VARIABLE, "").strip():
        return "".join(filter(str.isprintable, stated))[:_LONGEST]
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"


@contextmanager
def acting_as(user: str) -> Iterator[None]:
    """For this thread alone."""
    before = _signed_in.set(user)
    try:
        yield
    finally:
        _signed_in.reset(before)
