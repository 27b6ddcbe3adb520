"""Arguments that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamtrain.config.loading import load_config
from streamtrain.config.types import Envelope
from streamtrain.records.masking import masked

if TYPE_CHECKING:
    from streamtrain.store.backends import Store

ConfigPath = Annotated[
    Path, typer.Option("--config", "-c", help="The YAML config, such as `init` prints.")
]
Note = Annotated[
    str,
    typer.Option(
        callback=masked,
        help="Your reason, for `history --events`. It is kept for ever, with card numbers masked.",
    ),
]
VersionNumber = Annotated[int, typer.Argument(help="The version's number, as in `history`.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON document.")]

DataPath = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        help="The payments, as CSV, Excel, Parquet or JSON, or a folder of such files.",
    ),
]
FileEncoding = Annotated[str, typer.Option(help="The encoding of a text file.")]
DecimalComma = Annotated[
    bool, typer.Option("--decimal-comma", help="Read 1,5 in a CSV or TSV file as 1.5.")
]
ThousandsComma = Annotated[
    bool, typer.Option("--thousands-comma", help="Read 1,500 in a CSV or TSV file as 1500.")
]
RecordEnvelope = Annotated[
    Envelope | None,
    typer.Option(
        help="The Kafka Connect or Debezium wrapper around each record.",
        show_default="from the config",
    ),
]
LabelEnvelope = Annotated[
    Envelope | None,
    typer.Option(help="As --envelope, for the files of labels.", show_default="from the config"),
]
LabelPaths = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[NAME=]FILE",
        help="A file of labels, such as disputes. With several label feeds, name each file's feed.",
    ),
]
EventPaths = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=FILE",
        help="A file of other events, such as logins, with its stream's name. May be repeated.",
    ),
]
Named = Annotated[
    bool,
    typer.Option(
        "--named/--bare",
        help="Whether the model's file has its feature names, types and categories.",
    ),
]
MissingValue = Annotated[
    float | None,
    typer.Option(help="XGBoost's `missing`, such as -999, if the model was trained with one."),
]
MaxRejected = Annotated[
    float,
    typer.Option(min=0, max=1, help="Fail if more than this share of a file's rows is invalid."),
]


def store_of(config_path: Path) -> "Store":
    from streamtrain.store.backends import open_store

    return open_store(load_config(config_path).store)
