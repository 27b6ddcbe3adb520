"""The trainer's metrics. All but the histogram come from the logs, so they survive a restart."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import get_args

import prometheus_client
from prometheus_client import CollectorRegistry, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from streamtrain.ingest.offset_poller import OffsetPoller
from streamtrain.ingest.offsets import lags
from streamtrain.store.commits.entries import Fit, Mode
from streamtrain.store.commits.measurements import Drift, Quality
from streamtrain.store.commits.state import DECISIONS, CommitState
from streamtrain.store.logs import StoreLogs
from streamtrain.trainer.heartbeat import Heartbeat

_FIT_BUCKETS = (0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 900, 3600)
_QUALITY = {
    "auc": "AUC",
    "auc_low": "Bottom of the AUC's 95% interval",
    "auc_high": "Top of the AUC's 95% interval",
    "auc_drift": "Mean AUC of the preceding windows minus the AUC",
    "average_precision": "Average precision",
    "log_loss": "Log loss",
    "calibration": "Predicted over actual",
    "review_precision": "Precision at the review budget",
    "review_recall": "Recall at the review budget",
    "fraud_amount": "Money in the frauds",
    "fraud_amount_caught": "Money in the frauds within the review budget",
    "rmse": "Root mean squared error",
    "unscored_share": "Share of rows without their served score",
}


class TrainerMetrics:
    def __init__(self, model: str, logs: StoreLogs, heartbeat: Heartbeat) -> None:
        self._model, self._logs, self._heartbeat = model, logs, heartbeat
        self._poller: OffsetPoller | None = None
        self.registry = CollectorRegistry()
        self._durations = Histogram(
            "streamtrain_train_duration_seconds",
            "Time that the engine took for a fit",
            ["model", "mode"],
            buckets=_FIT_BUCKETS,
            registry=self.registry,
        )
        for mode in get_args(Mode):
            self._durations.labels(model, mode)
        self.fit_failures = prometheus_client.Counter(
            "streamtrain_fit_failures",
            "Attempts at a fit that failed or passed their deadline",
            ["model"],
            registry=self.registry,
        ).labels(model)
        self.registry.register(self)

    @property
    def is_running(self) -> bool:
        return self._poller is not None

    @contextmanager
    def running(self, poller: OffsetPoller) -> Iterator[None]:
        self._poller = poller
        try:
            yield
        finally:
            self._poller = None

    def observe_fit(self, fit: Fit) -> None:
        self._durations.labels(self._model, fit.mode).observe(fit.seconds)

    def collect(self) -> Iterator[Metric]:
        state = self._logs.commits.state
        for families in (self._quality, self._drift, self._versions, self._records):
            # Absent where undefined: a 0 would read as a measurement.
            yield from (family for family in families(state) if family.samples)

    def _quality(self, state: CommitState) -> Iterator[Metric]:
        quality = state.last_commit.quality if state.last_commit else Quality()
        for name, meaning in _QUALITY.items():
            yield self._gauge(
                name, f"{meaning}, in the latest matured window", getattr(quality, name)
            )
        yield self._gauge("window_positives", "Scored frauds in that window", quality.positives)

    def _drift(self, state: CommitState) -> Iterator[Metric]:
        drift = state.last_closed.drift if state.last_closed else Drift(0, {})
        yield self._gauge("score_psi", "Of the latest closed window", drift.score_psi)
        yield self._gauges("feature_psi", "Of that window", "feature", drift.feature_psi)
        yield self._gauges("missing_rate", "In that window", "feature", drift.missing)
        yield self._gauges("unseen_category_rate", "In that window", "feature", drift.unseen)

    def _versions(self, state: CommitState) -> Iterator[Metric]:
        live, trained_at, versions = state.live, state.last_trained_at, state.versions
        yield self._gauge("model_version", "The live version", live.number if live else None)
        yield self._gauge("model_trees", "Trees in it", live.fit.trees if live else None)
        yield self._gauge(
            "last_train_success_timestamp_seconds",
            "When the latest version was committed",
            trained_at and trained_at / 1e6,
        )
        size = state.started.window_size / 1e6 if state.started else None
        yield self._gauge("window_size_seconds", "How often a version is due", size)
        yield self._gauge("promotion_paused", "1 if paused or pinned", versions.promotion != "on")
        yield self._gauge("consecutive_rejections", "By the gate", state.trend.rejections)
        newest = versions.kept.get(versions.count)
        yield self._gauge(
            "flag_rate_rejected",
            "1 while the newest version is kept out for moving the flag rate",
            bool(newest and newest.objection == "flag_rate" and not newest.promoted),
        )
        held: Counter[str] = Counter(window.check.verdict for window in state.held)
        by_side = {side: held[side] for side in ("high", "low")}
        yield self._gauges("held_windows", "By their count of positives", "positives", by_side)
        decisions = dict.fromkeys(DECISIONS, 0) | state.decisions
        yield self._counters("decisions", "Matured windows, by their fate", "decision", decisions)

    def _records(self, state: CommitState) -> Iterator[Metric]:
        counts, ingest = state.counts, self._logs.ingest
        # A counter must not fall, so a dead letter stays counted after it is replayed.
        ends = ingest.counts | {"dead_letter": ingest.counts["dead_letter"] + ingest.replayed}
        yield self._counters("records", "Records, by their end", "outcome", ends)
        kinds = {k: getattr(counts, k) for k in ("duplicate", "late", "unlabelled", "excluded")}
        yield self._counters("landed_records", "Landed records of a kind", "kind", kinds)
        late = {"learned": counts.late_labels, "expired": counts.expired_labels}
        yield self._counters("late_labels", "Labels after their window matured", "outcome", late)
        poller, age = self._poller, self._heartbeat.age_seconds
        yield self._gauge("heartbeat_age_seconds", "How long the loop has stood still", age)
        is_ingesting = poller is not None and poller.reachable
        yield self._gauge("ingesting", "0 while starting, or waiting out an outage", is_ingesting)
        if poller and is_ingesting:
            seen = poller.latest.topics
            behind = {n: sum(lags(ingest.progress(n), t).values()) for n, t in seen.items()}
            yield self._gauges("kafka_lag_records", "Offsets not yet landed", "topic", behind)

    def _gauge(self, name: str, meaning: str, value: float | None) -> Metric:
        family = GaugeMetricFamily(f"streamtrain_{name}", meaning, labels=["model"])
        if value is not None:
            family.add_metric([self._model], float(value))
        return family

    def _gauges(self, name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
        family = GaugeMetricFamily(f"streamtrain_{name}", meaning, labels=["model", label])
        return self._filled(family, values)

    def _counters(self, name: str, meaning: str, label: str, values: Mapping[str, int]) -> Metric:
        family = CounterMetricFamily(f"streamtrain_{name}", meaning, labels=["model", label])
        return self._filled(family, values)

    def _filled(
        self, family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[str, float]
    ) -> Metric:
        for key, value in values.items():
            family.add_metric([self._model, key], value)
        return family
