"""What `status` reports, read from the store and, if it answers, the broker."""

from contextlib import suppress

import msgspec

from connectors.errors import BrokerError
from connectors.kafka.admin import Cluster
from connectors.storage import Store
from streamtrain.config.settings import Config
from streamtrain.ingest.offset_poller import describe_topics
from streamtrain.ingest.offsets import is_same_topic, lags
from streamtrain.records.times import iso
from streamtrain.store.logs import StoreLogs

_BROKER_TIMEOUT_SECONDS = 2


class Status(msgspec.Struct, frozen=True):
    name: str
    live_version: int | None
    lag: int | None
    """None if the broker or the topic cannot be reached."""
    records: dict[str, int]
    late_labels: dict[str, int]
    promotion: str
    held_windows: list[str]
    windows: int
    last_window_start: str | None
    last_decision: str | None
    auc: float | None
    auc_drift: float | None


def read_status(config: Config) -> Status:
    logs = StoreLogs(Store(config.store))
    state = logs.commits.state
    commit, counts = state.last_commit, state.counts
    return Status(
        name=config.name,
        live_version=state.live.number if state.live else None,
        lag=_lag(config, logs),
        records={
            **logs.ingest.counts,
            "duplicate": counts.duplicate,
            "late": counts.late,
            "unlabelled": counts.unlabelled,
            "excluded": counts.excluded,
        },
        late_labels={"learned": counts.late_labels, "expired": counts.expired_labels},
        promotion=state.versions.promotion,
        held_windows=[iso(window.start) for window in state.held],
        windows=state.windows,
        last_window_start=iso(commit.plan.window.start) if commit else None,
        last_decision=commit.reason if commit else None,
        auc=commit.quality.auc if commit else None,
        auc_drift=commit.quality.auc_drift if commit else None,
    )


def _lag(config: Config, logs: StoreLogs) -> int | None:
    if config.kafka is None:
        return None
    with suppress(BrokerError), Cluster(config.kafka.access(), _BROKER_TIMEOUT_SECONDS) as cluster:
        topics = describe_topics(cluster, config.kafka)
        pairs = [(logs.ingest.progress(name), topic) for name, topic in topics.items()]
        if pairs and all(is_same_topic(*pair) for pair in pairs):
            return sum(sum(lags(*pair).values()) for pair in pairs)
    return None
