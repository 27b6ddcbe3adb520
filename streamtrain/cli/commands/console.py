"""The commands for analysts."""

from dataclasses import replace
from typing import Annotated

import typer

from streamtrain.cli.commands.controls import Entity, RecordId
from streamtrain.cli.options import AsJson, ConfigPath
from streamtrain.cli.output import print_json, print_table, say
from streamtrain.cli.signals import stop_event
from streamtrain.config.loading import load_config

_LIMIT_OF_A_TABLE, _LIMIT_OF_JSON = 50, 10_000

commands = typer.Typer()


@commands.command()
def console(
    config_path: ConfigPath,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="The port to listen on.", show_default="console.port"),
    ] = None,
) -> None:
    """Run the web console, where analysts follow attacks, review payments and edit rules."""
    stop, config = stop_event(), load_config(config_path)
    from streamtrain.console.server import running_console

    settings = config.console if port is None else replace(config.console, port=port)
    with running_console(config, settings) as url:
        say(f"The console is at {url}")
        stop.wait()


@commands.command()
def find(
    config_path: ConfigPath,
    entity: Entity,
    of: RecordId = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=100_000,
            help="How many events to show, and how many linked keys.",
            show_default=f"{_LIMIT_OF_A_TABLE}, or with --json {_LIMIT_OF_JSON:,}",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show one card's, device's or other key's events, and the keys that share them."""
    from streamtrain.batch.chosen_keys import ChosenKeys
    from streamtrain.investigation.key_report import find_key

    limit = limit or (_LIMIT_OF_JSON if as_json else _LIMIT_OF_A_TABLE)
    report = find_key(load_config(config_path), ChosenKeys(entity, of), limit)
    if as_json:
        print_json(report)
        return
    listed = f"It is {report.listed}ed." if report.listed else "It is on no list."
    if not report.events:
        say(f"The store has no event of that {report.entity}. {listed}")
        return
    say(f"Frauds reported on that {report.entity}: {report.frauds:,}. {listed}", "")
    events = [
        (
            event.time,
            event.stream,
            event.id or event.payment,
            None if event.amount is None else f"{event.amount:.2f}",
            event.score,
            event.action,
            event.outcome,
            " ".join(f"{name}={value}" for name, value in event.fields.items()),
        )
        for event in report.events
    ]
    titles = ("time", "stream", "id", "amount", "score", "action", "outcome", "fields")
    print_table([titles, *events])
    if report.links:
        say("")
        links = [
            (each.entity, each.key, each.events, each.shared_frauds, each.frauds, each.listed)
            for each in report.links
        ]
        heading = ("entity", "linked key", "shared events", "shared frauds", "all frauds", "listed")
        print_table([heading, *links])
    if report.has_older_events or report.link_count > len(report.links):
        say("", "To see more events or linked keys, raise --limit.")
