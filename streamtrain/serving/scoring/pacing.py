"""How a server's slow work gives way to its requests."""

import os
import sys
import threading
import time

_PAUSE_SECONDS = 0.001
_NICENESS = 10


def release_gil() -> None:
    """Called after each tenth of a millisecond of work, so that the GIL is nearly always free."""
    time.sleep(_PAUSE_SECONDS)


def run_in_the_background() -> None:
    """Lets the event loop take the core from this thread. Only Linux sets that for one thread."""
    if sys.platform == "linux":
        thread = threading.get_native_id()
        niceness = max(os.getpriority(os.PRIO_PROCESS, thread), _NICENESS)
        os.setpriority(os.PRIO_PROCESS, thread, niceness)
