"""The commands that say how the system is doing, and leave it as it is."""

import heapq
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from connectors.errors import UsageError
from streamtrain.cli.options import AsJson, ConfigPath, store_of
from streamtrain.cli.output import prepare_output, print_json, print_table, say
from streamtrain.config.loading import load_config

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
    """Test that Java, Spark, Kafka and the store work with this config."""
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
    """Show the live version, the lag, surges of suspect payments, and model quality."""
    from streamtrain.cli.status_rows import status_rows
    from streamtrain.trainer.status import read_status

    config = load_config(config_path)
    current = read_status(config)
    if as_json:
        print_json(current)
    else:
        print_table(status_rows(current, config))


@commands.command()
def history(
    config_path: ConfigPath,
    events: Annotated[
        bool,
        typer.Option(
            "--events", help="Also list held windows, operators' actions and analysts' verdicts."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List every version of the model, and why it did or did not go live.

    A cold fit starts from no trees, and a warm one adds trees to its parent.
    The AUC and the money are not the new version's own. They measure its window, as
    scored by the version that was live then. A positive auc_drift is a fall in AUC.
    """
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


@commands.command()
def report(
    config_path: ConfigPath,
    out: Annotated[Path | None, typer.Option(help="The HTML file to write.")] = None,
    start: Annotated[
        str | None,
        typer.Option(
            "--from", help="The period's start, in event time.", show_default="the last 500 windows"
        ),
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", help="Its end, which is not included.", show_default="now")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write an HTML report on a period: money, model quality, and what needs attention."""
    from streamtrain.trainer.report.page import render_report
    from streamtrain.trainer.report.period import Period
    from streamtrain.trainer.report.review import read_review

    if not (out or as_json):
        raise UsageError("--out: name the HTML file to write, or pass --json")
    config, period = load_config(config_path), Period.of(start, end)
    if out:
        prepare_output(out, inputs=[config_path])
    review = read_review(config, period)
    if out:
        out.write_text(render_report(review, config), "utf-8")
    if as_json:
        print_json(review)
    else:
        say(f"Wrote {out}")


def _rounded(row: Any, figure: str) -> int | None:
    return round(getattr(row.quality.money, figure)) if row.quality.money else None
