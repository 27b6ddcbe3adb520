"""The trainer's metrics. All but the histogram come from the logs, so they survive a restart."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, get_args

import msgspec
import prometheus_client
from prometheus_client import CollectorRegistry, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from streamtrain.config.settings import Config
from streamtrain.decisions.rule_counts import RuleResult
from streamtrain.features.aggregates.summary import summarise
from streamtrain.ingest.offset_poller import OffsetPoller
from streamtrain.ingest.offsets import lags
from streamtrain.labels.advice import fraud_reports
from streamtrain.learning.monitoring.summary import (
    CurrentFigures,
    current_figures,
    rule_results,
    shadow_quality,
)
from streamtrain.records.schema import Schema
from streamtrain.store.commits.entries import Fit, Mode
from streamtrain.store.commits.log import CommitState
from streamtrain.store.commits.measurements import Drift, ShadowQuality
from streamtrain.store.commits.tally import FATES
from streamtrain.store.logs import StoreLogs
from streamtrain.trainer.heartbeat import Heartbeat
from streamtrain.trainer.surge_watch import going_on

_FIT_BUCKETS = (0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 900, 3600)
_WINDOW = "in the latest matured window"
_CLOSED = "in the latest closed window"
_SPANS = "in the matured windows whose labels are provisional, and in the last ten final ones"
_SPAN_FIGURES = {
    "frauds": "Frauds",
    "auc": "Mean AUC",
    "average_precision": "Mean average precision",
    "calibration": "Sum of the scores over the frauds",
    "loss": "Loss by the costs",
}
_MONEY = ("fraud_stopped", "fraud_missed", "good_declined")
_SEGMENT_FIGURES = {
    "rows": "Scored rows",
    "auc": "AUC",
    "average_precision": "Average precision",
    "flag_rate": "Flag rate",
}
_GAUGES = {
    "auc": f"AUC {_WINDOW}",
    "auc_low": f"Bottom of the AUC's 95% interval {_WINDOW}",
    "auc_high": f"Top of the AUC's 95% interval {_WINDOW}",
    "auc_drift": "Mean AUC of the preceding windows minus a window's, on labels of the same age",
    "auc_drift_significant": "1 if auc_drift is a fall that chance does not explain",
    "window_final": "1 if the figures of the latest matured window can no longer change",
    **{f"restated_{name}{{labels}}": f"{text} {_SPANS}" for name, text in _SPAN_FIGURES.items()},
    "restated_money{labels,outcome}": f"Fraud stopped and missed, good money declined {_SPANS}",
    "rule_payments{rule,outcome}": "Payments that each rule has matched, and their labels so far",
    "rule_money_saved{rule}": "What each rule has saved over the model alone, by the costs",
    "rule_final{rule}": "1 if no label can still come for the payments that the rule has matched",
    "average_precision": f"Average precision {_WINDOW}",
    "log_loss": f"Log loss {_WINDOW}",
    "calibration": f"Sum of the scores over the sum of the labels {_WINDOW}",
    "review_precision": f"Precision at the review budget {_WINDOW}",
    "review_recall": f"Recall at the review budget {_WINDOW}",
    "fraud_amount": f"Money in the frauds {_WINDOW}",
    "fraud_amount_caught": f"Money in the frauds within the review budget {_WINDOW}",
    "rmse": f"Root mean squared error {_WINDOW}",
    "unscored_share": f"Share of rows without their served score {_WINDOW}",
    "window_positives": f"Scored frauds {_WINDOW}",
    "known_fraud_share": f"Share of the frauds {_WINDOW} that had been reported by then",
    "flag_rate": f"Share of payments that the decision would flag {_WINDOW}",
    "recall": f"Share of frauds that the decision would flag {_WINDOW}",
    "money{outcome}": f"Fraud stopped, fraud missed and good money declined {_WINDOW}",
    "money_lost{rule}": f"Loss by the costs, by the best threshold and flagging nothing {_WINDOW}",
    **{
        f"segment_{name}{{segment,value}}": f"{meaning} of each segment {_WINDOW}"
        for name, meaning in _SEGMENT_FIGURES.items()
    },
    "shadow_version": "Number of the shadow version",
    "shadow_average_precision{version}": "Average precision of shadow and live, on the same rows",
    "score_psi": f"Population stability index of the scores {_CLOSED}",
    "feature_psi{feature}": f"Population stability index of each feature {_CLOSED}",
    "missing_rate{feature}": f"Share of rows that lack each feature {_CLOSED}",
    "unseen_category_rate{feature}": f"Share of rows with a category new to the model {_CLOSED}",
    "model_version": "Number of the live version",
    "model_trees": "Trees in the live version",
    "last_train_success_timestamp_seconds": "When the latest version was committed",
    "window_size_seconds": "Length of a window, which is how often a version is due",
    "promotion_paused": "1 if promotion is paused, or a rollback pins the live version",
    "consecutive_rejections": "Candidates in a row that the gate has rejected",
    "flag_rate_rejected": "1 while the newest version is kept out for moving the flag rate",
    "held_windows{positives}": "Windows that the label check holds, for too many or few positives",
    "late_fraud_share{after}": "Share of recent frauds reported after label_delay or label_horizon",
    "memory_keys{entity}": "About how many keys each entity has in activity's checkpoint",
    "surges{entity}": "Surges that have had a suspect payment in the stream's last 15 minutes",
    "review_rate": f"Share of payments that would be sent for review {_WINDOW}",
    "memory_used{entity}": "1 if the live version takes the entity's columns",
    "activity_bytes{part}": "Activity's size in the store: payments, labels, columns and sums",
    "unpublished_records": "Landed records and labels that activity does not have yet",
    "unpriced_share": f"Share of rows whose currency has no rate {_CLOSED}",
    "store_damaged": "1 while steps or figures wait for a damaged file to be repaired",
    "heartbeat_age_seconds": "How long the trainer's loop has stood still",
    "ingesting": "1 while the trainer reads Kafka; 0 while it starts or waits out an outage",
    "kafka_lag_records{topic}": "Offsets that Kafka has and that have not landed yet",
}
_COUNTERS = {
    "decisions{decision}": "Matured windows, by what became of them",
    "records{outcome}": "Kafka records, by where they ended",
    "landed_records{kind}": "Landed records: duplicate, late, unlabelled, excluded or skipped",
    "late_labels{outcome}": "Labels that came after their window matured, learned or expired",
    "memory_evictions{entity}": "Keys that left an entity's sums for retention.entity_keys",
}


class TrainerMetrics:
    def __init__(self, config: Config, logs: StoreLogs, heartbeat: Heartbeat) -> None:
        self._config, self._logs, self._heartbeat = config, logs, heartbeat
        self._model = model = config.name
        self._schema = Schema.of(config)
        self.is_blocked = False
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
        self._online_store = prometheus_client.Gauge(
            "streamtrain_online_store_filled",
            "0 while the trainer cannot fill the online store",
            ["model"],
            registry=self.registry,
        )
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

    def observe_online_store(self, is_filled: bool) -> None:
        self._online_store.labels(self._model).set(is_filled)

    def observe_fit(self, fit: Fit) -> None:
        self._durations.labels(self._model, fit.mode).observe(fit.seconds)

    def collect(self) -> Iterator[Metric]:
        # An undefined value is left out, since a 0 would read as a measurement.
        return (family for family in self.families() if family.samples)

    def families(self) -> Iterator[Metric]:
        state, monitoring = self._logs.commits.state, self._logs.ingest.state.monitoring
        values = _learning(state, self._config) | self._ingest()
        values |= _quality(current_figures(state, monitoring, self._config))
        values |= _shadow(shadow_quality(state, monitoring))
        values |= _rules(rule_results(state, monitoring), self._config)
        values |= self._activity()
        for kind, helps in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
            for key, meaning in helps.items():
                name, *label = re.findall(r"\w+", key)
                family = kind(f"streamtrain_{name}", meaning, labels=["model", *label])
                for series, value in (values[name] if label else {"": values[name]}).items():
                    if value is not None:
                        own = series if len(label) > 1 else [series] * len(label)
                        family.add_metric([self._model, *own], float(value))
                yield family

    def _activity(self) -> dict[str, Any]:
        catalog, live = self._logs.ingest.state.catalog, self._logs.commits.state.live
        found = summarise(catalog, self._schema, live)
        entities = found.entities if found else {}
        return {
            "surges": {entity.name: 0 for entity in self._schema.entities}
            | Counter(surge.entity for surge in going_on(self._logs)),
            "memory_keys": {name: each.keys for name, each in entities.items()},
            "memory_evictions": {name: each.evicted for name, each in entities.items()},
            "memory_used": {name: live and name in live.entities for name in entities},
            "activity_bytes": found.stored_bytes if found else {},
            "unpublished_records": found and found.unpublished,
        }

    def _ingest(self) -> dict[str, Any]:
        ingest, poller = self._logs.ingest.state, self._poller
        seen = poller.latest.topics if poller and poller.reachable else {}
        # A counter must not fall, so a dead letter stays counted after it is replayed.
        dead_letters = ingest.counts["dead_letter"] + ingest.replayed
        return {
            "records": ingest.counts | {"dead_letter": dead_letters},
            "store_damaged": self.is_blocked,
            "heartbeat_age_seconds": self._heartbeat.age_seconds,
            "ingesting": poller is not None and poller.reachable,
            "kafka_lag_records": {
                n: sum(lags(ingest.progress(n), t).values()) for n, t in seen.items()
            },
        }


def _quality(summary: CurrentFigures) -> dict[str, Any]:
    quality = summary.quality
    money = msgspec.structs.asdict(quality.money) if quality.money else {}
    spans = {"provisional": summary.provisional, "final": summary.final}
    return msgspec.structs.asdict(quality) | {
        "window_positives": quality.positives,
        "known_fraud_share": quality.known_share,
        "money": {name: money.get(name) for name in _MONEY},
        "money_lost": {
            "costs": money.get("loss"),
            "best_threshold": money.get("loss_at_best_threshold"),
            "flagging_nothing": money.get("loss_flagging_nothing"),
        },
        **{
            f"segment_{figure}": {
                (name, value): getattr(found, figure)
                for name, values in summary.segments.items()
                for value, found in values.items()
            }
            for figure in _SEGMENT_FIGURES
        },
        "window_final": summary.is_final,
        "auc_drift_significant": summary.drift and summary.drift.is_significant,
        **{
            f"restated_{figure}": {key: getattr(span, figure, None) for key, span in spans.items()}
            for figure in _SPAN_FIGURES
        },
        "restated_money": {
            (key, name): getattr(span, name, None) for key, span in spans.items() for name in _MONEY
        },
    }


def _shadow(shadow: ShadowQuality | None) -> dict[str, Any]:
    return {
        "shadow_version": shadow and shadow.version,
        "shadow_average_precision": {
            "shadow": shadow and shadow.average_precision,
            "live": shadow and shadow.live_average_precision,
        },
    }


def _rules(results: list[RuleResult], config: Config) -> dict[str, Any]:
    payments: dict[tuple[str, str], int] = {}
    for rule in results:
        counts = {"matched": rule.matched, "fraud": rule.frauds, "good": rule.goods}
        payments |= {(rule.name, outcome): count for outcome, count in counts.items()}
    return {
        "rule_payments": payments,
        "rule_money_saved": {rule.name: rule.saved for rule in results if config.decision.costs},
        "rule_final": {rule.name: rule.final for rule in results},
    }


def _learning(state: CommitState, config: Config) -> dict[str, Any]:
    drift = state.progress.last_closed.drift if state.progress.last_closed else Drift(0, {})
    live, new, counts = (
        state.live,
        state.versions.kept.get(state.versions.count),
        state.tally.counts,
    )
    reports = fraud_reports(state.tally.fraud_delays, config)
    return {
        "score_psi": drift.score_psi,
        "unpriced_share": drift.unpriced,
        "feature_psi": drift.feature_psi,
        "missing_rate": drift.missing,
        "unseen_category_rate": drift.unseen,
        "model_version": live and live.number,
        "model_trees": live and live.fit.trees,
        "last_train_success_timestamp_seconds": (at := state.versions.last_trained_at) and at / 1e6,
        "window_size_seconds": state.started and state.started.window_size / 1e6,
        "promotion_paused": state.versions.promotion != "on",
        "consecutive_rejections": state.trend.rejections,
        "flag_rate_rejected": bool(new and new.objection == "flag_rate" and not new.promoted),
        "held_windows": {"high": 0, "low": 0}
        | Counter(w.check.verdict for w in state.held.waiting),
        "decisions": dict.fromkeys(FATES, 0) | state.tally.fates,
        "landed_records": counts.landed_kinds,
        "late_fraud_share": {
            "label_delay": reports and reports.after_label_delay,
            "label_horizon": reports and reports.after_label_horizon,
        },
        "late_labels": counts.late_label_outcomes
        | {"expired": max(state.tally.most_expired, counts.expired)},
    }
