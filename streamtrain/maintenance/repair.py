"""Mends the logs, so that they have no hole and list no file that cannot be read."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from streamtrain.config.settings import Config
from streamtrain.ingest.rereading import Rereading
from streamtrain.maintenance.parts import listed_files, parts_of
from streamtrain.maintenance.verify import Examination, examine
from streamtrain.records.schema import Schema
from streamtrain.records.times import micros, now
from streamtrain.registry.models import ArtifactCache
from streamtrain.store import paths
from streamtrain.store.catalog import Catalog, DeadLetterFile, Listed
from streamtrain.store.commits.log import CommitState
from streamtrain.store.holes import ReadLog
from streamtrain.store.ingest_log import IngestState, TopicProgress
from streamtrain.store.log import Logged, Lost, Restated, S
from streamtrain.store.parts import Draft, Losses
from streamtrain.store.workers import Workers


class _StaleDraft(Exception):
    """Since the draft was made an erasure has begun, or its files have been merged."""


def repair_store(config: Config, found: Examination) -> list[str]:
    """Says what it has done. Ingest goes first, since the commit log's holes say what it lacks."""
    while True:
        with suppress(_StaleDraft):
            notes = [*_repair_ingest(config, found), *_repair_commits(config, found)]
            return notes + _repair_verdicts(found)
        found = examine(found.ingest.log.store)


def _draft(config: Config, found: Examination, commits: CommitState) -> Draft:
    store = found.ingest.log.store
    schema = ArtifactCache(store).row_schema(Schema.of(config), commits)
    workers = Workers(store, micros(config.window.size), schema)
    return Draft(config, workers, commits, found.ingest.state, set(found.damaged))


def _repair_ingest(config: Config, found: Examination) -> list[str]:
    state, origins, parts = found.ingest.state, found.origins, parts_of(paths.INGEST_LOG)
    files: list[Listed | DeadLetterFile] = [*state.catalog.files, *state.dead_letters]
    losses = Losses([*(f for f in files if f.file.path in found.damaged), *origins.dropped_early])
    losses.has_holes = bool(found.ingest.holes or origins.unlanded)
    listed = listed_files(found.commits.state, state, paths.INGEST_LOG)
    if not (losses.files or losses.has_holes or any(f.path in found.damaged for f in listed)):
        return []
    draft = _draft(config, found, found.commits.state)
    rereading = Rereading(draft, origins, losses)
    for records in rereading:
        for part in parts:
            part.land_again(draft, losses, records)
    if lost := rereading.never_landed:
        draft.counts["lost"] += lost
        draft.notes.append(f"{lost:,} records that Kafka no longer has are counted as lost")
    for part in parts:
        part.repair(draft, losses)
    entry = replace(draft.ingest_entry(), begun_at=state.entries, traced=sorted(rereading.traced))

    def mended(latest: IngestState) -> IngestState:
        activity = latest.catalog.activity
        if latest.is_fenced_off(entry) or (entry.activity and not activity.accepts(entry.activity)):
            raise _StaleDraft
        catalog = Catalog(latest.catalog.files, latest.catalog.indexed_through, activity)
        after = replace(latest, catalog=catalog).after(Logged(latest.entries + 1, now(), entry))
        if draft.is_index_dropped:
            catalog.drop_index()
        topics = dict(after.topics)
        for (name, partition), _, end, _ in origins.unlanded:
            known, topic = topics.get(name, TopicProgress()), rereading.topics.get(name)
            offsets = known.offsets | {partition: max(known.offsets.get(partition, 0), end)}
            topics[name] = replace(known, id=known.id or (topic and topic.id), offsets=offsets)
        return replace(after, topics=topics, commits_seen=latest.commits_seen)

    notes = [*draft.notes, "the ingest log is whole"]
    _restate(found.ingest, mended, "; ".join(notes))
    return notes


def _repair_commits(config: Config, found: Examination) -> list[str]:
    read = found.commits
    # A number is never given to two versions, even if the first one's entry is lost.
    stored = read.log.store.list(paths.VERSIONS) if read.holes else ()
    count = max((paths.version_of(path) or 0 for path in stored), default=0)

    def drafted(state: CommitState) -> Draft:
        versions = replace(state.versions, count=max(state.versions.count, count))
        draft = _draft(config, found, replace(state, versions=versions))
        for part in parts_of(paths.COMMIT_LOG):
            part.repair(draft, Losses())
        return draft

    draft = drafted(read.state)
    if read.holes:
        draft.notes.append(
            f"{len(read.holes):,} lost entries of the commit log are given up: "
            "check `streamtrain history --events`, and repeat any action that is not there"
        )
    if not draft.notes:
        return []
    _restate(read, lambda state: drafted(state).commits, "; ".join(draft.notes))
    live = draft.commits.live
    return [*draft.notes, f"version {live.number} is live" if live else "no version is live"]


def _repair_verdicts(found: Examination) -> list[str]:
    if not found.verdicts.holes:
        return []
    note = (
        f"{len(found.verdicts.holes):,} lost entries of the verdict log are given up: "
        "a verdict that reached Kafka still counts, and any other is asked for again"
    )
    _restate(found.verdicts, lambda state: state, note)
    return [note]


def _restate(read: ReadLog[S], mend: Callable[[S], S], reason: str) -> None:
    """Appends the mended state, and only then fills the holes, so that a kill hides none."""
    log, state = read.log, read.state
    while not log.write(state.entries + 1, Restated.of(mend(state), reason)):
        for logged in log.read(state.entries):
            state = log.fold(state, logged)
    for number in read.holes:
        if (content := log.store.find(path := log.path(number))) is not None:
            log.store.create(paths.set_aside(path), content)
            log.store.delete([path])
        log.write(number, Lost())
