"""The `erase` command's work. It logs hashes, and the trainer's housekeeping does the rest."""

import json
import re
from collections.abc import Sequence

import pyarrow as pa

from connectors.errors import StreamtrainError, UsageError
from streamtrain.config.settings import Config
from streamtrain.entities.erased import ErasedRecords
from streamtrain.entities.hashing import KeyHasher
from streamtrain.errors import ConfigError, suggestion
from streamtrain.ingest.dead_letters import drop_dead_letters
from streamtrain.records.keys import id_keys
from streamtrain.records.schema import Entity
from streamtrain.records.times import EARLIEST, now
from streamtrain.records.values import tidied
from streamtrain.registry import operations
from streamtrain.registry.history import describe_action
from streamtrain.store.backends import open_store
from streamtrain.store.commits import actions
from streamtrain.store.logs import StoreLogs

# A shorter text could be part of another, so it must stand alone to count.
_DISTINCTIVE_CHARACTERS = 12


def erase_records(config: Config, ids: Sequence[str], entities: Sequence[str], note: str) -> str:
    """Each of `entities` is NAME=KEY, with commas between the values of a key of several fields."""
    if not (ids or entities):
        raise UsageError("say what to erase, with --id ID or --entity NAME=KEY")
    if ids and not config.schema.id:
        raise ConfigError("schema.id: name the field by which a record is found")
    if any(text and text in note for text in (*ids, *(e.partition("=")[2] for e in entities))):
        raise UsageError("--note: the log keeps it for ever, so leave out what is being erased")
    logs, keys = StoreLogs(open_store(config.store)), [_key_of(config, given) for given in entities]
    if not (secret := logs.commits.state.secret):
        raise StreamtrainError("the store has no key for its hashes yet: start the trainer once")
    ingest, covered, hasher = logs.ingest.state, logs.commits.state.covered, KeyHasher(secret)
    landed = (listed.latest for listed in ingest.catalog.rows if listed.latest < 2**62)
    until = max(ingest.clock or EARLIEST, covered.end if covered else EARLIEST, *landed)
    action = actions.Erased(
        tuple(ErasedRecords(secret).hashes(id_keys(pa.table({"id": pa.array(ids, pa.string())})))),
        tuple(
            actions.ErasedKey(e.name, e.fields, hasher.of_values(v), min(until, now()))
            for e, v in keys
        ),
    )
    operations.act(logs.store, lambda _: action, note)
    # Only here are the texts known, and a dead letter may be in any format.
    wanted = [
        [_pattern(text) for text in texts] for texts in (*([i] for i in ids), *(v for _, v in keys))
    ]
    logs.refresh()
    drop_dead_letters(
        logs, lambda value: any(all(p.search(value) for p in each) for each in wanted)
    )
    return (
        f"{describe_action(action)}, by the trainer's next housekeeping: see `streamtrain status`"
    )


def _key_of(config: Config, given: str) -> tuple[Entity, list[str]]:
    name, _, key = given.partition("=")
    if (fields := config.schema.entities.get(name)) is None:
        known = (
            suggestion(name, config.schema.entities) if config.schema.entities else "it has none"
        )
        raise UsageError(f"--entity: schema.entities has no {name}; {known}")
    values = [tidied(value) for value in (key.split(",") if len(fields) > 1 else [key])]
    if len(values) != len(fields) or not all(values):
        raise UsageError(f"--entity: write {name}={','.join(field.upper() for field in fields)}")
    return Entity(name, fields), values


def _pattern(text: str) -> re.Pattern[bytes]:
    escaped = b"|".join(
        re.escape(each) for each in (text.encode(), json.dumps(text)[1:-1].encode())
    )
    is_long = len(text) >= _DISTINCTIVE_CHARACTERS
    return re.compile(escaped if is_long else rb"(?<![\w.-])(?:%b)(?![\w.-])" % escaped)
