"""Arguments that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamtrain.config.loading import load_config

if TYPE_CHECKING:
    from streamtrain.store.backends import Store

ConfigPath = Annotated[Path, typer.Option("--config", "-c", help="The YAML config.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]

DataPath = Annotated[
    Path, typer.Argument(metavar="FILE", help="Parquet, CSV, TSV or JSON Lines, plain or gzipped.")
]
FileEncoding = Annotated[str, typer.Option(help="The encoding of a text file.")]
DecimalComma = Annotated[
    bool, typer.Option("--decimal-comma", help="Read 1,5 in a CSV or TSV file as 1.5.")
]
MaxRejected = Annotated[
    float, typer.Option(min=0, max=1, help="The share of rejected rows that fails the file.")
]


def store_of(config_path: Path) -> "Store":
    from streamtrain.store.backends import open_store

    return open_store(load_config(config_path).store)
