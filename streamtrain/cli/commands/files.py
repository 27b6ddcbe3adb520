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
_TEST_SHARE = 0.2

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
    from streamtrain.records.files.formats import DataFile
    from streamtrain.scaffold.guess import guess_config
    from streamtrain.scaffold.sample import read_sample
    from streamtrain.scaffold.template import render_config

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

    from streamtrain.backtest.report.overview import notes, overview
    from streamtrain.backtest.run import run_backtest
    from streamtrain.records.files.formats import DataFile
    from streamtrain.records.files.reader import RecordFile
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
        from streamtrain.backtest.report.page import render_report

        report.write_text(render_report(done.result), "utf-8")
    if as_json:
        print_json(done.result)
    else:
        print_table(overview(done.result))
        print("", *notes(done.result), sep="\n")


@commands.command()
def fit(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A table, or LIBSVM.")],
    config_path: ConfigPath,
    init_model: Annotated[Path | None, typer.Option(help="A booster to continue.")] = None,
    out: Annotated[Path | None, typer.Option(help="Write the booster, and its schema.")] = None,
    register: Annotated[
        bool, typer.Option("--register", help="Make it live, and have the stream continue it.")
    ] = False,
    test: Annotated[Path | None, typer.Option(help="A file to test on.")] = None,
    test_share: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=0.9,
            help="Hold out the latest rows to test on.",
            show_default="0.2, or 0 with --test or --register",
        ),
    ] = None,
    as_json: AsJson = False,
    encoding: FileEncoding = "utf-8",
    decimal_comma: DecimalComma = False,
    max_rejected: MaxRejected = MAX_REJECTED_SHARE,
) -> None:
    """Fit one model on a whole file."""
    from streamtrain.batch.fit import FitRequest, run_fit
    from streamtrain.records.files.formats import DataFile
    from streamtrain.records.files.reader import RecordFile
    from streamtrain.records.schema import Schema

    config = load_config(config_path)
    if test and test_share:
        raise UsageError("give --test or --test-share, not both")
    if out:
        _prepare_output(out, inputs=(path, config_path))

    def records(of: Path) -> RecordFile:
        file = DataFile(of, encoding)
        return RecordFile(file, Schema.of(config), decimal_comma, max_rejected, needs_times=False)

    share = test_share if test_share is not None else 0 if test or register else _TEST_SHARE
    request = FitRequest(
        records(path), records(test) if test else None, share, init_model, out, register
    )
    done = run_fit(request, config)
    if as_json:
        print_json(done)
        return
    figures = {"AUC": "auc", "average precision": "average_precision", "RMSE": "rmse"}
    rows = [
        ("fitted", f"{done.rounds} rounds on {done.train_rows:,} rows, on {done.engine}"),
        *((f"{step} time", f"{seconds:.1f} s") for step, seconds in done.seconds.items()),
        ("tested on", f"{done.tested_on} ({done.quality.rows:,} rows)"),
        *((title, getattr(done.quality, name)) for title, name in figures.items()),
        ("written to", done.out),
        ("live version", done.version),
        *(("rejected", rejection) for rejection in request.records.first_rejections),
    ]
    print_table(row for row in rows if row[1] is not None)


def _prepare_output(output: Path, inputs: tuple[Path, ...]) -> None:
    """Fails now, and not after minutes of work."""
    if output.is_dir() or output.resolve() in (path.resolve() for path in inputs):
        raise UsageError(f"{output} is a folder or one of the inputs: choose another file to write")
    output.parent.mkdir(parents=True, exist_ok=True)
