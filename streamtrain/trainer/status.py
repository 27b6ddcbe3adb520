"""What `status` reports, read from the store and, if it answers, the broker."""

from contextlib import suppress

import msgspec

from connectors.errors import BrokerError
from streamtrain.config.settings import Config
from streamtrain.decisions.surges import NamedSurge
from streamtrain.features.aggregates.summary import ActivitySummary, summarise
from streamtrain.ingest.offset_poller import Topics, fetch_topics
from streamtrain.ingest.offsets import lags
from streamtrain.labels.advice import FraudReports, fraud_reports
from streamtrain.learning.monitoring.summary import (
    Span,
    current_figures,
    rule_results,
    shadow_quality,
)
from streamtrain.records.schema import Schema
from streamtrain.records.times import iso
from streamtrain.store.backends import open_store
from streamtrain.store.commits.measurements import ShadowQuality
from streamtrain.store.ingest_log import IngestState
from streamtrain.store.logs import StoreLogs
from streamtrain.store.stranded_controls import unapplied
from streamtrain.trainer.surge_watch import recent_surges
from streamtrain.trainer.waiting import waiting_for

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
    average_precision: float | None
    known_fraud_share: float | None
    """Of that window's frauds, if more are to come. Its average precision allows for them."""
    fraud_reports: FraudReports | None
    shadow: ShadowQuality | None
    is_erasing: bool
    """Whether an erasure waits for the trainer's housekeeping."""
    waiting_for: str
    """What must happen before the next window is learned."""
    activity: ActivitySummary | None
    surges: list[NamedSurge]
    """Those of the stream's last day, the latest first."""
    final: bool | None
    """Whether the last window's figures can no longer change."""
    unscored_share: float | None
    auc_drift_window: str | None
    """The window that `auc_drift` is of. Slow labels may show a fall in an earlier one."""
    auc_drift_significant: bool
    provisional_windows: Span | None
    final_windows: Span | None
    unapplied: dict[str, str]
    """The rules and lists that lack something which they read, each with the reason."""
    rule_errors: dict[str, int]
    """The payments on which each rule in force has failed."""


def read_status(config: Config) -> Status:
    logs = StoreLogs(open_store(config.store))
    state, ingest = logs.commits.state, logs.ingest.state
    topics = _topics(config, ingest)
    unread = (sum(lags(ingest.progress(name), topic).values()) for name, topic in topics.items())
    commit, counts = state.progress.last_commit, state.tally.counts
    summary = current_figures(state, ingest.monitoring, config)
    return Status(
        name=config.name,
        live_version=state.live.number if state.live else None,
        lag=sum(unread) if topics else None,
        records=ingest.counts | counts.landed_kinds,
        late_labels=counts.late_label_outcomes,
        promotion=state.versions.promotion,
        held_windows=[
            iso(start) for start in sorted({window.start for window in state.held.waiting})
        ],
        windows=state.progress.windows,
        last_window_start=iso(commit.plan.window.start) if commit else None,
        last_decision=commit.reason if commit else None,
        auc=summary.quality.auc,
        auc_drift=summary.quality.auc_drift,
        average_precision=summary.quality.average_precision,
        known_fraud_share=summary.quality.known_share,
        fraud_reports=fraud_reports(state.tally.fraud_delays, config),
        shadow=shadow_quality(state, ingest.monitoring),
        is_erasing=state.erasures.is_pending or bool(ingest.traced),
        waiting_for=waiting_for(config, state, ingest, topics),
        activity=summarise(ingest.catalog, Schema.of(config), state.live),
        surges=logs.reading(recent_surges),
        final=summary.is_final,
        unscored_share=summary.quality.unscored_share,
        auc_drift_window=iso(summary.drift.start) if summary.drift else None,
        auc_drift_significant=bool(summary.drift and summary.drift.is_significant),
        provisional_windows=summary.provisional,
        final_windows=summary.final,
        unapplied=unapplied(state, Schema.of(config)),
        rule_errors={r.name: r.errors for r in rule_results(state, ingest.monitoring) if r.errors},
    )


def _topics(config: Config, ingest: IngestState) -> Topics:
    """Empty unless the broker answers, with the topics that have been read so far."""
    if config.kafka is not None:
        with suppress(BrokerError):
            topics = fetch_topics(config, _BROKER_TIMEOUT_SECONDS)
            if all(ingest.progress(name).is_of(topic.id) for name, topic in topics.items()):
                return topics
    return {}
