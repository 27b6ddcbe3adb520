"""The commands that act on an attack. Servers follow them with no trainer running."""

from pathlib import Path
from typing import Annotated

import typer

from streamtrain.cli.options import AsJson, ConfigPath, FileEncoding, Note
from streamtrain.cli.output import print_json, print_table, say, warn
from streamtrain.config.loading import load_config

Entity = Annotated[
    str,
    typer.Option(
        metavar="NAME[=KEY]",
        help="A name from schema.entities and its key, as in terminal=T7. "
        "Give the name alone if another option gives the key.",
    ),
]
RecordId = Annotated[
    str | None,
    typer.Option("--of", metavar="ID", help="Take the key from the payment with this id."),
]
KeyFile = Annotated[
    Path | None, typer.Option(help="Take the keys from this file: one on each line, or a table.")
]
Term = Annotated[
    str | None,
    typer.Option("--for", help="How long it lasts, such as 7d.", show_default="for ever"),
]

commands = typer.Typer()


@commands.command()
def block(
    config_path: ConfigPath,
    entity: Entity,
    of: RecordId = None,
    keys: KeyFile = None,
    term: Term = None,
    note: Note = "",
    encoding: FileEncoding = "utf-8",
    force: Annotated[
        bool, typer.Option("--force", help="Block it even if it has over 10% of recent payments.")
    ] = False,
) -> None:
    """Block the payments of a card, terminal or other key, whatever they score."""
    from streamtrain.batch.chosen_keys import ChosenKeys
    from streamtrain.batch.listing import change_list

    chosen = ChosenKeys(entity, of, keys, encoding)
    say(*change_list(load_config(config_path), chosen, "block", term, note, force))


@commands.command()
def allow(
    config_path: ConfigPath,
    entity: Entity,
    of: RecordId = None,
    keys: KeyFile = None,
    term: Term = None,
    note: Note = "",
    encoding: FileEncoding = "utf-8",
) -> None:
    """Allow a key's payments, whatever the model, a rule or a block says."""
    from streamtrain.batch.chosen_keys import ChosenKeys
    from streamtrain.batch.listing import change_list

    chosen = ChosenKeys(entity, of, keys, encoding)
    say(*change_list(load_config(config_path), chosen, "allow", term, note))


@commands.command()
def unlist(
    config_path: ConfigPath,
    entity: Entity,
    of: RecordId = None,
    keys: KeyFile = None,
    note: Note = "",
    encoding: FileEncoding = "utf-8",
    every: Annotated[bool, typer.Option("--all", help="Unlist every key of the entity.")] = False,
) -> None:
    """Undo a `block` or an `allow`."""
    from streamtrain.batch.chosen_keys import ChosenKeys
    from streamtrain.batch.listing import change_list

    chosen = ChosenKeys(entity, of, keys, encoding, every)
    say(*change_list(load_config(config_path), chosen, None, note=note))


@commands.command()
def lists(config_path: ConfigPath, as_json: AsJson = False) -> None:
    """Show what is blocked or allowed. The store has only a hash of each key."""
    from streamtrain.batch.listing import read_lists

    listed = read_lists(load_config(config_path))
    if as_json:
        print_json(listed)
    elif not listed:
        say("No key is blocked or allowed")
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
            for e in listed
        )
        print_table([("entity", "action", "key's hash", "since", "until", "by", "note"), *rows])


@commands.command()
def rules(
    config_path: ConfigPath,
    apply: Annotated[
        Path | None,
        typer.Option(help="Replace all the rules with those of this YAML file, if it is valid."),
    ] = None,
    note: Note = "",
    as_json: AsJson = False,
) -> None:
    """Show the rules and the payments that each has matched, or replace the rules.

    "added" counts the matches on which the model alone would have acted otherwise.
    "missing" and "errors" count the payments on which a rule lacked a field, or failed.
    """
    from streamtrain.decisions.rule_counts import rule_table
    from streamtrain.trainer.rules import apply_rules, rules_in_force

    config = load_config(config_path)
    done = apply_rules(config, apply, note) if apply else None
    results = rules_in_force(config)
    warn(f"the rule {rule.name}: {rule.notice}" for rule in results if rule.notice)
    if as_json:
        print_json(results)
    elif done:
        say(f"Applied {apply}; {done}")
    elif not results:
        say("No rule is in force")
    else:
        table = rule_table(results, bool(config.decision.costs))
        more = [("by", "when"), *((rule.by, rule.when) for rule in results)]
        print_table([*row, *rest] for row, rest in zip(table, more, strict=True))
