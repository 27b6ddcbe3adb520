"""The commands that answer for one version or one record."""

from typing import Annotated

import msgspec
import typer

from streamtrain.cli.options import AsJson, ConfigPath, Note, VersionNumber, store_of
from streamtrain.cli.output import print_json, print_table, say
from streamtrain.config.loading import load_config

commands = typer.Typer()


@commands.command()
def show(version: VersionNumber, config_path: ConfigPath, as_json: AsJson = False) -> None:
    """Show how one version was trained: its parents, data and XGBoost parameters."""
    from streamtrain.registry.lineage import read_report

    report = read_report(store_of(config_path), version)
    if as_json:
        print_json(report)
        return
    summary = report.summary
    state = "not live" if report.is_kept else "deleted, as retention.versions has passed"
    rows = {
        "version": f"{version}, {'live' if report.is_live else state}",
        "continues versions": ", ".join(map(str, report.lineage)) or None,
        "fit": f"{summary.mode}, at {summary.time}; the model has {summary.rounds} rounds",
        "reason": summary.reason,
        "features": ", ".join(report.features or ()) or None,
    }
    details = msgspec.to_builtins(report.data | report.parameters)
    print_table([*rows.items(), *((name, _as_text(value)) for name, value in details.items())])


def _as_text(value: object) -> str:
    """A nested value on one line, as in `payments (0: 1500, 1: 1480)`."""
    if isinstance(value, dict):
        return ", ".join(
            f"{key} ({_as_text(own)})" if isinstance(own, dict | tuple | list) else f"{key}: {own}"
            for key, own in value.items()
        )
    if isinstance(value, tuple | list):
        return ", ".join(map(_as_text, value)) or "-"
    return "-" if value is None else str(value)


@commands.command()
def explain(
    record_id: Annotated[str, typer.Argument(metavar="ID", help="The payment's id.")],
    config_path: ConfigPath,
    as_json: AsJson = False,
) -> None:
    """Show why one payment got its score and its action.

    It scores the stored record again, with the version and the activity of its time.
    Each contribution is a SHAP value. With the bias they add up to the model's margin.
    """
    from streamtrain.batch.explain import explain_record

    why = explain_record(load_config(config_path), record_id)
    if as_json:
        print_json(why)
        return
    score = why.score if isinstance(why.score, list) else f"{why.score:.6g}"
    say(f"Version {why.version} scores the payment {why.id}, of {why.time}, at {score}.")
    if why.served_score is not None:
        say(f"The score that was served is {why.served_score:.6g}.")
    if why.action:
        say(f"Its action is {why.action}, decided by {why.decided_by}.")
    shares = sorted(
        why.contributions.items(),
        key=lambda item: -abs(item[1]) if isinstance(item[1], float) else 0,
    )
    rows = [(name, why.features[name], share) for name, share in shares]
    say()
    print_table([("feature", "value", "contribution"), *rows, ("(bias)", None, why.bias)])
    if why.notes:
        say("", *(f"note: {note}" for note in why.notes))


@commands.command()
def erase(
    config_path: ConfigPath,
    ids: Annotated[
        list[str] | None,
        typer.Option("--id", help="Erase the payment with this id. May be repeated."),
    ] = None,
    entities: Annotated[
        list[str] | None,
        typer.Option(
            "--entity",
            metavar="NAME=KEY",
            help="Erase all that this key has done so far, as in card=4f2a. May be repeated.",
        ),
    ] = None,
    note: Note = "",
) -> None:
    """Delete a payment's or a key's data from the store. This cannot be undone.

    The trainer rewrites the files before its next step, and `status` shows it until then.
    Kafka, backups and the trees that are already trained are not changed.
    """
    from streamtrain.maintenance.erase import erase_records

    say(*erase_records(load_config(config_path), ids or (), entities or (), note))
