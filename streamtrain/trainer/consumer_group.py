"""Copies the landed offsets to a consumer group, so that the usual lag tools see the trainer.

Nothing reads them back. The ingest log alone says where reading resumes.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from connectors.errors import StreamtrainError
from connectors.kafka.admin import Cluster, Offsets
from streamtrain.config.settings import Config
from streamtrain.store.logs import StoreLogs

_EVERY_SECONDS = 10
_RETRY_SECONDS = 60
_TIMEOUT_SECONDS = 10
_STOP_SECONDS = 3
"""How long a stop waits for the last copy."""

log = structlog.get_logger()


def group_of(config: Config) -> str | None:
    given = config.require_kafka().consumer_group
    if isinstance(given, str):
        return given
    return f"streamtrain-{config.name}" if given else None


@contextmanager
def reporting_offsets(config: Config, logs: StoreLogs) -> Iterator[None]:
    """On a thread of its own, so that a slow or refusing broker holds up no batch."""
    group = group_of(config)
    if group is None:
        yield
        return
    stop = threading.Event()
    thread = threading.Thread(
        target=_report_until, args=(stop, config, logs, group), name="consumer-group", daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(_STOP_SECONDS)


def _report_until(stop: threading.Event, config: Config, logs: StoreLogs, group: str) -> None:
    """Connects again after a failure, and warns once for each run of failures."""
    has_warned = False
    while True:
        try:
            with Cluster(config.require_kafka().access(), _TIMEOUT_SECONDS) as cluster:
                for offsets in _landed_offsets(stop, config, logs):
                    cluster.commit_offsets(group, offsets)
                    has_warned = False
        except StreamtrainError as error:
            if not has_warned:
                log.warning(
                    "lag tools cannot see the trainer: allow it this group, "
                    "or set kafka.consumer_group",
                    group=group,
                    reason=str(error),
                )
            has_warned = True
        if stop.wait(_RETRY_SECONDS):
            return


def _landed_offsets(
    stop: threading.Event, config: Config, logs: StoreLogs
) -> Iterator[dict[str, Offsets]]:
    """Each topic's, at every interval and once more when `stop` is set."""
    is_stopping = False
    while not is_stopping:
        is_stopping = stop.wait(_EVERY_SECONDS)
        state = logs.ingest.state
        yield {topic: state.progress(topic).offsets for topic in config.topics}
