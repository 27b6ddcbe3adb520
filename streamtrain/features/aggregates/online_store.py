"""Copies the checkpoint to Valkey or Redis.

Each file of states becomes one hash, from a key to its records. Files never change, so a server
reads exactly the checkpoint that the log lists, and no write can make it count an event twice.
"""

from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from connectors.valkey import ValkeyAccess, ValkeyError
from streamtrain.config.serving import ServingSettings
from streamtrain.errors import ConfigError
from streamtrain.features.aggregates.report_checkpoint import stored_tables
from streamtrain.features.aggregates.states import StateFiles
from streamtrain.records.key_sets import are_first
from streamtrain.records.keys import hash_text
from streamtrain.store.activity import ActivityState
from streamtrain.store.formats import FORMAT
from streamtrain.store.sorted_files import SortedFile
from streamtrain.store.workers import Workers

IS_WHOLE = b"whole"
"""The field that a hash gets last. Without it, an absent key may only have been lost."""
KEPT_SECONDS = 120
"""How long a replaced file stays, for the servers that have yet to switch."""

_PREFIX = f"streamtrain:{FORMAT}:"
_TIMEOUT_SECONDS = 10
# Valkey runs one command at a time, and requests wait behind it.
_KEYS_A_COMMAND = 500


def online_access(settings: ServingSettings) -> ValkeyAccess:
    """Reads the password afresh, so that a rotated one is picked up on reconnecting."""
    assert settings.online_store is not None
    secret, ca_file = settings.online_store_password, settings.online_store_ca_file
    password = secret.reveal("serving.online_store_password") if secret else None
    try:
        authorities = ca_file.read_text("latin-1") if ca_file else None
    except OSError as error:
        raise ConfigError(f"serving.online_store_ca_file: {error.strerror}") from None
    return ValkeyAccess(settings.online_store, password, authorities)


def hash_name(listed: SortedFile) -> str:
    return _PREFIX + listed.file.path


def field_name(key: int) -> bytes:
    return key.to_bytes(8, "little")


def are_whole(client: Any, names: Iterable[str]) -> list[bool]:
    commands = client.pipeline(transaction=False)
    for name in names:
        commands.hexists(name, IS_WHOLE)
    return list(commands.execute())


def fill(access: ValkeyAccess, owner: str, state: ActivityState, workers: Workers) -> int:
    """Copies the files that it lacks, and gives their number. Then it lets the others expire.

    `owner` tells this store's files from those of another that shares the server.
    """
    files = {
        hash_name(listed): (StateFiles(workers.store, table), listed)
        for table in stored_tables(state)
        for run in state.checkpoint.runs.get(table.name, ())
        for listed in run.files
    }
    listing = f"{_PREFIX}files/{hash_text(owner):016x}"
    with access.explained_errors(), closing(access.client(_TIMEOUT_SECONDS)) as client:
        listed = {name.decode() for name in client.smembers(listing)}
        if new := files.keys() - listed:
            client.sadd(listing, *new)
            # One that was replaced may be back, after a repair.
            _each(client, "persist", new)
        wholes = zip(files.values(), are_whole(client, files), strict=True)
        lacking = [own for own, is_whole in wholes if not is_whole]
        rows = sum(listed.rows for _, listed in lacking)
        workers.spread(partial(_copy, access), lacking, rows)
        if old := listed - files.keys():
            _each(client, "expire", old, KEPT_SECONDS)
            client.srem(listing, *old)
    return len(lacking)


def _each(client: Any, command: str, names: Iterable[str], *arguments: object) -> None:
    commands = client.pipeline(transaction=False)
    for name in names:
        getattr(commands, command)(name, *arguments)
    commands.execute()


def _copy(access: ValkeyAccess, task: tuple[StateFiles, SortedFile]) -> None:
    states, listed = task
    records, name = states.files.read(listed), hash_name(listed)
    content = records.tobytes()
    starts = np.flatnonzero(are_first(records["key"])) * records.dtype.itemsize
    spans = list(pairwise([*starts.tolist(), len(content)]))
    with access.explained_errors(), closing(access.client(_TIMEOUT_SECONDS)) as client:
        for first in range(0, len(spans), _KEYS_A_COMMAND):
            client.hset(name, mapping=_fields(content, spans[first : first + _KEYS_A_COMMAND]))
        # It may have been flushed or evicted meanwhile.
        _, fields = client.pipeline().hset(name, IS_WHOLE, b"").hlen(name).execute()
        if fields != len(spans) + 1:
            client.unlink(name)
            raise ValkeyError(f"the online store {access.url} drops data: raise its maxmemory")


def _fields(content: bytes, spans: Sequence[tuple[int, int]]) -> dict[bytes, bytes]:
    """A record begins with its key."""
    return {content[start : start + 8]: content[start:end] for start, end in spans}
