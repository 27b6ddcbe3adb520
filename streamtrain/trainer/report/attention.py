"""What someone should look at, each with what to do about it."""

from collections.abc import Iterator

from streamtrain.config.settings import Config
from streamtrain.learning.monitoring.auc_drift import ALARMING_DRIFT
from streamtrain.records.times import micros, now
from streamtrain.store.logs import StoreLogs
from streamtrain.trainer.status import Status
from streamtrain.trainer.surge_watch import going_on, is_stopped

# The same thresholds as in the alert rules.
_REJECTIONS, _PSI, _UNSERVED, _STALE_WINDOWS = 3, 0.25, 0.05, 3


def needs_attention(config: Config, status: Status, logs: StoreLogs) -> Iterator[str]:
    state = logs.commits.state
    drift = state.progress.last_closed.drift if state.progress.last_closed else None
    trained_at, patience = state.versions.last_trained_at, _STALE_WINDOWS * config.window.size
    if status.live_version is None:
        yield f"No version is live. The trainer waits for {status.waiting_for}."
    elif trained_at and now() - trained_at > micros(patience):
        yield f"Nothing has been trained for a while. The trainer waits for {status.waiting_for}."
    for surge in going_on(logs):
        if is_stopped(surge, logs, config):
            continue
        yield (
            f"A surge is going on: one {surge.entity} has had {surge.payments:,} suspect payments. "
            "`streamtrain block` stops it."
        )
    if status.held_windows:
        yield (
            f"Windows that are held because their labels look wrong: {len(status.held_windows)}. "
            "`streamtrain history --events` says why. Use `release` to learn them, or `discard`."
        )
    if status.promotion != "on":
        yield f"Promotion is {status.promotion}: nothing new goes live until `streamtrain resume`."
    if state.trend.rejections >= _REJECTIONS:
        yield f"The gate has rejected {state.trend.rejections} versions in a row: see why below."
    if status.auc_drift_significant and (status.auc_drift or 0) > ALARMING_DRIFT:
        yield (
            f"The AUC of the window of {status.auc_drift_window} is {status.auc_drift:.2f} below "
            "the usual, on labels of the same age."
        )
    if (unserved := status.unscored_share or 0) > _UNSERVED:
        yield (
            f"{unserved:.0%} of the latest matured window's payments have no served score. They "
            "are measured by the version that was live, so an outage would not show in the money."
        )
    if drift and (shifted := [name for name, psi in drift.feature_psi.items() if psi > _PSI]):
        yield f"These fields look unlike recent traffic: {', '.join(shifted[:10])}."
    if drift and drift.unpriced:
        yield f"{drift.unpriced:.1%} of payments are in a currency that schema.rates lacks."
    if letters := status.records["dead_letter"]:
        yield f"{letters:,} records were rejected: `streamtrain dead-letters` says why."
    if config.kafka and status.lag is None:
        yield "Kafka could not be reached when this page was made."
    for control, reason in status.unapplied.items():
        yield f"The {control.replace(':', ' ', 1)} may not apply, since {reason}."
    for name, errors in status.rule_errors.items():
        yield f"The rule {name} has failed on {errors:,} payments: `streamtrain explain` says why."
