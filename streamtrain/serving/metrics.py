"""The server's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from streamtrain.registry.entries import Version

_LATENCY_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class ServerMetrics:
    def __init__(self, model: str) -> None:
        self._model = model
        self.registry = registry = CollectorRegistry()
        self._version = Gauge(
            "streamtrain_model_version", "The version being served", ["model"], registry=registry
        )
        self._trees = Gauge(
            "streamtrain_model_trees", "Trees in that version", ["model"], registry=registry
        )
        self._requests = Counter(
            "streamtrain_requests", "Requests to /predict", ["model", "code"], registry=registry
        )
        self._latency = Histogram(
            "streamtrain_request_duration_seconds",
            "Time from a request's headers to its reply",
            ["model"],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        ).labels(model)
        self.load_failures = Counter(
            "streamtrain_model_load_failures",
            "Failed attempts to read the registry or load a version",
            ["model"],
            registry=registry,
        ).labels(model)

    def observe_swap(self, version: Version) -> None:
        self._version.labels(self._model).set(version.number)
        self._trees.labels(self._model).set(version.fit.trees)

    def observe_request(self, status: int, seconds: float) -> None:
        self._requests.labels(self._model, status).inc()
        self._latency.observe(seconds)
