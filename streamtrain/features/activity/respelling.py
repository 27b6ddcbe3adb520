"""Carries a key's history over when the way to spell keys changes."""

import numpy as np

from streamtrain.features.activity.trail import Trail
from streamtrain.records.hashing import NO_KEY
from streamtrain.records.key_sets import firsts, is_among
from streamtrain.records.keys import Keys
from streamtrain.store.activity import ActivityLayout
from streamtrain.store.catalog import Catalog
from streamtrain.store.workers import Workers


def respell(trail: Trail, old: ActivityLayout, catalog: Catalog, workers: Workers) -> bool:
    """Gives the trail's keys the hashes of its new layout. False if none has changed.

    The trail has only hashes, so a key is known by the rows that are still landed. One that has
    none keeps its old hash.
    """
    changes = _changes(old, trail.layout, catalog, workers)
    if not any(len(before) for before, _ in changes):
        return False
    for listed in (*trail.files("payments"), *trail.files("labels")):
        records = trail.read(listed.kind, [listed]).copy()
        is_changed = False
        for keys, (before, after) in zip(records["keys"].T, changes, strict=True):
            is_old = is_among(keys, before)
            keys[is_old] = after[np.searchsorted(before, keys[is_old])]
            is_changed |= bool(is_old.any())
        if is_changed:
            trail.drop([listed])
            trail.write(listed.kind, records)
    return True


def _changes(
    old: ActivityLayout, new: ActivityLayout, catalog: Catalog, workers: Workers
) -> list[tuple[Keys, Keys]]:
    """For each of the new layout's entities: old hashes in order, and what each becomes."""
    nothing = np.empty(0, np.uint64)
    changes = [(nothing, nothing)] * len(new.keys)
    for listed in catalog.rows:
        rows = workers.read(listed)
        for at, fields in enumerate(new.keys):
            before, after = (layout.hasher.of_rows(rows, fields) for layout in (old, new))
            differs = (before != after) & (before != NO_KEY)
            before = np.concatenate([changes[at][0], before[differs]])
            after = np.concatenate([changes[at][1], after[differs]])
            order = firsts(before) if len(before) else np.empty(0, np.intp)
            changes[at] = (before[order], after[order])
    return changes
