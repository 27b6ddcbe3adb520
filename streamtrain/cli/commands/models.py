"""The commands that take a model in, give one out, or score with one."""

from pathlib import Path
from typing import Annotated

import typer

from streamtrain.cli.mlflow_alias import follow_in_mlflow
from streamtrain.cli.options import (
    AsJson,
    ConfigPath,
    DataPath,
    DecimalComma,
    FileEncoding,
    MaxRejected,
    MissingValue,
    Named,
    RecordEnvelope,
    ThousandsComma,
    store_of,
)
from streamtrain.cli.output import prepare_output, print_json, say, warn
from streamtrain.config.loading import load_config
from streamtrain.config.settings import MAX_REJECTED_SHARE

commands = typer.Typer()

ChosenVersion = Annotated[
    int | None, typer.Option(help="The version's number.", show_default="the live one")
]


@commands.command("import")
def import_(
    path: Annotated[
        Path, typer.Argument(metavar="MODEL", help="An XGBoost model, as JSON or UBJ.")
    ],
    config_path: ConfigPath,
    promote: Annotated[
        bool,
        typer.Option(help="Make it live, unless the gate rejects it or promotion is on hold."),
    ] = True,
    missing: MissingValue = None,
    as_json: AsJson = False,
) -> None:
    """Add your own XGBoost model to the store, unchanged, as the next version."""
    from streamtrain.batch.importing import import_model

    config = load_config(config_path)
    done = import_model(path, config, promote, missing)
    if done.promoted:
        follow_in_mlflow(config)
    if as_json:
        print_json(done)
        return
    say(f"Version {done.version}, with {done.rounds:,} rounds, {done.outcome}")
    for note in filter(None, (done.gate, *done.notes)):
        say(f"  {note}")


@commands.command()
def export(
    config_path: ConfigPath,
    out: Annotated[Path, typer.Option(help="The file to write, ending in .ubj or .json.")],
    version: ChosenVersion = None,
    named: Named = True,
) -> None:
    """Write a version as a plain XGBoost model, with its schema beside it."""
    from streamtrain.registry.export import export_version, export_warnings

    prepare_output(out, inputs=[config_path])
    number, schema_path = export_version(store_of(config_path), version, out, named)
    say(f"Wrote version {number} to {out}, and its schema and category codes to {schema_path}")
    warn(export_warnings(out, named))


@commands.command()
def score(
    path: DataPath,
    config_path: ConfigPath,
    out: Annotated[Path, typer.Option(help="The Parquet file for each row's score and version.")],
    version: ChosenVersion = None,
    envelope: RecordEnvelope = None,
    encoding: FileEncoding = "utf-8",
    decimal_comma: DecimalComma = False,
    thousands_comma: ThousandsComma = False,
    max_rejected: MaxRejected = MAX_REJECTED_SHARE,
) -> None:
    """Score every row of a file with one version. The rows need no time, id or label."""
    from streamtrain.batch.score import StoredModel, write_scores
    from streamtrain.records.files.options import FileOptions

    config = load_config(config_path)
    prepare_output(out, inputs=(path, config_path))
    model = StoredModel.of(config, version)
    options = FileOptions(encoding, decimal_comma, thousands_comma, max_rejected, envelope)
    write_scores(records := options.records(path, model.schema, needs_times=False), model, out)
    say(f"Scored {records.rows:,} rows with version {model.version}, and wrote {out}")
    if records.rejected:
        say(f"{records.rejected:,} of them are invalid, and have a null score:")
    for rejection in records.first_rejections:
        say(f"  {rejection}")
