"""What `status` reports, read from the store and, if it answers, the broker."""

from contextlib import suppress

import msgspec

from connectors.errors import BrokerError
from streamtrain.config.settings import Config
from streamtrain.ingest.offset_poller import fetch_topics
from streamtrain.ingest.offsets import lags
from streamtrain.labels.advice import FraudReports, fraud_reports
from streamtrain.records.times import iso
from streamtrain.store.backends import open_store
from streamtrain.store.commits.measurements import ShadowQuality
from streamtrain.store.logs import StoreLogs

_BROKER_TIMEOUT_SECONDS = 2


class Status(msgspec.Struct, frozen=True):
    name: str
    live_version: int | None
    lag: int | None
    """Offsets not yet landed, or None if the broker or the topic cannot be reached."""
    records: dict[str, int]
    late_labels: dict[str, int]
    promotion: str
    held_windows: list[str]
    windows: int
    last_window_start: str | None
    last_decision: str | None
    auc: float | None
    auc_drift: float | None
    fraud_reports: FraudReports | None
    shadow: ShadowQuality | None
    is_erasing: bool
    """Whether an erasure waits for the trainer's housekeeping."""


def read_status(config: Config) -> Status:
    logs = StoreLogs(open_store(config.store))
    state = logs.commits.state
    commit, counts = state.last_commit, state.counts
    return Status(
        name=config.name,
        live_version=state.live.number if state.live else None,
        lag=_lag(config, logs),
        records=logs.ingest.state.counts | counts.landed_kinds,
        late_labels=counts.late_label_outcomes,
        promotion=state.versions.promotion,
        held_windows=[iso(start) for start in sorted({window.start for window in state.held})],
        windows=state.windows,
        last_window_start=iso(commit.plan.window.start) if commit else None,
        last_decision=commit.reason if commit else None,
        auc=commit.quality.auc if commit else None,
        auc_drift=commit.quality.auc_drift if commit else None,
        fraud_reports=fraud_reports(state.fraud_delays, config),
        shadow=state.shadow.quality if state.shadow else None,
        is_erasing=state.erasures.asked_at is not None,
    )


def _lag(config: Config, logs: StoreLogs) -> int | None:
    if config.kafka is None:
        return None
    with suppress(BrokerError):
        topics = fetch_topics(config.kafka, _BROKER_TIMEOUT_SECONDS)
        pairs = [(logs.ingest.state.progress(name), topic) for name, topic in topics.items()]
        if pairs and all(read.is_of(topic.id) for read, topic in pairs):
            return sum(sum(lags(*pair).values()) for pair in pairs)
    return None
