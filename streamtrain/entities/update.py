"""Gives an entity's memory its next state. It reads and writes only the keys that change."""

import uuid
from collections import Counter

import numpy as np
from msgspec.structs import replace

from streamtrain.entities.additions import Additions
from streamtrain.entities.history import FORGOTTEN_AFTER, is_remembered, updated
from streamtrain.records.keys import Keys
from streamtrain.records.schema import Entity
from streamtrain.store import paths
from streamtrain.store.backends import Store
from streamtrain.store.memory import EntityMemory, Journal, MemoryState
from streamtrain.store.runs import Runs
from streamtrain.store.sorted_files import Records

JOURNAL_UNITS = 90
"""How far back an exclusion reaches into the memory. Anything older weighs an eighth or less."""


def new_memory(entity: Entity, unit: int, exclusions: int) -> EntityMemory:
    return EntityMemory(entity.fields, uuid.uuid4().hex[:12], unit, exclusions=exclusions)


def histories(store: Store, state: MemoryState, keys: Keys, unit: int) -> Records:
    found = Runs(store).find(state.runs, np.unique(keys))
    return found[is_remembered(found, state, unit)]


def with_additions(
    store: Store, memory: EntityMemory, additions: Additions, at: int, cap: int
) -> EntityMemory:
    last = memory.states[-1] if memory.states else MemoryState(at, at)
    old = new = histories(store, last, np.asarray(additions["key"]), memory.unit)
    if additions:
        new = updated(old, additions, memory.unit)
    return with_histories(store, memory, old, new, replace(last, since=at, clock=at), cap)


def with_histories(
    store: Store, memory: EntityMemory, old: Records, new: Records, state: MemoryState, cap: int
) -> EntityMemory:
    """`new` takes the place of `old` in `state`, which becomes the latest."""
    unit, counts = memory.unit, Counter(memory.counts)
    new = new[is_remembered(new, state, unit)]
    counts.update(_by_unit(new, unit))
    counts.subtract(_by_unit(old, unit))
    oldest = state.clock // unit - FORGOTTEN_AFTER
    kept = {seen: count for seen, count in sorted(counts.items()) if seen >= oldest and count > 0}
    evicted = max(sum(kept.values()) - cap, 0)
    state = replace(state, floor=_evict(kept, evicted, state.floor), origin=memory.lineage)
    if len(new):
        through = state.runs[-1].through + 1 if state.runs else 1
        runs = Runs(store).appended(
            state.runs, new, through, lambda r: r[is_remembered(r, state, unit)]
        )
        state = replace(state, runs=runs)
    # After the stream clock has come back, no state waits for the time that it had.
    earlier = (each for each in memory.states if each.since < state.since)
    return replace(memory, states=(*earlier, state), counts=kept, evicted=memory.evicted + evicted)


def write_journal(store: Store, origin: str, additions: Additions, at: int) -> Journal:
    starts = np.asarray(additions["window"])
    file = store.write_table(paths.landed(paths.MEMORY), additions)
    return Journal(origin, at, int(starts.min()), int(starts.max()), file)


def _by_unit(records: Records, unit: int) -> dict[int, int]:
    seen, counts = np.unique(records["time"] // unit, return_counts=True)
    return dict(zip(seen.tolist(), counts.tolist(), strict=True))


def _evict(counts: dict[int, int], excess: int, floor: tuple[int, int]) -> tuple[int, int]:
    """Takes the stalest off `counts`. Within one unit they go by their hash, which is uniform."""
    for seen in list(counts) if excess else ():
        if counts[seen] > excess:
            least_key = floor[1] if floor[0] == seen else 0
            least_key += (2**64 - least_key) * excess // counts[seen]
            counts[seen] -= excess
            return seen, least_key
        excess -= counts.pop(seen)
    return floor
