"""Reads the entity memory, for the versions that were trained on it."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from connectors.errors import StreamtrainError
from streamtrain.records.encoding import Matrix
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.key_sets import distinct
from streamtrain.records.keys import Keys
from streamtrain.records.tables import window_starts
from streamtrain.records.times import NEVER
from streamtrain.records.values import FLOAT32_MAX
from streamtrain.store import paths
from streamtrain.store.backends import Store
from streamtrain.store.commits.log import CommitState
from streamtrain.store.memory import HISTORY, EntityMemory, Memory, MemoryState
from streamtrain.store.runs import Run, Runs
from streamtrain.store.sorted_files import Records, SortedFiles

_TERMS, _HALF_LIVES = ("recent", "mid-term", "long-term"), np.array([1, 7, 30])
FIGURES = (
    *(f"{term} {figure}" for figure in ("fraud rate", "frauds") for term in _TERMS),
    "amount over its usual",
)
_FORGOTTEN_AFTER = 360


def memory_runs(store: Store) -> Runs:
    return Runs(SortedFiles(store, paths.MEMORY, HISTORY))


def served_time(state: CommitState) -> int:
    """The start of the window that the stream is in, whose memory a server uses."""
    size, closed = state.started.window_size if state.started else 1, state.progress.last_closed
    latest = max((s.since for e in state.memory.entities.values() for s in e.states), default=0)
    return max(latest - latest % size, closed.window.end if closed else -NEVER)


def state_at(memory: Memory, entity: EntityMemory, start: int) -> MemoryState | None:
    if start > entity.saved_through:
        return next((state for state in reversed(entity.states) if state.since <= start), None)
    saved = (w for w in memory.saved if (w.origin, w.start) == (entity.origin, start))
    return next((MemoryState(start, w.clock, (Run(w.files),)) for w in saved), None)


def check_kept(entities: Iterable[str], columns: tuple[str, ...]) -> None:
    for name in {column.partition(": ")[0] for column in columns} - set(entities):
        raise StreamtrainError(
            f"it takes the entity memory of {name}, which is damaged or gone: "
            "use a version that takes activity"
        )


def figures(
    histories: Records, keys: Keys, amounts: Matrix, state: MemoryState, unit: int
) -> Matrix:
    """A row for each key, all missing if `histories`, which are in order, lack it."""
    found = np.full((len(keys), len(FIGURES)), np.nan, np.float32)
    if not len(histories):
        return found
    # Not searchsorted, which would first copy every key.
    places = [bisect_left(histories["key"], key) for key in keys]
    own = histories.take(places, mode="clip")
    seen, (floor, least_key) = own["time"] // unit, state.floor
    is_known = (own["key"] == keys) & (seen >= state.clock // unit - _FORGOTTEN_AFTER)
    is_known &= (seen > floor) | ((seen == floor) & (own["key"] >= least_key))
    ages = np.maximum(state.clock - own["time"], 0)[:, None] / unit
    with np.errstate(all="ignore"):
        rates, usual = own["frauds"] / own["rows"], own["amount"] / own["amounts"]
        values = np.column_stack(
            [
                np.where(np.isfinite(rates), rates, np.nan),
                np.where(own["rows"][:, -1:] > 0, own["frauds"], np.nan)
                * 2 ** (-ages / _HALF_LIVES),
                amounts.astype(float) / np.where(np.isfinite(usual) & (usual > 0), usual, np.nan),
            ]
        )
    found[is_known] = np.clip(values[is_known], -FLOAT32_MAX, FLOAT32_MAX)
    return found


@dataclass(frozen=True)
class MemoryColumns:
    """As the memory stood when each row's window began."""

    store: Store
    memory: Memory
    secret: bytes
    window_size: int
    served_time: int

    def __call__(self, rows: pa.Table) -> Mapping[str, object]:
        starts = np.minimum(window_starts(rows, self.window_size), self.served_time)
        found, amounts = dict[str, object](), np.asarray(rows["amount"])
        for name, entity in self.memory.entities.items():
            keys = KeyHasher(self.secret, placeholders=None).of_rows(rows, entity.fields)
            values = np.full((len(rows), len(FIGURES)), np.nan, np.float32)
            for start in np.unique(starts).tolist():
                if state := state_at(self.memory, entity, start):
                    own = starts == start
                    histories = memory_runs(self.store).find(state.runs, distinct(keys[own]))
                    values[own] = figures(histories, keys[own], amounts[own], state, entity.unit)
            found |= {f"{name}: {f}": column for f, column in zip(FIGURES, values.T, strict=True)}
        return found
