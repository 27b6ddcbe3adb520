"""The commands that only look."""

import heapq
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from streamtrain.cli.aggregates import aggregate_lines
from streamtrain.cli.options import AsJson, ConfigPath, store_of
from streamtrain.cli.output import print_json, print_table, say
from streamtrain.config.loading import load_config

if TYPE_CHECKING:
    from streamtrain.features.aggregates.summary import ActivitySummary
    from streamtrain.learning.monitoring.summary import Span
    from streamtrain.store.commits.measurements import ShadowQuality
    from streamtrain.trainer.status import Status

_MONEY = [
    "fraud_stopped",
    "fraud_missed",
    "good_declined",
    "loss",
    "loss_at_best_threshold",
    "loss_flagging_nothing",
]
commands = typer.Typer()


@commands.command()
def check(config_path: ConfigPath, as_json: AsJson = False) -> None:
    """Check Java, the jars, versions, the store, Kafka, task slots and the executors."""
    config = load_config(config_path)
    from streamtrain.trainer.checks import run_checks

    findings = []
    for finding in run_checks(config):
        findings.append(finding)
        if not as_json:
            say(
                f"{'ok' if finding.ok else 'FAIL':<6}{finding.check:<12}{finding.detail}",
            )
    if as_json:
        print_json(findings)
    raise typer.Exit(0 if all(finding.ok for finding in findings) else 1)


@commands.command()
def status(config_path: ConfigPath, as_json: AsJson = False) -> None:
    """Show the live version, the lag and the record counts."""
    from streamtrain.decisions.rule_counts import finality
    from streamtrain.trainer.status import read_status

    found = read_status(load_config(config_path))
    if as_json:
        print_json(found)
        return
    counts = (f"{count:,} {kind.replace('_', ' ')}" for kind, count in found.records.items())
    lag = "unknown: cannot reach the topic" if found.lag is None else f"{found.lag:,} records"
    print_table(
        [
            ("model", found.name),
            ("live version", found.live_version),
            (
                "promotion",
                found.promotion + ", and an erasure waits for the trainer" * found.is_erasing,
            ),
            ("shadow", found.shadow and _shadow(found.shadow)),
            ("lag", lag),
            ("waiting for", found.waiting_for),
            ("records", ", ".join(counts)),
            ("late labels", "{learned:,} learned, {expired:,} expired".format(**found.late_labels)),
            ("fraud reports", found.fraud_reports and found.fraud_reports.advice),
            ("activity", found.activity and _activity(found.activity)),
            *aggregate_lines(found.activity.aggregates if found.activity else {}),
            *(("may not apply", f"{name}: {why}") for name, why in found.unapplied.items()),
            *(("rule with errors", f"{name}: {n:,}") for name, n in found.rule_errors.items()),
            *(("surge", str(surge)) for surge in found.surges),
            ("held windows", ", ".join(found.held_windows) or None),
            ("windows done", found.windows),
            ("last window", found.last_window_start),
            ("its fate", found.last_decision),
            ("its labels", None if found.final is None else finality(found.final)),
            ("its AUC", found.auc),
            ("its average precision", _allowing(found.average_precision, found.known_fraud_share)),
            ("AUC drift", _drift(found)),
            ("provisional figures", found.provisional_windows and _span(found.provisional_windows)),
            ("final figures", found.final_windows and _span(found.final_windows)),
        ]
    )


@commands.command()
def history(
    config_path: ConfigPath,
    events: Annotated[
        bool, typer.Option("--events", help="Held windows, actions and verdicts too.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List every version, with the reason for it."""
    from streamtrain.registry.history import read_events, read_history, read_verdicts

    config = load_config(config_path)
    store = store_of(config_path)
    versions: list[Any]
    if events:
        in_order = (read_events(store), read_verdicts(store))
        versions = list(heapq.merge(*in_order, key=lambda each: datetime.fromisoformat(each.time)))
    else:
        versions = read_history(store)
    if as_json:
        print_json(versions)
    elif not versions:
        say(f"{config.store} has no version yet")
    elif events:
        columns = ["time", "event", "version", "window_start", "promoted", "by", "reason"]
        print_table([columns, *(map(msgspec.to_builtins(row).get, columns) for row in versions)])
    else:
        measures = ["rmse"] if config.task == "regression" else ["auc", "auc_drift"]
        columns = ["version", "parent", "window_start", "mode", "rounds", "train_seconds"]
        columns += [*measures, "promoted", "reason"]
        money = _MONEY if config.decision.costs else []
        cells = (
            [
                *(getattr(row, n) for n in columns[:-1]),
                *(_rounded(row, n) for n in money),
                row.reason,
            ]
            for row in versions
        )
        print_table([[*columns[:-1], *money, columns[-1]], *cells])


def _rounded(row: Any, figure: str) -> int | None:
    return round(getattr(row.quality.money, figure)) if row.quality.money else None


def _allowing(figure: float | None, known_share: float | None) -> float | str | None:
    if figure is None or known_share is None:
        return figure
    return f"{figure:.3f}, allowing for the {1 - known_share:.0%} of frauds yet to be reported"


def _drift(found: "Status") -> float | str | None:
    if not found.auc_drift_significant:
        return found.auc_drift
    return f"{found.auc_drift:.3f} in the window of {found.auc_drift_window}, beyond chance"


def _span(span: "Span") -> str:
    parts = [f"{span.frauds:,} frauds"]
    if span.auc is not None and span.average_precision is not None:
        parts.append(f"AUC {span.auc:.3f}, average precision {span.average_precision:.3f}")
    if span.fraud_missed is not None:
        parts.append(f"{span.fraud_missed:,.0f} of fraud missed")
    return f"{span.first_window} to {span.last_window}: {', '.join(parts)}"


def _activity(found: "ActivitySummary") -> str:
    used = (f"{n}: {', '.join(e.in_use) or 'not in use'}" for n, e in found.entities.items())
    return "; ".join([*used, f"newest payment {found.newest_payment or 'none'}"])


def _shadow(found: "ShadowQuality") -> str:
    text = f"version {found.version}, on {found.rows:,} matured rows"
    if found.average_precision is None:
        return text
    ours, live = found.average_precision, found.live_average_precision
    text += f": average precision {ours:.4f}, against {live:.4f} live"
    return text if found.final else f"{text}, by the labels so far"
