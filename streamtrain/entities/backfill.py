"""Builds a memory from past rows all at once, as the stream would have, window by window."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamtrain.config.settings import WindowSettings
from streamtrain.entities.additions import Additions, additions_of, negated, total
from streamtrain.entities.history import COLUMNS, columns_of_rows, is_remembered, unit_of, updated
from streamtrain.entities.update import JOURNAL_UNITS, with_histories, write_journal
from streamtrain.labels.rules import Labels
from streamtrain.records.hashing import NO_KEY
from streamtrain.records.keys import Keys
from streamtrain.records.spans import overlap
from streamtrain.records.times import EARLIEST, micros
from streamtrain.store.backends import Store
from streamtrain.store.memory import HISTORY, EntityMemory, Journal, MemoryState, SavedWindow
from streamtrain.store.runs import Runs, latest
from streamtrain.store.sorted_files import Records


@dataclass(frozen=True)
class PastRows:
    """Each array has an element for each row."""

    starts: NDArray[np.int64]
    amounts: Labels
    labels: Labels
    """In hindsight."""
    reported_at: NDArray[np.float64]
    """When a label became known, or NaN if that was at once."""
    before: Labels
    """What the row passed for until then."""


@dataclass
class Backfill:
    """One entity's. `run` gives the rows' columns, and `store` then keeps what is remembered."""

    keys: Keys
    rows: PastRows
    window: WindowSettings
    exclusions: Sequence[tuple[int, int]] = ()
    _histories: Records = field(init=False)
    _kept: list[tuple[int, int, Records]] = field(default_factory=list)
    _added: list[tuple[int, Additions]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._distinct = np.unique(self.keys)
        self._histories = np.zeros(len(self._distinct), HISTORY)
        self._size, self._unit = micros(self.window.size), unit_of(self.window)
        self._wait = self._size + micros(self.window.label_delay)
        self._state = MemoryState(EARLIEST, EARLIEST)

    def run(self, also: Collection[int] = ()) -> NDArray[np.float32]:
        """It ends with every label in. `also` are the starts of windows to keep for `store`."""
        rows, steps = self.rows, self._steps()
        found = np.full((len(self.keys), COLUMNS), np.nan, np.float32)
        for start, own in _groups(rows.starts):
            while steps and steps[0][0] <= start:
                self._add(*steps.popleft())
            records = self._of(np.unique(self.keys[own]))
            found[own] = columns_of_rows(
                records, self.keys[own], rows.amounts[own], self._state.clock, self._unit
            )
            if start in also and len(records):
                self._kept.append((start, self._state.clock, records))
        while steps:
            self._add(*steps.popleft())
        return found

    def store(
        self,
        store: Store,
        memory: EntityMemory,
        state: MemoryState,
        cap: int,
        more: Iterable[Additions] = (),
    ) -> tuple[EntityMemory, list[SavedWindow], list[Journal]]:
        """Fills an empty memory, as of `state`'s times. `more` is of other windows."""
        since, clock, self._state = state.since, state.clock, state
        records = self._of(self._distinct)
        if extra := total(more):
            known = records[np.isin(records["key"], extra["key"])]
            records = latest([records, updated(known, extra, self._unit)])
            self._added.append((since, extra))
        runs, origin = Runs(store), memory.origin
        saved = (SavedWindow(origin, start, at, runs.write(r)) for start, at, r in self._kept)
        recent = total(part for at, part in self._added if at >= clock - JOURNAL_UNITS * self._unit)
        journals = [write_journal(store, origin, recent, since)] if recent else []
        memory = with_histories(store, memory, records[:0], records, state, cap)
        return memory, list(saved), journals

    def _steps(self) -> deque[tuple[int, Additions]]:
        """What enters the memory at each time. A late label enters with the next window's step."""
        rows, size = self.rows, self._size
        matures = rows.starts + self._wait
        waited = np.ceil(np.nan_to_num(rows.reported_at - matures) / size).astype(np.int64) * size
        is_late, is_wanted = waited > 0, ~overlap(rows.starts, size, self.exclusions)
        is_learned = (
            is_late
            & is_wanted
            & (rows.reported_at <= rows.starts + size + micros(self.window.horizon))
        )
        first = np.where(is_wanted, np.where(is_late, rows.before, rows.labels), np.nan)
        parts = defaultdict(list)

        def additions(own: Any, known: Labels) -> Additions:
            return additions_of(self.keys[own], rows.starts[own], known[own], rows.amounts[own])

        for at, own in _groups(matures):
            parts[at].append(additions(own, first))
        for at, places in _groups((matures + waited)[late := np.flatnonzero(is_learned)]):
            parts[at] += [
                additions(late[places], rows.labels),
                negated(additions(late[places], first)),
            ]
        return deque((at, total(parts[at])) for at in sorted(parts))

    def _add(self, at: int, additions: Additions) -> None:
        if additions:
            new = updated(self._of(np.unique(additions["key"])), additions, self._unit)
            self._histories[np.searchsorted(self._distinct, new["key"])] = new
            self._added.append((at, additions))
        self._state = MemoryState(at, at)

    def _of(self, keys: Keys) -> Records:
        found = self._histories.take(np.searchsorted(self._distinct, keys))
        is_known = (found["key"] != NO_KEY) & is_remembered(found, self._state, self._unit)
        return np.asarray(found[is_known])


def _groups(values: NDArray[np.int64]) -> Iterator[tuple[int, NDArray[np.intp]]]:
    order = np.argsort(values, kind="stable")
    distinct, firsts = np.unique(values[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, firsts[1:]), strict=False)
