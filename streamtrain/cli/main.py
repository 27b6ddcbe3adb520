"""The `streamtrain` command.

Each command imports what it needs when it runs, so `--help` is quick and a server loads no Spark.
"""

import sys
from importlib import metadata
from typing import Annotated

import structlog
import typer

from connectors.errors import StreamtrainError, UsageError
from streamtrain.cli.commands import (
    audit,
    backfill,
    console,
    controls,
    files,
    init,
    inspection,
    models,
    operations,
    recovery,
    services,
)
from streamtrain.cli.output import configure_logs, say

app = typer.Typer(
    help="Keeps an XGBoost fraud model fresh from Kafka.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(services.commands)
app.add_typer(init.commands)
app.add_typer(files.commands)
app.add_typer(backfill.commands)
app.add_typer(models.commands)
app.add_typer(inspection.commands)
app.add_typer(operations.commands)
app.add_typer(controls.commands)
app.add_typer(console.commands)
app.add_typer(audit.commands)
app.add_typer(recovery.commands)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        say(f"streamtrain {metadata.version('streamtrain')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # XGBoost imports it wherever it is installed, which would slow every command's start.
    sys.modules.setdefault("sklearn", None)  # type: ignore[arg-type]
    configure_logs()
    try:
        app(prog_name="streamtrain")
    except (StreamtrainError, OSError) as error:
        is_service = (
            sys.argv[1:2] in (["train"], ["serve"], ["console"]) and not sys.stderr.isatty()
        )
        if is_service and not isinstance(error, UsageError):
            structlog.get_logger().critical(str(error))
        else:
            say(*f"error: {error}".split("\n"), file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
