"""Carries out erasures: every file that holds an erased record is written again without it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace as with_fields

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from streamtrain.config.settings import Config
from streamtrain.entities.erased import ErasedRecords
from streamtrain.entities.hashing import KeyHasher
from streamtrain.learning.erasing import erased_from
from streamtrain.records import times
from streamtrain.records.keys import id_keys
from streamtrain.records.tables import feature_columns
from streamtrain.registry.models import plain_rows, read_model, write_model
from streamtrain.store import paths
from streamtrain.store.catalog import LabelFile, RowFile
from streamtrain.store.commits.entries import Samples
from streamtrain.store.commits.log import CommitState
from streamtrain.store.compaction import sweep
from streamtrain.store.formats import StoredFile, to_json
from streamtrain.store.index import IdIndex, read_index, write_index
from streamtrain.store.ingest_log import Ingested
from streamtrain.store.log import Restated
from streamtrain.store.logs import StoreLogs
from streamtrain.store.workers import Workers


class Erasure:
    """One pass. It may be killed and run again, since the commit log's entry comes last."""

    def __init__(self, logs: StoreLogs, config: Config, workers: Workers, trainer: int) -> None:
        self._logs, self._config, self._workers, self._trainer = logs, config, workers, trainer
        self._store, self._state = logs.store, logs.commits.state
        self._erased = ErasedRecords.of(self._state)
        with logs.ingest.lock:
            catalog = logs.ingest.state.catalog
            self._rows = [*catalog.rows]
            self._labels = [*catalog.labels]
            self._index = [*catalog.index]
        self._rewritten: dict[StoredFile, StoredFile] = {}

    def run(self) -> None:
        """It changes nothing in the commit log if an operator has acted meanwhile."""
        began = times.now()
        # An entity's ids are logged before its rows go, since those are the only way to its labels.
        found, hit, categories = self._find()
        if new := set(self._erased.hashes(id_keys(found))) - self._erased.erasures.ids:
            self._erased = with_fields(
                self._erased,
                erasures=replace(self._erased.erasures, ids=self._erased.erasures.ids | new),
            )
        state = self._without_rows(self._without_categories(self._state, categories))
        # A pass that was killed has taken its rows out of the sums already.
        landed = () if state.erasures.is_under_way else self._landed_rows(hit)
        memory = erased_from(
            self._store, state, self._config, landed, IdIndex(self._store, self._index)
        )
        pending = replace(self._erased.erasures, asked_at=began, is_under_way=True)
        state = replace(
            state, memory=memory, erasures=pending, tainted_through=state.versions.count
        )
        before = set(self._state.paths())
        if self._restate(
            state, "erased records have left the samples, the manifests and the memory"
        ):
            self._store.delete(before - set(self._logs.commits.state.paths()))
            self._rewrite_landed(hit)
            sweep(self._logs, self._trainer, began)
            done = replace(self._logs.commits.state, erasures=self._erased.erasures)
            if self._logs.commits.state.erasures == pending:
                self._restate(done, "the erasure is complete")

    def _find(self) -> tuple[pa.Table, list[RowFile], dict[str, set[str]]]:
        """The erased rows' ids, the landed files with any, and the categories only they have."""
        ids = [pa.table({"id": pa.array([], pa.string())})]
        hit = []
        gone = defaultdict[str, set[str]](set)
        files = [*(listed.file for listed in self._rows), *self._sample_files()]
        for at, file in enumerate(files):
            rows = self._read(file)
            if rows := rows.filter(self._erased.has_rows(rows)):
                ids.append(rows.select(["id"]).drop_null())
                hit += self._rows[at : at + 1]
                for name, column in _texts(rows).items():
                    gone[name].update(column.unique().drop_null().to_pylist())
        for file in files if gone else ():
            rows = self._read(file)
            for name, column in _texts(rows.filter(~self._erased.has_rows(rows))).items():
                gone[name].difference_update(column.unique().to_pylist())
        return pa.concat_tables(ids), hit, gone

    def _sample_files(self) -> set[StoredFile]:
        state = self._state
        samples = (state.samples, *(version.samples for version in state.versions.kept.values()))
        files = {file for each in samples if each for file in each.tables}
        return files | {held.rows for held in (*state.held, *state.released)}

    def _without_rows(self, state: CommitState) -> CommitState:
        for file in self._sample_files():
            rows = self._read(file)
            kept = rows.filter(~self._erased.has_rows(rows))
            is_same = len(kept) == len(rows)
            self._rewritten[file] = (
                file if is_same else self._store.write_table(paths.landed(paths.SAMPLES), kept)
            )

        def mended(samples: Samples | None) -> Samples | None:
            if samples is None:
                return None
            return Samples(*map(self._rewritten.__getitem__, samples.tables), samples.state)  # type: ignore[call-arg]

        held, released = (
            tuple(replace(w, rows=self._rewritten[w.rows]) for w in each)
            for each in (state.held, state.released)
        )
        versions = {
            n: replace(v, samples=mended(v.samples)) for n, v in state.versions.kept.items()
        }
        state = replace(state, versions=replace(state.versions, kept=versions))
        return replace(state, samples=mended(state.samples), held=held, released=released)

    def _without_categories(self, state: CommitState, gone: dict[str, set[str]]) -> CommitState:
        """Reference rows cannot be traced to their records, so all give way to made-up ones."""
        kept, hasher = dict(state.versions.kept), KeyHasher(state.secret)
        keys = {(key.fields, key.hash) for key in state.erasures.keys}
        for number, version in state.versions.kept.items():
            self._workers.on_progress()
            model = read_model(self._store, version)
            categories = {}
            for name, field in model.encoding.categories.items():
                is_key = any(fields == (name,) for fields, _ in keys)
                named = {
                    c for c in field.codes if is_key and ((name,), hasher.of_values([c])) in keys
                }
                categories[name] = field.without(gone.get(name, set()) | named)
            model = with_fields(model, encoding=replace(model.encoding, categories=categories))
            kept[number] = replace(
                version, model=write_model(self._store, number, model, plain_rows(model))
            )
        return replace(state, versions=replace(state.versions, kept=kept))

    def _landed_rows(self, files: list[RowFile]) -> Iterator[tuple[RowFile, pa.Table]]:
        for listed in files:
            rows = self._workers.read(listed)
            yield listed, rows.filter(self._erased.has_rows(rows))

    def _rewrite_landed(self, hit: list[RowFile]) -> None:
        store, entry = self._store, Ingested(commits_seen=self._logs.commits.state.entries)
        files: list[RowFile | LabelFile] = [*hit, *self._labels]
        for listed in files:
            rows = self._read(listed.file)
            if len(kept := rows.filter(~self._erased.has_rows(rows))) < len(rows):
                entry.removed.append(listed.file.path)
                if kept and isinstance(listed, RowFile):
                    entry.row_files.append(
                        replace(
                            RowFile.write(store, kept, self._workers.window_size),
                            entry=listed.entry,
                        )
                    )
                elif kept:
                    entry.label_files.append(
                        replace(LabelFile.write(store, kept), entry=listed.entry)
                    )
        for shard in self._index:
            self._workers.on_progress()
            events = read_index(store, shard)
            if (is_erased := self._erased.has_keys(events["key"])).any():
                entry.removed.append(shard.file.path)
                entry.index_files.extend(
                    write_index(store, shard.kind, events[~is_erased], shard.indexed_at)
                )
        if entry.removed and self._logs.append(entry, self._trainer):
            store.delete(entry.removed)

    def _restate(self, state: CommitState, reason: str) -> bool:
        self._logs.check_owner(self._trainer)
        entry = Restated(msgspec.Raw(to_json(state)), reason, "erased")
        is_written = self._logs.commits.write(state.entries + 1, entry)
        self._logs.refresh()
        return bool(is_written)

    def _read(self, file: StoredFile) -> pa.Table:
        self._workers.on_progress()
        return self._store.read_table(file)


def _texts(rows: pa.Table) -> dict[str, pa.ChunkedArray]:
    return {
        n: column for n, column in feature_columns(rows).items() if pa.types.is_string(column.type)
    }
