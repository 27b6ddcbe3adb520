"""Arguments that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamtrain.config.loading import load_config
from streamtrain.config.types import Envelope
from streamtrain.records.masking import masked

if TYPE_CHECKING:
    from streamtrain.store.backends import Store

ConfigPath = Annotated[Path, typer.Option("--config", "-c", help="The YAML config.")]
Note = Annotated[
    str,
    typer.Option(
        callback=masked,
        help="Your reason, for `history --events`. It is kept for ever, with card numbers masked.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]

DataPath = Annotated[
    Path,
    typer.Argument(
        metavar="FILE", help="Parquet, CSV, JSON Lines or the like, or a folder of parts."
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
    typer.Option(help="What each record is wrapped in.", show_default="the config's"),
]
LabelEnvelope = Annotated[
    Envelope | None,
    typer.Option(help="What each label is wrapped in.", show_default="the config's"),
]
LabelPaths = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[NAME=]FILE", help="A file of labels, such as disputes. One for each feed."
    ),
]
EventPaths = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=FILE", help="A file of one of the streams. May be repeated."),
]
Named = Annotated[
    bool, typer.Option("--named/--bare", help="Write names, types and categories into the booster.")
]
MissingValue = Annotated[
    float | None, typer.Option(help="The number that the model was trained to take as missing.")
]
MaxRejected = Annotated[
    float, typer.Option(min=0, max=1, help="The share of rejected rows that fails the file.")
]


def store_of(config_path: Path) -> "Store":
    from streamtrain.store.backends import open_store

    return open_store(load_config(config_path).store)
