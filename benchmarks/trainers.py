"""Runs the real `streamtrain train` for a benchmark, and feeds it."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from connectors.kafka.admin import ensure_topics
from connectors.kafka.producer import Producer
from connectors.processes import child_process, is_alive
from streamtrain.config.settings import Config
from streamtrain.store.commits.log import CommitLog

_PATIENCE_SECONDS = 900


def await_that(is_done: Callable[[], object], process: psutil.Process, pause: float = 0.01) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not is_done():
        assert is_alive(process) and time.monotonic() < deadline, "the process died or hung"  # noqa: PT018
        time.sleep(pause)


def await_windows(registry: CommitLog, windows: int, trainer: psutil.Process) -> None:
    await_that(lambda: registry.refresh().progress.windows >= windows, trainer, pause=0.02)


@contextmanager
def running(*arguments: str | Path, log: Path, ready: str) -> Iterator[psutil.Process]:
    """Yields a Python process once its output has the text `ready`."""
    log.unlink(missing_ok=True)
    with child_process([sys.executable, *arguments], log, 30, os.environ) as child:
        process = psutil.Process(child.pid)
        try:
            await_that(lambda: ready in log.read_text(), process)
            yield process
        except AssertionError:
            print(log.read_text()[-3000:], file=sys.stderr)
            raise


def running_trainer(path: Path):
    log = path.with_name("train.log")
    return running("-m", "streamtrain", "train", "-c", path, log=log, ready='"training"')


def send_records(
    config: Config,
    payloads: Iterable[bytes],
    partitions: int = 1,
    topic: str | None = None,
    sent_at_ms: int | None = None,
) -> None:
    kafka = config.require_kafka()
    ensure_topics(kafka.access(), config.topics, partitions)
    with Producer(kafka.access(), topic or kafka.topic) as producer:
        for payload in payloads:
            producer.send(payload, sent_at_ms=sent_at_ms)
