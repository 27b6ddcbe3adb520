"""The command that infers a config from files."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from streamtrain.cli.options import (
    DataPath,
    DecimalComma,
    EventPaths,
    FileEncoding,
    LabelEnvelope,
    LabelPaths,
    RecordEnvelope,
    ThousandsComma,
)
from streamtrain.cli.output import prepare_output, say
from streamtrain.config.types import TimeUnit

commands = typer.Typer()


@commands.command()
def init(
    path: DataPath,
    label: Annotated[
        str | None, typer.Option(help="The column that says whether a payment is a fraud.")
    ] = None,
    time: Annotated[
        str | None,
        typer.Option(help="The column with each payment's time, or several, as in Date,Time."),
    ] = None,
    time_format: Annotated[
        str | None, typer.Option(help='The strptime format of the times, such as "%d/%m/%Y".')
    ] = None,
    time_unit: Annotated[
        TimeUnit | None, typer.Option(help="The unit of times that are numbers.")
    ] = None,
    time_origin: Annotated[
        str | None, typer.Option(help="The date that those numbers count from.")
    ] = None,
    time_zone: Annotated[
        str | None,
        typer.Option(help="The zone of times that have none, such as America/Los_Angeles."),
    ] = None,
    id_name: Annotated[
        str | None, typer.Option("--id", help="The column with each payment's id.")
    ] = None,
    labels: LabelPaths = None,
    label_id: Annotated[
        str | None, typer.Option(help="The column of the --labels file with the payment's id.")
    ] = None,
    label_delay: Annotated[
        str | None,
        typer.Option(
            help="How long labels take to arrive, such as 7d. Needed if they have no times."
        ),
    ] = None,
    label_values: Annotated[
        str | None,
        typer.Option(help="What each value of the label means, as in lost=1,won=0,open=ignore."),
    ] = None,
    unlabelled: Annotated[
        Literal["negative", "drop"] | None,
        typer.Option(help="Whether to learn a payment with no label as a good one, or to drop it."),
    ] = None,
    events: EventPaths = None,
    rules_out: Annotated[
        Path | None, typer.Option(help="Also write starter rules to this YAML file.")
    ] = None,
    minor_units: Annotated[
        bool | None,
        typer.Option(
            "--minor-units/--major-units", help="Whether amounts are in cents, or in dollars."
        ),
    ] = None,
    rates: Annotated[
        str | None,
        typer.Option(help="What one unit of each currency is worth, as in USD=1,JPY=0.0067."),
    ] = None,
    envelope: RecordEnvelope = None,
    label_envelope: LabelEnvelope = None,
    encoding: FileEncoding = "utf-8",
    decimal_comma: DecimalComma = False,
    thousands_comma: ThousandsComma = False,
) -> None:
    """Infer a config from a file of payments, and print it.

    Save it with `> config.yaml`. It guesses what the options below do not tell it, and
    prints a note about each guess on standard error.
    """
    from streamtrain.records.files.options import FileOptions, named_paths
    from streamtrain.scaffold.hints import Hints
    from streamtrain.scaffold.inference import infer

    options = FileOptions(
        encoding, decimal_comma, thousands_comma, envelope=envelope, label_envelope=label_envelope
    )
    hints = Hints(
        label=label,
        time=time,
        time_format=time_format,
        time_unit=time_unit,
        time_origin=time_origin,
        time_zone=time_zone,
        id=id_name,
        label_id=label_id,
        label_delay=label_delay,
        label_values=label_values,
        unlabelled=unlabelled,
        rates=rates,
        minor_units=minor_units,
    )
    reports, streams = named_paths(labels), named_paths(events)
    if rules_out:
        prepare_output(rules_out, inputs=(path, *(file for _, file in (*reports, *streams))))
    inferred = infer(path, reports, streams, options, hints, with_rules=bool(rules_out))
    if rules_out and inferred.rules:
        rules_out.write_text(inferred.rules, "utf-8")
    say(*inferred.config.removesuffix("\n").split("\n"))
    for note in inferred.notes:
        say(f"note: {note}", file=sys.stderr)
