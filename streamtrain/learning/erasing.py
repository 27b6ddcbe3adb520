"""Takes erased keys out of the entity memory, and erased records out of their other keys' sums."""

from collections.abc import Iterable
from functools import cache

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamtrain.config.settings import Config
from streamtrain.entities.additions import Additions, additions_of, negated, total
from streamtrain.entities.history import updated
from streamtrain.entities.update import histories, with_histories, write_journal
from streamtrain.labels.join import distinct_rows
from streamtrain.labels.rules import LabelRules
from streamtrain.learning.sampling.window import load_sample_state
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.spans import overlap
from streamtrain.records.tables import labels, window_starts, with_column
from streamtrain.records.times import micros
from streamtrain.registry.models import ArtifactCache
from streamtrain.store import paths
from streamtrain.store.backends import Store
from streamtrain.store.catalog import RowFile
from streamtrain.store.commits.log import CommitState
from streamtrain.store.cutoffs import is_taken
from streamtrain.store.events import events_of, joined
from streamtrain.store.formats import StoredFile
from streamtrain.store.index import IdIndex
from streamtrain.store.memory import Memory
from streamtrain.store.runs import Runs
from streamtrain.store.sorted_files import SortedFile


def erased_from(
    store: Store,
    state: CommitState,
    config: Config,
    landed: Iterable[tuple[RowFile, pa.Table]],
    index: IdIndex,
) -> Memory:
    """`landed` has the erased rows of each file. Only those can still be told from the sums."""
    if not (memory := state.memory).entities:
        return memory
    learned = [_learned(store, state, config, index, *each) for each in landed]
    entities, journals, hasher = {}, list(memory.journals), KeyHasher(memory.secret)
    size, runs = micros(config.window.size), Runs(store)
    gone = {
        e.origin: np.array(
            [k.hash for k in state.erasures.pending_keys if k.fields == e.fields], np.uint64
        )
        for e in memory.entities.values()
    }

    @cache
    def without_keys(origin: str, files: tuple[SortedFile, ...]) -> tuple[SortedFile, ...]:
        kept: list[SortedFile] = []
        for listed in files:
            if len(runs.files.find([listed], gone[origin])):
                records = runs.files.read(listed)
                kept += runs.write(records[~np.isin(records["key"], gone[origin])])
            else:
                kept.append(listed)
        return tuple(kept)

    def without_rows(origin: str, file: StoredFile) -> StoredFile:
        added = store.read_table(file) if len(gone[origin]) else total([])
        if not (is_gone := np.isin(added["key"], gone[origin])).any():
            return file
        return store.write_table(paths.landed(paths.MEMORY), added.filter(~is_gone))

    for name, entity in memory.entities.items():
        # The keys go first, so that a pass that is killed leaves no new file with one.
        origin = entity.origin
        # Servers load a state of another origin afresh.
        entity = replace(entity, rewrites=entity.rewrites + 1)
        states = tuple(
            replace(
                s,
                origin=entity.lineage,
                runs=tuple(replace(r, files=without_keys(origin, r.files)) for r in s.runs),
            )
            for s in entity.states
        )
        pending = tuple(replace(p, file=without_rows(origin, p.file)) for p in entity.pending)
        entity, last = replace(entity, states=states, pending=pending), states[-1]
        out = negated(total(_additions(rows, hasher, entity.fields, size) for rows in learned))
        old = histories(store, last, np.asarray(out["key"]), entity.unit)
        if out := out.filter(np.isin(out["key"], old["key"])):
            journals.append(write_journal(store, origin, out, last.since))
            new, cap = updated(old, out, entity.unit), config.retention.entity_keys
            entity = with_histories(store, entity, old, new, last, cap)
        entities[name] = entity
    return Memory(
        memory.secret,
        entities,
        tuple(
            replace(w, files=without_keys(w.origin, w.files))
            for w in memory.saved
            if w.origin in gone
        ),
        tuple(
            replace(j, file=without_rows(j.origin, j.file)) for j in journals if j.origin in gone
        ),
    )


def _additions(rows: pa.Table, hasher: KeyHasher, fields: tuple[str, ...], size: int) -> Additions:
    keys, amounts = hasher.of_rows(rows, fields), np.asarray(rows["amount"])
    return additions_of(keys, window_starts(rows, size), labels(rows), amounts)


def _learned(
    store: Store,
    state: CommitState,
    config: Config,
    index: IdIndex,
    listed: RowFile,
    rows: pa.Table,
) -> pa.Table:
    """Those of the rows that are in the memory, with the labels that they have there."""
    rules, rows = LabelRules.of(config), distinct_rows(rows)
    place = (window_starts(rows, rules.window_size), np.full(len(rows), listed.entry))
    is_in = is_taken(state.progress.taken, *place) & ~overlap(
        place[0], rules.window_size, state.exclusions
    )
    rows = rows.filter(is_in & load_sample_state(state, ArtifactCache(store), 0).is_sampled(*place))
    if rows["id"].null_count:
        return with_column(
            rows, "label", rules.presumed(labels(rows), np.asarray(rows["observed"]))
        )
    own = events_of(rows, listed.entry)
    events = joined([own, index.labels_of(own["key"])])
    return with_column(
        rows, "label", rules.label_at(own, events, state.progress.moment, within_horizon=True)
    )
