"""The table that `status` prints: the system's state, any attack, and then the model's quality."""

from collections.abc import Iterator

from streamtrain.cli.aggregates import aggregate_lines
from streamtrain.config.settings import Config
from streamtrain.decisions.rule_counts import finality
from streamtrain.features.aggregates.summary import ActivitySummary
from streamtrain.learning.monitoring.summary import Span
from streamtrain.store.commits.measurements import ShadowQuality
from streamtrain.trainer.status import Status

Row = tuple[str, object]

_PROMOTIONS = {
    "on": "on: a version that passes the gate goes live",
    "manual": "manual: each version waits for `streamtrain promote`",
    "paused": "paused until `streamtrain resume`",
    "pinned": "pinned by a rollback until `streamtrain resume`",
}
# The rows of counts, with the words for each key of `Status.records`.
_COUNTS = {
    "landed": {"landed": "records", "label": "labels", "event": "stream events"},
    "not landed": {"dead_letter": "dead letters", "tombstone": "tombstones", "lost": "lost"},
    "of the landed records": {
        kind: kind for kind in ("duplicate", "late", "unlabelled", "excluded", "skipped")
    },
}


def status_rows(status: Status, config: Config) -> list[Row]:
    return [*_of_the_trainer(status, config), *_of_attacks(status), *_of_quality(status)]


def _of_the_trainer(status: Status, config: Config) -> Iterator[Row]:
    yield "model", status.name
    yield "live version", status.live_version
    is_manual = status.promotion == "on" and config.gate.promotion == "manual"
    yield "promotion", _PROMOTIONS["manual" if is_manual else status.promotion]
    yield "shadow", status.shadow and _shadow(status.shadow)
    if status.is_erasing:
        yield "erasure", "not done yet; the trainer does it before its next step"
    if status.lag is None:
        yield "Kafka lag", "unknown, because Kafka or one of the topics cannot be reached"
    else:
        yield "Kafka lag", f"{status.lag:,} messages"
    yield "waiting for", status.waiting_for
    for title, words in _COUNTS.items():
        yield (
            title,
            ", ".join(f"{status.records.get(kind, 0):,} {word}" for kind, word in words.items()),
        )
    yield "late labels", "{learned:,} learned, {expired:,} expired".format(**status.late_labels)
    yield "fraud reports", status.fraud_reports and status.fraud_reports.advice
    if status.activity:
        yield "activity features", _activity(status.activity)
        yield "newest payment", status.activity.newest_payment
        yield from aggregate_lines(status.activity.aggregates)


def _of_attacks(status: Status) -> Iterator[Row]:
    for name, why in status.unapplied.items():
        yield "may not apply", f"{name}: {why}"
    for name, count in status.rule_errors.items():
        yield "rule with errors", f"{name} has failed on {count:,} payments"
    for surge in status.surges:
        yield "surge", str(surge)


def _of_quality(status: Status) -> Iterator[Row]:
    yield "held windows", ", ".join(status.held_windows) or None
    yield "windows done", status.windows
    yield "last window", status.last_window_start
    yield "its result", status.last_decision
    yield "its labels", None if status.final is None else finality(status.final)
    yield "its AUC", status.auc
    yield "its average precision", _average_precision(status)
    yield "AUC drift", _drift(status)
    yield "provisional windows", status.provisional_windows and _span(status.provisional_windows)
    yield "final windows", status.final_windows and _span(status.final_windows)


def _average_precision(status: Status) -> float | str | None:
    if status.average_precision is None or status.known_fraud_share is None:
        return status.average_precision
    unreported = f"the {1 - status.known_fraud_share:.0%} of frauds yet to be reported"
    return f"{status.average_precision:.3f}, allowing for {unreported}"


def _drift(status: Status) -> str | None:
    if (drift := status.auc_drift) is None:
        return None
    side = "below" if drift > 0 else "above"
    text = f"{drift:+.3f}: the window of {status.auc_drift_window} has an AUC {side} the usual"
    return f"{text}, {'beyond' if status.auc_drift_significant else 'within'} chance"


def _span(span: Span) -> str:
    parts = [f"{span.frauds:,} frauds"]
    if span.auc is not None and span.average_precision is not None:
        parts.append(f"AUC {span.auc:.3f}, average precision {span.average_precision:.3f}")
    if span.fraud_missed is not None:
        parts.append(f"missed frauds worth {span.fraud_missed:,.0f}")
    return f"{span.first_window} to {span.last_window}: {', '.join(parts)}"


def _activity(activity: ActivitySummary) -> str:
    """The families of each entity's columns that the live version takes."""
    return "; ".join(
        f"{name}: {', '.join(entity.in_use) or 'not used by the live version'}"
        for name, entity in activity.entities.items()
    )


def _shadow(shadow: ShadowQuality) -> str:
    text = f"version {shadow.version}, measured on {shadow.rows:,} rows"
    if shadow.average_precision is None:
        return text
    live = f"{shadow.live_average_precision:.4f} for the live version"
    text += f": average precision {shadow.average_precision:.4f}, against {live}"
    return text if shadow.final else f"{text}, by the labels so far"
