"""Builds tables, the key index and rows' columns from the start of the event log.

It works on a copy of the state, so the old checkpoint goes on serving until all of it is logged.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from dataclasses import replace as changed

import numpy as np
from msgspec.structs import replace

from streamtrain.features.aggregates.checkpointing import Checkpointer, Scope
from streamtrain.features.aggregates.layout import with_column_set
from streamtrain.features.aggregates.plan import aggregates_of
from streamtrain.features.aggregates.tables import tables_for
from streamtrain.records.keys import Keys
from streamtrain.records.times import NEVER
from streamtrain.store.activity import COLUMNS, MARGIN, ActivityLayout, Checkpoint


@dataclass(frozen=True)
class Filling:
    checkpointer: Checkpointer
    columns_from: int = NEVER
    """Rows from this time on get their columns, and so do those that are `sampled`."""
    sampled: Keys = field(default_factory=lambda: np.empty(0, np.uint64))

    def rebuild(self, through: int | None = None, with_columns: bool = False) -> None:
        """Everything. Without `with_columns`, rows keep the columns that they were served."""
        log = self.checkpointer.log
        layout, old = log.state.layout, log.state.checkpoint
        assert layout is not None
        log.drop(f for f in log.state.files if f.by or (with_columns and f.kind == COLUMNS))
        log.update(layout=replace(layout, is_stale=False))
        scope = Scope(layout.tables, layout.indexed, layout.figures if with_columns else ())
        fresh = Checkpoint(exclusions=tuple(self.checkpointer.guard.exclusions))
        self._replay(scope, fresh, old.through if through is None else through, with_columns)
        # They are a counter's, which must not fall or count a key again.
        log.update(checkpoint=replace(log.state.checkpoint, evicted=old.evicted))

    def change_to(
        self, wanted: ActivityLayout, changed_sources: Collection[str], measures: Collection[str]
    ) -> None:
        """Builds only what the old layout lacks. Some events have gained keys or these measures."""
        log = self.checkpointer.log
        old, serving = log.state.layout, log.state.checkpoint
        assert old is not None
        if serving.through - wanted.longest_lag - MARGIN < serving.cut:
            log.update(layout=wanted)
            self.rebuild(with_columns=True)
            return
        had = {table.name for table in old.tables}
        built = [t for t in wanted.tables if t.name not in had or t.aggregates[0].of in measures]
        # A row's columns are stored by its keys, so they cannot be found without one of those.
        stored = (
            set(old.figures)
            if set(old.filled.payments.keys) <= set(wanted.log.payments.keys)
            else ()
        )
        figures = tuple(
            figure
            for figure in wanted.figures
            if figure not in stored or any(name in measures for name in figure.measures)
        )
        indexed = tuple(
            group
            for group in wanted.indexed
            if group not in old.indexed or group[0] in changed_sources
        )
        kept = set(wanted.indexed) - set(indexed)
        log.drop(f for f in log.state.files if f.by and (f.kind, f.by) not in kept)
        log.update(layout=with_column_set(with_column_set(wanted, figures), wanted.figures))
        needed = [*aggregates_of(figures, wanted), *(a for t in built for a in t.aggregates)]
        scope = Scope(tables_for(needed, wanted.tables), indexed, figures, last_cut=serving.cut)
        if scope.feeds:
            self._replay(scope, Checkpoint(exclusions=serving.exclusions), serving.through, False)
        runs = serving.runs | {t.name: log.state.checkpoint.runs.get(t.name, ()) for t in built}
        own = {table.name: runs.get(table.name, ()) for table in wanted.tables}
        log.update(checkpoint=replace(serving, runs=own, reports=None))
        log.tidy()

    def _replay(self, scope: Scope, start: Checkpoint, through: int, takes_all: bool) -> None:
        """Later batches are left to the next checkpoint, which gives them their columns."""
        log = self.checkpointer.log
        batch = log.state.batch if takes_all else log.state.checkpoint.batch
        log.update(checkpoint=start, generation=log.state.generation + 1)
        scope = changed(scope, columns_from=self.columns_from, sampled=self.sampled)
        self.checkpointer.advance(through, scope, batch)
