"""The commands that work on a file, with no broker."""

from pathlib import Path
from typing import Annotated, cast, get_args

import typer

from connectors.errors import UsageError
from streamtrain.cli.options import (
    AsJson,
    ConfigPath,
    DataPath,
    DecimalComma,
    FileEncoding,
    MaxRejected,
)
from streamtrain.cli.output import print_json, print_table
from streamtrain.config.loading import load_config
from streamtrain.config.settings import MAX_REJECTED_SHARE, EngineName, PolicyName
from streamtrain.errors import suggestion

_POLICIES = get_args(PolicyName)

commands = typer.Typer()


@commands.command()
def init(
    path: DataPath,
    label: Annotated[str | None, typer.Option(help="The label's column.")] = None,
    time: Annotated[str | None, typer.Option(help="The event time's column.")] = None,
    time_format: Annotated[
        str | None, typer.Option(help='For times like 03/04/2026: "%d/%m/%Y".')
    ] = None,
    encoding: FileEncoding = "utf-8",
    decimal_comma: DecimalComma = False,
) -> None:
    """Print a config inferred from a sample file."""
    from connectors.datafiles import DataFile
    from streamtrain.inference.guess import guess_config
    from streamtrain.inference.sample import read_sample
    from streamtrain.inference.template import render_config

    sample = read_sample(DataFile(path, encoding), decimal_comma, time_format)
    guess = guess_config(sample, label, time)
    print(render_config(guess), end="")
    for warning in guess.warnings:
        typer.echo(f"warning: {warning}", err=True)


@commands.command()
def backtest(
    path: DataPath,
    config_path: ConfigPath,
    policy: Annotated[
        list[str] | None,
        typer.Option(help=f"May be repeated: {', '.join(_POLICIES)}.", show_default="the config's"),
    ] = None,
    engine: Annotated[
        EngineName | None, typer.Option(show_default="the config's, or local")
    ] = None,
    scores: Annotated[Path | None, typer.Option(help="Write each row's score, as Parquet.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML report.")] = None,
    as_json: AsJson = False,
    encoding: FileEncoding = "utf-8",
    decimal_comma: DecimalComma = False,
    max_rejected: MaxRejected = MAX_REJECTED_SHARE,
) -> None:
    """Replay a file as the stream would have lived it, and compare policies."""
    import pyarrow.parquet as pq

    from connectors.datafiles import DataFile
    from streamtrain.backtest.overview import notes, overview
    from streamtrain.backtest.run import run_backtest
    from streamtrain.records.files import RecordFile
    from streamtrain.records.schema import Schema

    config = load_config(config_path)
    if unknown := [name for name in policy or () if name not in _POLICIES]:
        raise UsageError(f"--policy: no such policy; {suggestion(unknown[0], _POLICIES)}")
    for output in filter(None, (scores, report)):
        _prepare_output(output, inputs=(path, config_path))
    records = RecordFile(DataFile(path, encoding), Schema.of(config), decimal_comma, max_rejected)
    done = run_backtest(records, config, cast(list[PolicyName], policy or []), engine)
    if scores:
        pq.write_table(done.scores, scores)
    if report:
        from streamtrain.backtest.report import render_report

        report.write_text(render_report(done.result), "utf-8")
    if as_json:
        print_json(done.result)
    else:
        print_table(overview(done.result))
        print("", *notes(done.result), sep="\n")


def _prepare_output(output: Path, inputs: tuple[Path, ...]) -> None:
    """Fails now, and not after minutes of work."""
    if output.is_dir() or output.resolve() in (path.resolve() for path in inputs):
        raise UsageError(f"{output} is a folder or one of the inputs: choose another file to write")
    output.parent.mkdir(parents=True, exist_ok=True)
