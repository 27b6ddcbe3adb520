"""Lists rejected records by reason, and replays them. Both are safe while the trainer runs."""

from collections import Counter
from collections.abc import Iterator

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from connectors.errors import StoreError
from streamtrain.config.settings import Config
from streamtrain.ingest.landing import LandingWriter, ingest_entry, land_through_the_door
from streamtrain.records.schema import Schema
from streamtrain.registry.models import ArtifactCache
from streamtrain.store.backends import Store, open_store
from streamtrain.store.catalog import DeadLetterFile
from streamtrain.store.commits.entries import TrainerStarted
from streamtrain.store.door import Door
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
    return StoreLogs(store).reading(_grouped)


def replay_dead_letters(config: Config) -> tuple[int, int]:
    """Gives how many have landed, and how many are still rejected.

    They go straight into the store. Sending them again would show them twice to other consumers.
    """
    logs, schema = StoreLogs(open_store(config.store)), Schema.of(config)
    topic = config.require_kafka().topic
    logs.check_settings(TrainerStarted.of(config), topic)
    writer = LandingWriter.of(
        config, ArtifactCache(logs.store).row_schema(schema, logs.commits.state)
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
    letters = _read(logs, listed).sort_by("offset").combine_chunks()
    ids = {name: logs.ingest.state.progress(name).id for name, _, _ in places_of(letters)}

    def write(door: Door) -> Ingested:
        parsed = [writer.through(door).parse(chunk) for chunk in letters.to_batches()]
        entry = ingest_entry(topic, ids, {name: {} for name in ids}, [*map(writer.write, parsed)])
        still = {at for each in parsed for table in each.dead_letters for at in places_of(table)}
        for name, partition, offset in sorted(set(places_of(letters)) - still):
            entry.reads[name].replayed.setdefault(partition, []).append(offset)
        times = {"earliest": listed.earliest, "latest": listed.latest}
        return replace(
            entry,
            dead_letter_files=[replace(new, **times) for new in entry.dead_letter_files],
            removed=[listed.file.path],
            counts=entry.counts | {"dead_letter": entry.counts.get("dead_letter", 0) - listed.rows},
        )

    if (entry := land_through_the_door(logs, write)) is None:
        raise _Compacted
    logs.store.delete(entry.removed)
    tried.update(entry.dead_letter_files)
    return sum(entry.counts.get(outcome, 0) for outcome in ("landed", "label", "event"))


def places_of(letters: pa.Table) -> Iterator[tuple[str, int, int]]:
    """Each one's topic, partition and offset."""
    return zip(*(letters[n].to_pylist() for n in ("topic", "partition", "offset")), strict=True)


def _grouped(logs: StoreLogs) -> list[DeadLetterReason]:
    reasons: dict[str, DeadLetterReason] = {}
    for listed in logs.ingest.state.dead_letters:
        table = logs.store.read_table(listed.file)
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
