"""Child processes that never outlive the process that started them."""

import ctypes
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_PR_SET_PDEATHSIG = 1
_KILL_TIMEOUT_SECONDS = 5.0


@contextmanager
def child_process(
    command: Sequence[str | Path],
    log_file: Path,
    grace_seconds: float,
    env: Mapping[str, str] | None = None,
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a command, then ends it and its descendants: SIGTERM, and SIGKILL after the grace."""
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
    with log_file.open("ab") as log:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=env,
            # Ctrl-C must reach us alone, so that children stop in our order.
            start_new_session=True,
            # Covers our own death by SIGKILL, which no clean-up code can.
            preexec_fn=(lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM))) if prctl else None,
        )
    try:
        yield child
    finally:
        _end_family(child, grace_seconds)


def _end_family(child: subprocess.Popen[bytes], grace_seconds: float) -> None:
    if child.poll() is not None:
        return
    root = psutil.Process(child.pid)
    family = {root, *root.children(recursive=True)}
    child.terminate()
    with suppress(subprocess.TimeoutExpired):
        child.wait(grace_seconds)
    with suppress(psutil.NoSuchProcess):
        family.update(root.children(recursive=True))
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    child.wait()
    deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
    while any(map(is_alive, family)) and time.monotonic() < deadline:
        time.sleep(0.05)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
