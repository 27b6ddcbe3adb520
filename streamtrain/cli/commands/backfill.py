"""The command that gives a running system history from files."""

from pathlib import Path
from typing import Annotated

import typer

from streamtrain.cli.aggregates import aggregate_lines
from streamtrain.cli.options import (
    AsJson,
    ConfigPath,
    DecimalComma,
    EventPaths,
    FileEncoding,
    LabelEnvelope,
    LabelPaths,
    MaxRejected,
    RecordEnvelope,
    ThousandsComma,
)
from streamtrain.cli.output import print_json, print_table
from streamtrain.config.loading import load_config
from streamtrain.config.settings import MAX_REJECTED_SHARE

commands = typer.Typer()


@commands.command()
def backfill(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A file of past payments.")],
    config_path: ConfigPath,
    events: EventPaths = None,
    labels: LabelPaths = None,
    as_json: AsJson = False,
    encoding: FileEncoding = "utf-8",
    decimal_comma: DecimalComma = False,
    max_rejected: MaxRejected = MAX_REJECTED_SHARE,
    envelope: RecordEnvelope = None,
    label_envelope: LabelEnvelope = None,
    thousands_comma: ThousandsComma = False,
) -> None:
    """Load history from files, for aggregates and features that you have added.

    It trains nothing and changes no version. It is safe while the trainer runs, and to repeat.
    """
    from streamtrain.batch import backfill as work
    from streamtrain.records.files.options import FileOptions, named_paths
    from streamtrain.records.schema import Schema

    config = load_config(config_path)
    options = FileOptions(
        encoding, decimal_comma, thousands_comma, max_rejected, envelope, label_envelope
    )
    records = options.records(
        path, Schema.of(config), named_paths(labels), events=named_paths(events)
    )
    done = work.backfill(records, config)
    if as_json:
        print_json(done)
        return
    rows = [
        ("payments", f"{done.payments:,} read"),
        *((name, f"{count:,} events read") for name, count in done.events.items()),
        *(("labels", line) for line in (done.labels.lines() if done.labels else ())),
        *(("rejected", rejection) for rejection in records.first_rejections),
    ]
    if done.erased:
        rows.append(("erased", f"{done.erased:,} of the file's rows, which are left out"))
    if done.rows_filled:
        rows.append(("features", f"filled in on {done.rows_filled:,} stored rows"))
    rows += aggregate_lines(done.aggregates)
    print_table(rows)
