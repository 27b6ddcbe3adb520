"""The commands that deal with rejected and lost records, and a damaged store."""

from typing import Annotated

import typer

from connectors.errors import StreamtrainError
from streamtrain.cli.options import AsJson, ConfigPath, store_of
from streamtrain.cli.output import print_json, print_table, say
from streamtrain.config.loading import load_config

commands = typer.Typer()


@commands.command()
def dead_letters(
    config_path: ConfigPath,
    replay: Annotated[
        bool,
        typer.Option(
            "--replay", help="Parse them again with this config, and keep those that are now valid."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Count the Kafka messages that were rejected, by reason, or replay them."""
    from streamtrain.ingest.dead_letters import list_reasons, replay_dead_letters

    config = load_config(config_path)
    if replay:
        landed, left = replay_dead_letters(config)
        if as_json:
            print_json({"landed": landed, "dead_letter": left})
        else:
            say(f"{landed:,} are now valid, and will be learned; {left:,} are still rejected")
        return
    reasons = list_reasons(store_of(config_path))
    if as_json:
        print_json(reasons)
    elif not reasons:
        say("There are no dead letters")
    else:
        firsts = ((found, found.examples[0]) for found in reasons)
        rows = ((f.count, f.reason, f"{e.topic}/{e.partition}@{e.offset}") for f, e in firsts)
        print_table([("count", "reason", "example (topic/partition@offset)"), *rows])


@commands.command()
def skip_lost(config_path: ConfigPath) -> None:
    """Let the trainer go on after Kafka has deleted records that it had not read.

    That happens if a topic's retention passes the trainer's offsets, or the topic is recreated.
    The records are counted as lost, and reading goes on from the oldest that Kafka still has.
    """
    from streamtrain.ingest import offsets
    from streamtrain.store.logs import StoreLogs

    config = load_config(config_path)
    descriptions = offsets.skip_lost(StoreLogs(store_of(config_path)), config)
    say(*[f"Skipped: {description}" for description in descriptions] or ["Nothing has been lost"])


@commands.command()
def verify(
    config_path: ConfigPath,
    repair: Annotated[
        bool,
        typer.Option("--repair", help="Repair the damage, and say what could not be recovered."),
    ] = False,
    whole_log: Annotated[
        bool,
        typer.Option(
            "--whole-log", help="Read the whole ingest log, and not just its newest entries."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check the store for missing or damaged files, and exit with 1 if it has any."""
    from streamtrain.maintenance.verify import examine, examine_recent

    store, repairs = store_of(config_path), []
    found = examine(store) if repair or whole_log else examine_recent(store)
    faults = left = found.faults()
    if not (faults or found.commits.state.entries or found.ingest.state.entries):
        raise StreamtrainError(
            f"the store {load_config(config_path).store} is missing or empty, so there is nothing "
            "to verify: check `store` in the config"
        )
    if faults and repair:
        from streamtrain.maintenance.repair import repair_store

        repairs = repair_store(load_config(config_path), found)
        found = examine(store)
        left = found.faults()
    if as_json:
        print_json({"ok": not left, "files": found.files, "faults": faults, "repairs": repairs})
    else:
        entries = found.commits.entries_read + found.ingest.entries_read
        way_out = "Restore these from a backup, or run `streamtrain verify --repair`"
        all_clear = (
            f"The store is intact: checked {entries:,} log entries and {found.files:,} files"
        )
        lines = [*(f"{f.path} {f.problem}" for f in faults), *(f"Repair: {r}" for r in repairs)]
        say(*lines, way_out if left else all_clear)
    raise typer.Exit(1 if left else 0)
