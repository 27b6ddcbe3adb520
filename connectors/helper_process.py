"""Runs a module in a second Python process, whose work then never holds this one's lock."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeAlias

Channel: TypeAlias = "Connection[Any, Any]"
"""It raises EOFError or OSError once the other side has gone."""

_NICENESS = 10


@contextmanager
def helper_process(module: str) -> Iterator[Channel]:
    """multiprocessing's own would import the parent's main module again, or fork its threads."""
    ours, theirs = Pipe()
    with ours:
        with theirs:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(p or "." for p in sys.path)},
                # Ctrl-C must reach the parent alone, which may have last work for this one.
                process_group=0,
            )
        try:
            yield ours
        finally:
            child.kill()
            child.wait()


def run_as_helper(work: Callable[[Channel], None]) -> None:
    """It ends when the parent has gone, whatever threads a library has left."""
    _give_way()
    with suppress(EOFError, ConnectionError):
        work(Connection(int(sys.argv[1])))
    os._exit(0)


def _give_way() -> None:
    """To the parent, when they meet on one core. It still gets a tenth of a busy one."""
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, max(os.getpriority(os.PRIO_PROCESS, 0), _NICENESS))
        if sys.platform == "linux":
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
