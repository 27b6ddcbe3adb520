"""Who makes a change."""

import getpass
import os
import socket

AUTHOR_VARIABLE = "STREAMTRAIN_AUTHOR"
TRAINER = "the trainer"
_LONGEST = 200


def author() -> str:
    """As the process says. It is a record for colleagues, and proves nothing."""
    if stated := os.environ.get(AUTHOR_VARIABLE, "").strip():
        return "".join(filter(str.isprintable, stated))[:_LONGEST]
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"
