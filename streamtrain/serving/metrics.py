"""The server's Prometheus metrics."""

import time
from collections.abc import Callable, Collection, Iterable

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from streamtrain.decisions.actions import BLOCK, CHALLENGE, REVIEW
from streamtrain.decisions.contract import BY_THE_MODEL
from streamtrain.features.aggregates.tables import counts_table
from streamtrain.records.entities import Entity
from streamtrain.serving.activity.online_states import OnlineStore
from streamtrain.serving.activity.served import ServedActivity
from streamtrain.serving.kafka.decision_log import REASONS
from streamtrain.serving.scoring.scorer import Result, Scorer

_LATENCY_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_STATUSES = (200, 400, 401, 404, 405, 408, 413, 415, 500, 503)


class ServerMetrics:
    def __init__(self, model: str) -> None:
        self._model = model
        self.registry = CollectorRegistry()
        self._version = self._gauge("model_version", "The version being served")
        self._trees = self._gauge("model_trees", "Trees in the version being served")
        self._threshold = self._gauge("flag_threshold", "The score from which a row is flagged")
        self._fallback = self._gauge(
            "scorer_fallback", "1 if XGBoost scores in ONNX Runtime's place"
        )
        self._stale = self._gauge("model_stale", "1 while the store or live version cannot be read")
        self._memory_keys = self._gauge(
            "memory_keys", "The entity's keys, and its payments since the checkpoint", "entity"
        )
        self._held = self._gauge(
            "activity_held_bytes", "The server's own memory that activity takes"
        )
        self._mapped = self._gauge("activity_mapped_bytes", "The checkpoint's size on local disk")
        self._online_store = self._gauge(
            "online_store_readable", "1 while the online store answers, and has the checkpoint"
        )
        self._lacking = self._counter(
            "lacking_rows", "Rows scored without history that the online store did not give"
        ).labels(model)
        self._kafka_behind = self._gauge(
            "kafka_behind_seconds", "How long ago the server had last read all of its topics"
        )
        self._decisions_waiting = self._gauge("decisions_waiting", "Decisions yet to be written")
        self._decisions_written = self._counter("decisions_written", "Decisions that Kafka has")
        self._decisions_dropped = self._counter(
            "decisions_dropped", "Decisions that will never be written", "reason"
        )
        self._behind = self._gauge(
            "activity_behind_seconds",
            "How long past the lag the slowest partition has not reached a scored payment",
        )
        self._skew = self._gauge(
            "activity_clock_skew_seconds", "How far records' times are ahead of requests'"
        )
        self._memory_age = self._gauge(
            "memory_age_seconds",
            "The wall clock less the time of the newest payment in activity",
            "entity",
        )
        requests = self._counter("requests", "Scoring requests, by HTTP status", "code")
        # Each starts at 0, since a rate cannot see the first count of a new series.
        self._requests = {status: requests.labels(model, status) for status in _STATUSES}
        self._scored = self._counter("scored_rows", "Rows scored").labels(model)
        self._by_action = {
            BLOCK: self._counter("flagged_rows", "Rows flagged").labels(model),
            REVIEW: self._counter("reviewed_rows", "Rows sent for review").labels(model),
            CHALLENGE: self._counter("challenged_rows", "Rows challenged").labels(model),
        }
        self._by_outcome = {
            "matched": self._counter("rule_matches", "Rows that a rule matched", "rule"),
            "error": self._counter("rule_errors", "Rows on which a rule failed", "rule"),
            "missing": self._counter(
                "rule_missing_fields",
                "Rows that a rule could not decide for lack of a field",
                "rule",
            ),
        }
        self._unapplied = self._gauge(
            "control_unapplied", "1 while a rule or a list lacks something that it reads", "control"
        )
        self._controls: set[str] = set()
        self._overruled = self._counter("ruled_rows", "Rows that a list or rule decided", "by")
        self._missing = self._counter(
            "missing_values",
            "Scored rows that lacked a feature, or had a category that the version does not know",
            "feature",
        )
        self._missing_by_name: dict[str, Counter] = {}
        self._shadow_version = self._gauge("shadow_version", "The shadow version, or 0")
        self._shadow_rows, self._shadow_flagged, self._shadow_scores, self._shadow_dropped = (
            self._counter(f"shadow_{name}", meaning).labels(model)
            for name, meaning in {
                "scored_rows": "Rows that the shadow version has scored",
                "flagged_rows": "Rows that the shadow version would have flagged",
                "scores": "The sum of the shadow version's scores that are above 0",
                "dropped_requests": "Requests that the shadow version did not score",
            }.items()
        )
        self._load_failures = self._counter(
            "model_load_failures", "Failed attempts to read the registry or load a version"
        ).labels(model)
        self._latency = Histogram(
            "streamtrain_request_duration_seconds",
            "Time from a request's headers to its reply",
            ["model"],
            buckets=_LATENCY_BUCKETS,
            registry=self.registry,
        ).labels(model)

    def observe_poll(self, failed: bool) -> None:
        self._load_failures.inc(failed)
        self._stale.labels(self._model).set(failed)

    def observe_shadow_version(self, number: int) -> None:
        self._shadow_version.labels(self._model).set(number)

    def observe_shadow(self, result: Result | None) -> None:
        if result is None:
            self._shadow_dropped.inc()
            return
        self._shadow_rows.inc(len(result.scores))
        self._shadow_scores.inc(float(np.fmax(result.scores, 0).sum()))
        self._shadow_flagged.inc(sum(ruling.action == BLOCK for ruling in result.rulings or ()))

    def observe_controls(self, names: Collection[str], unapplied: Collection[str]) -> None:
        """`names` are those of the rules and lists in force, as answers have them."""
        for name in self._controls.difference(names):
            self._unapplied.remove(self._model, name)
        for name in names:
            self._unapplied.labels(self._model, name).set(name in unapplied)
            if name.startswith("rule:"):
                self._by_outcome["error"].labels(self._model, name.removeprefix("rule:"))
        self._controls = set(names)

    def observe_activity(self, served: ServedActivity, entities: Iterable[Entity]) -> None:
        if (activity := served.activity) is None:
            return
        state, newest, source = served.state, served.newest, served.source
        self._held.labels(self._model).set(activity.nbytes + source.held_bytes)
        if isinstance(source, OnlineStore):
            self._online_store.labels(self._model).set(served.can_read_the_checkpoint)
        else:
            self._mapped.labels(self._model).set(source.mapped_bytes)
        self._behind.labels(self._model).set_function(served.seconds_behind)
        self._skew.labels(self._model).set_function(served.clock_skew_seconds)
        for entity in entities:
            if (table := counts_table(activity.tables, entity.fields)) is None:
                continue
            keys = sum(run.rows for run in state.checkpoint.runs.get(table.name, ()))
            keys += sum(map(len, activity.parts[table.name].recent))
            self._memory_keys.labels(self._model, entity.name).set(keys)
            if newest is not None:
                self._memory_age.labels(self._model, entity.name).set(time.time() - newest / 1e6)

    def watch_kafka(self, seconds_behind: Callable[[], float]) -> None:
        self._kafka_behind.labels(self._model).set_function(seconds_behind)

    def watch_decisions(self, waiting: Callable[[], float]) -> None:
        self._decisions_waiting.labels(self._model).set_function(waiting)
        self._decisions_written.labels(self._model)
        for reason in REASONS:
            self._decisions_dropped.labels(self._model, reason)

    def observe_written(self, decisions: int) -> None:
        self._decisions_written.labels(self._model).inc(decisions)

    def observe_dropped(self, reason: str) -> None:
        self._decisions_dropped.labels(self._model, reason).inc()

    def expect_features(self, names: Iterable[str]) -> None:
        self._missing_by_name |= {name: self._missing.labels(self._model, name) for name in names}

    def observe_swap(self, scorer: Scorer) -> None:
        self._version.labels(self._model).set(scorer.version.number)
        self._trees.labels(self._model).set(scorer.version.fit.trees)
        self._fallback.labels(self._model).set(not scorer.is_fast)
        if scorer.threshold is not None:
            self._threshold.labels(self._model).set(scorer.threshold)

    def observe_request(self, status: int, seconds: float) -> None:
        self._requests[status].inc()
        self._latency.observe(seconds)

    def observe_result(self, result: Result) -> None:
        self._scored.inc(len(result.scores))
        if lacking := sum(bool(payment.lacked) for payment in result.payments):
            self._lacking.inc(lacking)
        for name, rows in result.missing.items() if result.missing else ():
            self._missing_by_name[name].inc(rows)
        for ruling in result.rulings or ():
            if counter := self._by_action.get(ruling.action):
                counter.inc()
            if ruling.decided_by != BY_THE_MODEL:
                self._overruled.labels(self._model, ruling.decided_by).inc()
            for outcome in ruling.outcomes:
                self._by_outcome[outcome.kind].labels(self._model, outcome.rule).inc()

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"streamtrain_{name}", meaning, ["model", *labels], registry=self.registry)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"streamtrain_{name}", meaning, ["model", *labels], registry=self.registry)
