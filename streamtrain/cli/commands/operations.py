"""Operators' commands. They are safe while the trainer runs."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from connectors.errors import UsageError
from streamtrain.cli.mlflow_alias import follow_in_mlflow
from streamtrain.cli.options import ConfigPath, Note, VersionNumber, store_of
from streamtrain.cli.output import say
from streamtrain.config.loading import load_config
from streamtrain.store.commits import actions

if TYPE_CHECKING:
    from streamtrain.registry.operations import Choice

Windows = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[WINDOW]...", help="The start time of each window, as `status` lists it."
    ),
]
Every = Annotated[bool, typer.Option("--all", help="Take every held window.")]

commands = typer.Typer()


def _act(config_path: Path, choose: "Choice", note: str) -> None:
    from streamtrain.registry.operations import act

    done = act(store_of(config_path), choose, note)
    say(done[0].upper() + done[1:])


@commands.command()
def rollback(
    config_path: ConfigPath,
    to: Annotated[
        int | None,
        typer.Option(
            help="The version to go back to.", show_default="the one that was live before"
        ),
    ] = None,
    discard_since: Annotated[
        bool,
        typer.Option(
            "--discard-since",
            help="Also drop the training rows that were added since that version.",
        ),
    ] = False,
    note: Note = "",
) -> None:
    """Go back to an earlier version, and keep it live until `resume`."""
    from streamtrain.registry import operations

    _act(config_path, partial(operations.rollback, to, discard_since), note)
    follow_in_mlflow(load_config(config_path))


@commands.command()
def promote(
    version: VersionNumber,
    config_path: ConfigPath,
    force: Annotated[
        bool, typer.Option("--force", help="Promote it even if the gate rejected it.")
    ] = False,
    note: Note = "",
) -> None:
    """Make a version live, so that servers score with it."""
    from streamtrain.registry import operations

    _act(config_path, partial(operations.promote, version, force), note)
    follow_in_mlflow(load_config(config_path))


@commands.command()
def shadow(
    config_path: ConfigPath,
    version: Annotated[
        int | None, typer.Argument(help="The version to score as the shadow.")
    ] = None,
    off: Annotated[bool, typer.Option("--off", help="Stop scoring the shadow version.")] = False,
    note: Note = "",
) -> None:
    """Measure a version on live traffic, without letting it decide anything."""
    from streamtrain.registry import operations

    if off == (version is not None):
        raise UsageError("name a version, or pass --off")
    _act(config_path, partial(operations.shadow, version), note)


@commands.command()
def pause(config_path: ConfigPath, note: Note = "") -> None:
    """Keep new versions from going live until `resume`. Training goes on."""
    _act(config_path, lambda _: actions.Paused(), note)


@commands.command()
def resume(config_path: ConfigPath, note: Note = "") -> None:
    """Let new versions go live again, after `pause` or `rollback`."""
    _act(config_path, lambda _: actions.Resumed(), note)


@commands.command()
def exclude(
    config_path: ConfigPath,
    start: Annotated[
        str, typer.Option("--from", help="Its start, in event time. UTC if it has no zone.")
    ],
    end: Annotated[str, typer.Option("--to", help="Its end, which is not itself excluded.")],
    note: Note = "",
) -> None:
    """Keep a period of bad data out of training.

    If its rows have been learned already, the next fit starts from scratch without them.
    """
    from streamtrain.registry import operations

    _act(config_path, lambda _: operations.exclude(start, end), note)


@commands.command()
def release(
    config_path: ConfigPath, windows: Windows = None, every: Every = False, note: Note = ""
) -> None:
    """Train on held windows after all, if their labels are right.

    The trainer holds a window whose fraud rate is implausible. `status` lists them.
    """
    from streamtrain.registry.operations import held_windows

    _act(config_path, lambda now: actions.Released(held_windows(windows or [], every, now)), note)


@commands.command()
def discard(
    config_path: ConfigPath, windows: Windows = None, every: Every = False, note: Note = ""
) -> None:
    """Never train on held windows, if their labels are wrong.

    The trainer holds a window whose fraud rate is implausible. `status` lists them.
    """
    from streamtrain.registry.operations import held_windows

    _act(config_path, lambda now: actions.Discarded(held_windows(windows or [], every, now)), note)
