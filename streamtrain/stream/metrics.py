"""The trainer's metrics. All but the histogram come from the logs, so they survive a restart."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import get_args

from prometheus_client import CollectorRegistry, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from streamtrain.registry.entries import Fit, Mode, Quality
from streamtrain.stream.ledger import Ledger
from streamtrain.stream.watch import TopicWatch

_FIT_BUCKETS = (0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 900, 3600)


class TrainerMetrics:
    def __init__(self, model: str, topic: str, ledger: Ledger) -> None:
        self._model, self._topic, self._ledger = model, topic, ledger
        self._watch: TopicWatch | None = None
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
        self.registry.register(self)

    @property
    def is_running(self) -> bool:
        return self._watch is not None

    @contextmanager
    def running(self, watch: TopicWatch) -> Iterator[None]:
        self._watch = watch
        try:
            yield
        finally:
            self._watch = None

    def observe_fit(self, fit: Fit) -> None:
        self._durations.labels(self._model, fit.mode).observe(fit.seconds)

    def collect(self) -> Iterator[Metric]:
        yield from self._gauges()
        state = self._ledger.registry.state
        yield self._counter(
            "records", "Records read, by where they ended", "outcome", self._ledger.ingest.counts
        )
        parts = {kind: getattr(state.counts, kind) for kind in ("duplicate", "late", "unlabelled")}
        yield self._counter(
            "landed_records",
            "Landed records that a window step found to be of a kind",
            "kind",
            parts,
        )
        if (watch := self._watch) and watch.reachable:
            lag = GaugeMetricFamily(
                "streamtrain_kafka_lag_records", "Offsets not yet landed", labels=["model", "topic"]
            )
            behind = sum(self._ledger.lags(watch.latest.topic).values())
            lag.add_metric([self._model, self._topic], behind)
            yield lag

    def _gauges(self) -> Iterator[Metric]:
        state = self._ledger.registry.state
        quality = state.last_commit.quality if state.last_commit else Quality()
        live, trained_at = state.live, state.last_trained_at
        gauges = [
            ("auc", "Of the latest matured window, by the version live then", quality.auc),
            ("auc_drift", "Mean AUC of the preceding windows minus the latest", quality.auc_drift),
            ("rmse", "Of the latest matured window of a regression", quality.rmse),
            ("model_version", "The live version", live.number if live else None),
            ("model_trees", "Trees in the live version", live.fit.trees if live else None),
            (
                "last_train_success_timestamp_seconds",
                "When the latest version was committed",
                trained_at and trained_at / 1e6,
            ),
        ]
        for name, meaning, value in gauges:
            # Absent where undefined: a 0 would read as a measurement.
            if value is not None:
                gauge = GaugeMetricFamily(f"streamtrain_{name}", meaning, labels=["model"])
                gauge.add_metric([self._model], value)
                yield gauge

    def _counter(self, name: str, meaning: str, label: str, counts: Mapping[str, int]) -> Metric:
        counter = CounterMetricFamily(f"streamtrain_{name}", meaning, labels=["model", label])
        for value, count in counts.items():
            counter.add_metric([self._model, value], count)
        return counter
