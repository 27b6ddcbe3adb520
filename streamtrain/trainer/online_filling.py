"""Keeps the online store filled, on a thread of its own, so that no step holds it up."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog

from streamtrain.config.settings import Config
from streamtrain.features.aggregates.online_store import fill, online_access
from streamtrain.store.logs import StoreLogs
from streamtrain.store.workers import Workers

_LOOK_SECONDS = 0.2
_CHECK_SECONDS = 2
"""How often it asks whether the online store still has every file."""
_STOP_SECONDS = 10

log = structlog.get_logger()


def fill_online_store(config: Config, logs: StoreLogs, workers: Workers) -> None:
    if config.serving.online_store:
        state = logs.ingest.state.catalog.activity
        fill(online_access(config.serving), f"{config.name} {config.store}", state, workers)


@contextmanager
def filling_online_store(
    config: Config, logs: StoreLogs, workers: Workers, on_result: Callable[[bool], None]
) -> Iterator[None]:
    """`on_result` is told whether each try has left it filled."""
    stop = threading.Event()

    def run() -> None:
        tried, due_at, last_fault = None, 0.0, None
        while not stop.wait(_LOOK_SECONDS):
            runs = logs.ingest.state.catalog.activity.checkpoint.runs
            if runs is tried and time.monotonic() < due_at:
                continue
            tried, fault = runs, None
            try:
                fill_online_store(config, logs, workers)
            except Exception as error:  # noqa: BLE001  (training goes on without it)
                if logs.ingest.state.catalog.activity.checkpoint.runs != runs:
                    continue  # a file may only have been merged away
                fault = str(error).partition("\n")[0]
            if fault and not last_fault and not stop.is_set():
                log.error("cannot fill the online store", reason=fault)
            on_result(fault is None)
            due_at, last_fault = time.monotonic() + _CHECK_SECONDS, fault

    thread = threading.Thread(target=run, name="online-store", daemon=True)
    if config.serving.online_store:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        if thread.is_alive():
            thread.join(_STOP_SECONDS)
