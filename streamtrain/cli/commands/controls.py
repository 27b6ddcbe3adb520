"""The commands that act on an attack. Servers follow them with no trainer running."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from connectors.errors import UsageError
from streamtrain.cli.options import AsJson, ConfigPath, FileEncoding, Note
from streamtrain.cli.output import prepare_output, print_json, print_table, say, warn
from streamtrain.config.loading import load_config

Entity = Annotated[str, typer.Option(metavar="NAME[=KEY]", help="One of schema.entities.")]
RecordId = Annotated[
    str | None, typer.Option("--of", metavar="ID", help="Take the key from this landed record.")
]
KeyFile = Annotated[
    Path | None, typer.Option(help="A file with one key on each line, or a CSV of them.")
]
Term = Annotated[str | None, typer.Option("--for", help="Such as 7d.", show_default="for good")]
Force = Annotated[bool, typer.Option("--force", help="Block even a large share of recent traffic.")]

commands = typer.Typer()


def _listing(action: Literal["allow", "block"], summary: str) -> None:
    @commands.command(action, help=summary)
    def command(
        config_path: ConfigPath,
        entity: Entity,
        of: RecordId = None,
        keys: KeyFile = None,
        term: Term = None,
        note: Note = "",
        encoding: FileEncoding = "utf-8",
        force: Force = False,
    ) -> None:
        from streamtrain.batch.chosen_keys import ChosenKeys
        from streamtrain.batch.listing import change_list

        chosen = ChosenKeys(entity, of, keys, encoding)
        say(*change_list(load_config(config_path), chosen, action, term, note, force))


_listing("block", "Block a key's payments, whatever they score.")
_listing("allow", "Allow a key's payments, whatever they score.")


@commands.command()
def unlist(
    config_path: ConfigPath,
    entity: Entity,
    of: RecordId = None,
    keys: KeyFile = None,
    note: Note = "",
    encoding: FileEncoding = "utf-8",
    every: Annotated[bool, typer.Option("--all", help="Every key of the entity.")] = False,
) -> None:
    """Take a key off the lists."""
    from streamtrain.batch.chosen_keys import ChosenKeys
    from streamtrain.batch.listing import change_list

    chosen = ChosenKeys(entity, of, keys, encoding, every)
    say(*change_list(load_config(config_path), chosen, None, note=note))


@commands.command()
def lists(config_path: ConfigPath, as_json: AsJson = False) -> None:
    """Show the keys that are blocked or allowed, by their hashes."""
    from streamtrain.batch.listing import read_lists

    found = read_lists(load_config(config_path))
    if as_json:
        print_json(found)
    elif not found:
        say("No key is listed")
    else:
        rows = (
            (
                e.entity,
                e.action,
                e.hashes[0] if e.keys == 1 else f"{e.keys:,} keys",
                e.since,
                e.until,
                e.by,
                e.note,
            )
            for e in found
        )
        print_table([("entity", "action", "key", "since", "until", "by", "note"), *rows])


@commands.command()
def rules(
    config_path: ConfigPath,
    apply: Annotated[
        Path | None, typer.Option(help="Check these, and replace all with them.")
    ] = None,
    note: Note = "",
    as_json: AsJson = False,
) -> None:
    """Show the rules in force and what they have matched, or replace them."""
    from streamtrain.decisions.rule_counts import rule_table
    from streamtrain.trainer.rules import apply_rules, rules_in_force

    config = load_config(config_path)
    done = [apply_rules(config, apply, note)] if apply else []
    results = rules_in_force(config)
    warn(f"the rule {rule.name}: {rule.notice}" for rule in results if rule.notice)
    if as_json:
        print_json(results)
    elif done or not results:
        say(*done or ["No rule is in force"])
    else:
        table = rule_table(results, bool(config.decision.costs))
        more = [("by", "when"), *((rule.by, rule.when) for rule in results)]
        print_table([*row, *rest] for row, rest in zip(table, more, strict=True))


@commands.command()
def report(
    config_path: ConfigPath,
    out: Annotated[Path | None, typer.Option(help="The HTML file to write.")] = None,
    start: Annotated[
        str | None,
        typer.Option("--from", help="The period's start.", show_default="the last 500 windows"),
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", help="The first instant after it.", show_default="now")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Review the running model over a period: money, quality and what needs attention."""
    from streamtrain.trainer.report.page import render_report
    from streamtrain.trainer.report.period import Period
    from streamtrain.trainer.report.review import read_review

    if not (out or as_json):
        raise UsageError("--out: name the HTML file to write, or pass --json")
    config, period = load_config(config_path), Period.of(start, end)
    if out:
        prepare_output(out, inputs=[config_path])
    review = read_review(config, period)
    if out:
        out.write_text(render_report(review, config), "utf-8")
    if as_json:
        print_json(review)
    else:
        say(f"Wrote {out}")
