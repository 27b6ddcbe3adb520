"""The commands that work on a file, with no broker."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, cast, get_args

import typer

from connectors.errors import UsageError
from streamtrain.cli.mlflow_alias import follow_in_mlflow
from streamtrain.cli.options import (
    AsJson,
    ConfigPath,
    DataPath,
    DecimalComma,
    EventPaths,
    FileEncoding,
    LabelEnvelope,
    LabelPaths,
    MaxRejected,
    MissingValue,
    Named,
    RecordEnvelope,
    ThousandsComma,
)
from streamtrain.cli.output import prepare_output, print_json, print_table, say, warn
from streamtrain.config.loading import load_config, load_varied
from streamtrain.config.settings import MAX_REJECTED_SHARE, Config, EngineName, PolicyName

_POLICIES = get_args(PolicyName)
_TEST_SHARE = 0.2

commands = typer.Typer()


@commands.command()
def backtest(
    path: DataPath,
    config_path: ConfigPath,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            help=f"How to update the model: {', '.join(_POLICIES)}. Repeat it to compare several.",
            show_default="training.policy",
        ),
    ] = None,
    engine: Annotated[
        EngineName | None,
        typer.Option(help="What runs XGBoost.", show_default="training.engine, or local"),
    ] = None,
    model: Annotated[
        list[Path] | None,
        typer.Option(help="Your own XGBoost model, to compare with. May be repeated."),
    ] = None,
    trained_until: Annotated[
        str | None,
        typer.Option(help="When that model's training data ends. Only later rows are compared."),
    ] = None,
    missing: MissingValue = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Also try these values of a config key."),
    ] = None,
    against: Annotated[list[Path] | None, typer.Option(help="Also try this other config.")] = None,
    rules: Annotated[Path | None, typer.Option(help="Also try this YAML file of rules.")] = None,
    scores: Annotated[
        Path | None, typer.Option(help="Write each row's score to this Parquet file.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write a report to this HTML file.")] = None,
    as_json: AsJson = False,
    encoding: FileEncoding = "utf-8",
    decimal_comma: DecimalComma = False,
    max_rejected: MaxRejected = MAX_REJECTED_SHARE,
    labels: LabelPaths = None,
    events: EventPaths = None,
    envelope: RecordEnvelope = None,
    label_envelope: LabelEnvelope = None,
    thousands_comma: ThousandsComma = False,
) -> None:
    """Replay past payments, to see how streamtrain would have done on them.

    Each payment is scored by a model that knew only the labels which had arrived by then.
    It needs no Kafka, and does not change the store.
    """
    import pyarrow.parquet as pq

    from streamtrain.backtest.report.overview import notes, overview, rule_tables, segment_tables
    from streamtrain.backtest.report.verdicts import sentences
    from streamtrain.backtest.run import run_backtest, unused_name
    from streamtrain.records.files.options import FileOptions, named_paths
    from streamtrain.records.schema import Schema

    config = load_config(config_path)
    others = dict(chain(*(_varied(config_path, given) for given in vary or ())))
    for other in against or ():
        others[unused_name(other.stem, others)] = load_config(other)
    reports, streams = named_paths(labels), named_paths(events)
    inputs = (
        path,
        config_path,
        rules,
        *(file for _, file in (*reports, *streams)),
        *(model or ()),
        *(against or ()),
    )
    for output in filter(None, (scores, report)):
        prepare_output(output, inputs)
    options = FileOptions(
        encoding, decimal_comma, thousands_comma, max_rejected, envelope, label_envelope
    )
    records, names = (
        options.records(path, Schema.of(config), reports, events=streams),
        cast(list[PolicyName], policy or []),
    )
    done = run_backtest(
        records, config, names, engine, model or (), missing, others, trained_until, rules
    )
    if scores:
        pq.write_table(done.scores, scores)
    if report:
        from streamtrain.backtest.report.page import render_report

        report.write_text(render_report(done.result), "utf-8")
    if as_json:
        print_json(done.result)
    else:
        print_table(overview(done.result))
        for table in (*segment_tables(done.result), *rule_tables(done.result)):
            say()
            print_table(table)
        if done.result.rules:
            say('"added" counts the matches on which the model alone would have acted otherwise.')
        verdicts = [*sentences(done.result), *filter(None, [done.result.recommendation])]
        say("", *notes(done.result), *verdicts)


def _varied(config_path: Path, given: str) -> Iterator[tuple[str, Config]]:
    key, _, values = given.partition("=")
    # A comma inside brackets is part of a value.
    if not (key and (found := re.findall(r"(?:\[[^]]*\]|\{[^}]*\}|[^,])+", values))):
        raise UsageError("--vary: write a key and its values, as in window.label_delay=1d,7d")
    return (
        (f"{key}={value.strip()}", load_varied(config_path, key, value.strip())) for value in found
    )


@commands.command()
def fit(
    path: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="The training data, as CSV, Excel, Parquet, JSON or LIBSVM."
        ),
    ],
    config_path: ConfigPath,
    init_model: Annotated[
        Path | None, typer.Option(help="An XGBoost model to add trees to.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="Write the model to this .ubj or .json file, with its schema beside it."),
    ] = None,
    named: Named = True,
    register: Annotated[
        bool,
        typer.Option(
            "--register",
            help="Add it to the store as the next version, for the trainer to continue.",
        ),
    ] = False,
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Register it even if the gate finds it worse than the live version."
        ),
    ] = False,
    test: Annotated[Path | None, typer.Option(help="Test on this other file.")] = None,
    test_share: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=0.9,
            help="Test on this share of the rows, the latest, and do not train on them.",
            show_default="0.2, or 0 with --test or --register",
        ),
    ] = None,
    as_json: AsJson = False,
    encoding: FileEncoding = "utf-8",
    decimal_comma: DecimalComma = False,
    max_rejected: MaxRejected = MAX_REJECTED_SHARE,
    labels: LabelPaths = None,
    events: EventPaths = None,
    envelope: RecordEnvelope = None,
    label_envelope: LabelEnvelope = None,
    thousands_comma: ThousandsComma = False,
) -> None:
    """Train one XGBoost model on a file, and test it."""
    from streamtrain.batch.fit import FitRequest, run_fit
    from streamtrain.records.files.options import FileOptions, named_paths
    from streamtrain.records.schema import Schema
    from streamtrain.registry.export import export_warnings

    config = load_config(config_path)
    if test and test_share:
        raise UsageError("give --test or --test-share, not both")
    if force and not register:
        raise UsageError("--force has no effect without --register: add that, or leave it out")
    reports, streams = named_paths(labels), named_paths(events)
    if out:
        other_files = (file for _, file in (*reports, *streams))
        prepare_output(out, inputs=(path, test, config_path, *other_files))

    options = FileOptions(
        encoding, decimal_comma, thousands_comma, max_rejected, envelope, label_envelope
    )
    records = partial(
        options.records, schema=Schema.of(config), labels=reports, needs_times=False, events=streams
    )
    share = test_share if test_share is not None else 0 if test or register else _TEST_SHARE
    request = FitRequest(
        records(path),
        records(test) if test else None,
        share,
        init_model,
        out,
        register,
        named,
        force,
    )
    done = run_fit(request, config)
    if done.promoted:
        follow_in_mlflow(config)
    warn(export_warnings(out, named) if out else ())
    if as_json:
        print_json(done)
        return
    figures = {"AUC": "auc", "average precision": "average_precision", "RMSE": "rmse"}
    known = done.quality.known_share
    rows = [
        (
            "fitted",
            f"{done.rounds} rounds on {done.train_rows:,} rows, by the {done.engine} engine",
        ),
        *((f"{step} time", f"{seconds:.1f} s") for step, seconds in done.seconds.items()),
        ("tested on", f"{done.tested_on} ({done.quality.rows:,} rows)"),
        *((title, getattr(done.quality, name)) for title, name in figures.items()),
        ("frauds reported", known and f"about {known:.0%} so far; the metrics allow for the rest"),
        ("entities", done.entities),
        (
            "erased",
            f"{done.erased:,} of the file's rows, which are left out" if done.erased else None,
        ),
        ("written to", done.out),
        ("gate", done.gate),
        ("live version", done.version if done.promoted else None),
        ("version", f"{done.version} {done.outcome}" if done.promoted is False else None),
        ("trainer", done.stream),
        *(("labels", line) for line in (done.labels.lines() if done.labels else ())),
        *(("rejected", rejection) for rejection in request.records.first_rejections),
    ]
    print_table(row for row in rows if row[1] is not None)
