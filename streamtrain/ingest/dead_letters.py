"""Lists rejected records by reason, and replays them. Both are safe while the trainer runs."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from connectors.errors import StoreError
from streamtrain.config.settings import Config
from streamtrain.ingest.landing import LandingWriter, ingest_entry
from streamtrain.records.schema import Schema
from streamtrain.registry.models import ArtifactCache
from streamtrain.store.backends import Store, open_store
from streamtrain.store.catalog import DeadLetterFile
from streamtrain.store.commits.entries import TrainerStarted
from streamtrain.store.ingest_log import Ingested
from streamtrain.store.logs import StoreLogs

_EXAMPLES = 3
_SHOWN_BYTES = 500


class DeadLetterExample(msgspec.Struct, frozen=True):
    topic: str
    partition: int
    offset: int
    reason: str
    value: str
    """The start of the record. The files under dead-letters/ have all of its bytes."""


class DeadLetterReason(msgspec.Struct):
    reason: str
    count: int
    examples: list[DeadLetterExample]


def list_reasons(store: Store) -> list[DeadLetterReason]:
    """The dead letters' reasons, the commonest first."""
    logs = StoreLogs(store)
    while True:
        listed = logs.ingest.state.dead_letters
        tables = (_read(logs, each) for each in listed)
        try:
            return _grouped(tables)
        except _Compacted:
            continue


def replay_dead_letters(config: Config) -> tuple[int, int]:
    """Gives how many have landed, and how many are still rejected.

    They go straight into the store. Sending them again would show them twice to other consumers.
    """
    logs, schema = StoreLogs(open_store(config.store)), Schema.of(config)
    topic = config.require_kafka().topic
    logs.check_settings(TrainerStarted.of(config), topic)
    writer = LandingWriter.of(
        config, ArtifactCache(logs.store).row_schema(schema, logs.commits.state), logs.commits.state
    )
    tried: set[DeadLetterFile] = set()
    landed, until = 0, max((f.latest for f in logs.ingest.state.dead_letters), default=0)
    while due := [
        f for f in logs.ingest.state.dead_letters if f.latest <= until and f not in tried
    ]:
        try:
            landed += _replay(logs, writer, topic, due[0], tried)
        except _Compacted:
            # The merged file may hold later dead letters too.
            until = max((f.latest for f in logs.ingest.state.dead_letters), default=0)
    return landed, sum(listed.rows for listed in logs.ingest.state.dead_letters)


def drop_dead_letters(logs: StoreLogs, is_dropped: Callable[[bytes], bool]) -> None:
    checked: set[DeadLetterFile] = set()
    while listed := next((f for f in logs.ingest.state.dead_letters if f not in checked), None):
        checked.add(listed)
        with suppress(_Compacted):
            table = _read(logs, listed)
            kept = table.filter([not is_dropped(value) for value in table["value"].to_pylist()])
            if len(kept) < len(table):
                written = [DeadLetterFile.write(logs.store, kept, listed.latest)] if kept else []
                if logs.append(Ingested(dead_letter_files=written, removed=[listed.file.path])):
                    logs.store.delete([listed.file.path])


class _Compacted(Exception):
    """The trainer has merged a file away since it was listed."""


def _read(logs: StoreLogs, listed: DeadLetterFile) -> pa.Table:
    try:
        return logs.store.read_table(listed.file)
    except StoreError:
        logs.refresh()
        if listed in logs.ingest.state.dead_letters:
            raise
        raise _Compacted from None


def _replay(
    logs: StoreLogs,
    writer: LandingWriter,
    topic: str,
    listed: DeadLetterFile,
    tried: set[DeadLetterFile],
) -> int:
    table = _read(logs, listed).sort_by("offset")
    chunks = [writer.land(chunk) for chunk in table.combine_chunks().to_batches()]
    ids = {
        name: logs.ingest.state.progress(name).id for name in table["topic"].unique().to_pylist()
    }
    entry = ingest_entry(topic, ids, {name: {} for name in ids}, chunks)
    landed = listed.rows - entry.counts["dead_letter"]
    entry = replace(
        entry,
        dead_letter_files=[
            replace(still, latest=listed.latest) for still in entry.dead_letter_files
        ],
        removed=[listed.file.path],
        counts=entry.counts | {"dead_letter": -landed},
    )
    if not logs.append(entry):
        raise _Compacted
    logs.store.delete(entry.removed)
    tried.update(entry.dead_letter_files)
    return landed


def _grouped(tables: Iterator[pa.Table]) -> list[DeadLetterReason]:
    reasons: dict[str, DeadLetterReason] = {}
    for table in tables:
        rules = table["rule"].to_pylist()
        for rule, count in Counter(rules).items():
            found = reasons.setdefault(rule, DeadLetterReason(rule, 0, []))
            found.count += count
            if wanted := _EXAMPLES - len(found.examples):
                for row in table.filter(pc.field("rule") == rule)[:wanted].to_pylist():
                    shown = row["value"][:_SHOWN_BYTES].decode(errors="backslashreplace")
                    place = (row["topic"], row["partition"], row["offset"])
                    found.examples.append(DeadLetterExample(*place, row["reason"], shown))
    return sorted(reasons.values(), key=lambda found: -found.count)
