"""The `streamtrain` command.

Each command imports what it needs when it runs, so `--help` is quick and a server loads no Spark.
"""

import inspect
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
    help="Keeps an XGBoost fraud model fresh from Kafka, and serves it.\n\n"
    "Try `demo` first. For your own data, start with `init` and then `backtest`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _add_section(title: str, *groups: typer.Typer) -> None:
    """`--help` lists these commands together, under the title."""
    for group in groups:
        for command in group.registered_commands:
            command.rich_help_panel = title
            # Typer would keep a docstring's line breaks, whatever the terminal's width.
            paragraphs = (inspect.getdoc(command.callback) or "").split("\n\n")
            command.help = "\n\n".join(each.replace("\n", " ") for each in paragraphs)
        app.add_typer(group)


_add_section("Work with files", init.commands, files.commands, backfill.commands)
_add_section("Run the system", services.commands)
_add_section("See how it is doing", inspection.commands)
_add_section("Stop and investigate attacks", controls.commands, console.commands)
_add_section("Control training and the live version", operations.commands)
_add_section("Move and use models", models.commands)
_add_section("Audit and erase", audit.commands)
_add_section("Recover from faults", recovery.commands)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        say(f"streamtrain {metadata.version('streamtrain')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Print streamtrain's release."),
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
