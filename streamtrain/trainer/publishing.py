"""Publishes activity on a thread of its own, so that neither ingest nor a fit holds it up."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog

from streamtrain.errors import Fenced
from streamtrain.features.aggregates.publisher import Publisher

_LOOK_SECONDS = 1  # for what another process has landed, such as replayed dead letters
_STOP_SECONDS = 10

log = structlog.get_logger()


@contextmanager
def publishing(publisher: Publisher) -> Iterator[Callable[[], None]]:
    """Gives the function to call once something has landed, or Kafka has been polled."""
    landed, stop = threading.Event(), threading.Event()

    def run() -> None:
        last_fault = None
        while not stop.is_set():
            landed.clear()
            try:
                publisher.publish()
                last_fault = None
            except Fenced:
                return
            except Exception as error:  # noqa: BLE001  (the loop meets it too, at the next window)
                if str(error) != last_fault and not stop.is_set():
                    log.error("cannot publish activity", reason=str(error))
                last_fault = str(error)
            landed.wait(_LOOK_SECONDS)

    thread = threading.Thread(target=run, name="activity", daemon=True)
    thread.start()
    try:
        yield landed.set
    finally:
        stop.set()
        landed.set()
        thread.join(_STOP_SECONDS)
