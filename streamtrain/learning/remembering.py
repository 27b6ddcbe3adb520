"""A step's work on the entity memory: its rows' columns first, and then what its labels add."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from streamtrain.entities.additions import Additions, additions_of, negated, total
from streamtrain.entities.history import unit_of
from streamtrain.entities.lookup import ColumnLookup, for_a_sample
from streamtrain.entities.update import (
    JOURNAL_UNITS,
    histories,
    new_memory,
    with_additions,
    write_journal,
)
from streamtrain.learning.landed_history import LandedHistory
from streamtrain.learning.learner import Learner
from streamtrain.learning.sampling.window import SampledRows
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.keys import Keys
from streamtrain.records.schema import Entity
from streamtrain.records.spans import overlap
from streamtrain.records.tables import labels, window_starts, with_column
from streamtrain.records.times import micros
from streamtrain.store import paths
from streamtrain.store.catalog import Catalog, Selection
from streamtrain.store.commits.entries import StepPlanned
from streamtrain.store.commits.log import CommitState
from streamtrain.store.memory import (
    EntityMemory,
    Journal,
    Memory,
    MemoryChange,
    Pending,
    SavedWindow,
)
from streamtrain.store.runs import Runs
from streamtrain.store.workers import ReduceShards

HeldKey = tuple[int, bool]


@dataclass(frozen=True)
class Relabelled:
    """Landed rows whose `label` was `before` until this step."""

    rows: pa.Table
    held: HeldKey | None = None
    """The held window that they wait with, if they are not to be learned yet."""


class MemoryStep:
    """With no entity it does nothing."""

    def __init__(
        self, learner: Learner, plan: StepPlanned, catalog: Catalog, state: CommitState
    ) -> None:
        self._learner, self._plan, self._catalog, self._state = learner, plan, catalog, state
        self._config, self._store = learner.policy.config, learner.cache.store
        self._size, self._schema = learner.workers.window_size, learner.row_schema
        self._secret = state.memory.secret or learner.secret
        self._entities = {
            e.name: known
            for e in self._schema.entities
            if (known := state.memory.entities.get(e.name)) and known.fields == e.fields
        }
        self._saved: list[SavedWindow] = []
        self._journals: list[Journal] = []
        self.notes: list[str] = []

    def begin(self, past: SampledRows) -> SampledRows:
        """Starts the memory of each new entity, and gives sampled rows the columns that it can."""
        if not (new := [e for e in self._schema.entities if e.name not in self._entities]):
            return past
        state, unit = self._state, unit_of(self._config.window)
        for entity in new:
            self._entities[entity.name] = new_memory(entity, unit, len(state.exclusions))
        if not (state.progress.last_plan or state.progress.covered):
            return past
        landed = LandedHistory(self._learner, self._catalog, state, self._secret)
        for entity in new:
            if (filled := landed.fill(entity, self._entities[entity.name])) is None:
                self.notes.append(
                    f"no landed row has the key of {entity.name}, so its memory starts empty: "
                    "`streamtrain fit FILE --register` fills it from history"
                )
            else:
                self._entities[entity.name], saved, journals = filled
                self._saved += saved
                self._journals += journals
                self.notes.append(f"the memory of {entity.name} is filled from the landed rows")
        return SampledRows(*(landed.with_columns(rows, new) for rows in vars(past).values()))

    @property
    def columns(self) -> Callable[[pa.Table], pa.Table]:
        saved = (*self._state.memory.saved, *self._saved)
        lookup = ColumnLookup(
            self._store, Memory(self._secret, dict(self._entities), saved), self._schema, self._size
        )
        return partial(for_a_sample, lookup)

    def finish(
        self,
        reduce_shards: ReduceShards,
        is_held: bool,
        relabelled: Sequence[Relabelled],
        freed: Collection[HeldKey],
        restored_to: int | None,
    ) -> MemoryChange | None:
        """`restored_to` is the time to which a rollback has taken the samples back, if one has."""
        state, window = self._state, self._plan.window
        if not (self._schema.entities or state.memory.entities):
            return None
        of_rows = partial(_additions, self._secret, self._schema.entities, self._size)
        own = reduce_shards(
            lambda rows: of_rows(rows.filter(pc.invert(rows["is_repeat"]))), _merged
        )
        for at, entity in enumerate(self._schema.entities):
            parts: dict[HeldKey | None, list[Additions]] = defaultdict(list)
            parts[(window.start, False) if is_held else None].append(own[at])
            for change in relabelled:
                before = with_column(change.rows, "label", change.rows["before"])
                parts[change.held] += [of_rows(change.rows)[at], negated(of_rows(before)[at])]
            self._entities[entity.name] = self._update(
                self._entities[entity.name], parts, freed, restored_to
            )
        self._save_windows()
        # A version that was registered since this trainer started may need one that it lacks.
        others = state.live.entities if state.live else ()
        entities = {n: e for n, e in state.memory.entities.items() if n in others} | self._entities
        unit = max((entity.unit for entity in entities.values()), default=0)
        return MemoryChange(
            Memory(self._secret, entities, tuple(self._saved), tuple(self._journals)),
            window.matures
            - 2 * self._size
            - micros(max(self._config.window.horizon, self._config.retention.records)),
            (window.matures - JOURNAL_UNITS * unit, 2**62 if restored_to is None else restored_to),
        )

    def _update(
        self,
        memory: EntityMemory,
        parts: dict[HeldKey | None, list[Additions]],
        freed: Collection[HeldKey],
        restored_to: int | None,
    ) -> EntityMemory:
        state, store, at = self._state, self._store, self._plan.window.matures
        entering = parts.pop(None, [])
        entering += (store.read_table(p.file) for p in memory.pending if p.held in freed)
        still_held = {held.key for held in state.held.waiting}.difference(freed)
        pending = [p for p in memory.pending if p.held in still_held]
        for held, additions in sorted(parts.items()):
            assert held is not None
            if held in freed and held not in {w.key for w in state.held.released if w.is_late}:
                entering += additions
            elif waiting := total(additions):
                pending.append(
                    Pending(held, store.write_table(paths.landed(paths.MEMORY), waiting))
                )
        added = total(entering)
        added = added.filter(~overlap(added["window"], self._size, state.exclusions))
        if added:
            self._journals.append(write_journal(store, memory.origin, added, at))
        change = total([added, *map(negated, self._undone(memory, restored_to))])
        memory = with_additions(store, memory, change, at, self._config.retention.entity_keys)
        return replace(memory, pending=tuple(pending), exclusions=len(state.exclusions))

    def _undone(self, memory: EntityMemory, restored_to: int | None) -> Iterator[Additions]:
        """What the memory has of windows that are now excluded, or of steps that are discarded."""
        exclusions, size = self._state.exclusions, self._size
        out_already, new = exclusions[: memory.exclusions], exclusions[memory.exclusions :]
        for journal in self._state.memory.journals if new or restored_to is not None else ():
            is_discarded = restored_to is not None and journal.at > restored_to
            is_hit = any(start < journal.last + size and journal.first < end for start, end in new)
            if journal.origin == memory.origin and (is_discarded or is_hit):
                added = self._store.read_table(journal.file)
                is_undone = overlap(added["window"], size, new) | is_discarded
                yield added.filter(is_undone & ~overlap(added["window"], size, out_already))

    def _save_windows(self) -> None:
        """Keeps what each window needs, once its stragglers have landed, and drops older states."""
        due = self._plan.window.matures - 2 * self._size
        done = min((memory.saved_through for memory in self._entities.values()), default=due)
        first = min((m.states[0].since for m in self._entities.values()), default=due)
        for start in takewhile(
            lambda s: s <= due, self._catalog.windows_after(max(done, first - 1))
        ):
            files = (f for f in self._catalog.files_in(start) if f.entry <= self._plan.ingest_entry)
            hashed = partial(_distinct_keys, self._secret, self._schema.entities)
            keys = self._learner.workers.each([Selection(f, (start,)) for f in files], hashed)
            for entity, parts in zip(self._schema.entities, zip(*keys, strict=True), strict=False):
                memory = self._entities[entity.name]
                if start > memory.saved_through and (state := memory.state_at(start)):
                    records = histories(self._store, state, np.concatenate(parts), memory.unit)
                    self._saved.append(
                        SavedWindow(
                            memory.origin, start, state.clock, Runs(self._store).write(records)
                        )
                    )
        for name, memory in self._entities.items():
            needed = memory.state_at(due + 1) or memory.states[0]
            states = tuple(state for state in memory.states if state.since >= needed.since)
            self._entities[name] = replace(memory, states=states, saved_through=due)


def _additions(
    secret: bytes, entities: Sequence[Entity], size: int, rows: pa.Table
) -> list[Additions]:
    hasher = KeyHasher(secret)
    given = (window_starts(rows, size), labels(rows), np.asarray(rows["amount"]))
    return [total([additions_of(hasher.of_rows(rows, e.fields), *given)]) for e in entities]


def _merged(first: list[Additions], second: list[Additions]) -> list[Additions]:
    return list(map(total, zip(first, second, strict=True)))


def _distinct_keys(secret: bytes, entities: Sequence[Entity], rows: pa.Table) -> list[Keys]:
    return [np.unique(KeyHasher(secret).of_rows(rows, entity.fields)) for entity in entities]
