"""Carries a key's history over when the way to spell keys changes."""

import numpy as np

from streamtrain.features.aggregates.event_log import EventLog
from streamtrain.records.aggregates import PAYMENTS
from streamtrain.records.hashing import NO_KEY
from streamtrain.records.key_sets import firsts, is_among
from streamtrain.records.keys import Keys
from streamtrain.store.activity import LogLayout
from streamtrain.store.catalog import Catalog
from streamtrain.store.workers import Workers


def respell(log: EventLog, old: LogLayout, catalog: Catalog, workers: Workers) -> bool:
    """Gives the event log's keys the hashes of its new layout. False if none has changed.

    The log has only hashes, so a key is known by the rows that are still landed. One that has
    none keeps its old hash.
    """
    changes = _changes(old, log.layout, catalog, workers)
    if not any(len(before) for before, _ in changes):
        return False
    by_key = dict(zip(log.layout.payments.keys, changes, strict=True))
    sources = (s for s in log.layout.every_source.values() if s.follows or s.name == PAYMENTS)
    for listed in [each for source in sources for each in log.files(source.name)]:
        events = log.read_as_written(listed).copy()
        is_changed = False
        for fields, keys in zip(listed.keys, events["keys"].T, strict=True):
            before, after = by_key.get(fields, (keys[:0], keys[:0]))
            is_old = is_among(keys, before)
            keys[is_old] = after[np.searchsorted(before, keys[is_old])]
            is_changed |= bool(is_old.any())
        if is_changed:
            log.drop([listed])
            log.write(listed.kind, events, log.source_of(listed))
    return True


def _changes(
    old: LogLayout, new: LogLayout, catalog: Catalog, workers: Workers
) -> list[tuple[Keys, Keys]]:
    """For each of the new layout's entities: old hashes in order, and what each becomes."""
    nothing = np.empty(0, np.uint64)
    changes = [(nothing, nothing)] * len(new.payments.keys)
    for listed in catalog.rows:
        rows = workers.read(listed)
        for at, fields in enumerate(new.payments.keys):
            before, after = (layout.hasher.of_rows(rows, fields) for layout in (old, new))
            differs = (before != after) & (before != NO_KEY)
            before = np.concatenate([changes[at][0], before[differs]])
            after = np.concatenate([changes[at][1], after[differs]])
            order = firsts(before) if len(before) else np.empty(0, np.intp)
            changes[at] = (before[order], after[order])
    return changes
