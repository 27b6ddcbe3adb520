"""Takes activity from one config's definitions to another's, while the old ones go on serving.

`begin` is quick: from then on, new events are logged with all that either config needs. `finish`
gives that to the older events, builds what is new, and switches to it in one log entry.
"""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from streamtrain.config.settings import Config
from streamtrain.features.aggregates.checkpointing import Checkpointer
from streamtrain.features.aggregates.enriching import Enriched, enrich, lacking_measures
from streamtrain.features.aggregates.event_log import EventLog
from streamtrain.features.aggregates.filling import Filling
from streamtrain.features.aggregates.guard import Guard
from streamtrain.features.aggregates.layout import covers, layout_for, widened
from streamtrain.features.aggregates.respelling import respell
from streamtrain.features.aggregates.restating import first_landed
from streamtrain.records.key_sets import distinct
from streamtrain.records.keys import Keys, keys_of
from streamtrain.records.times import EARLIEST
from streamtrain.store.activity import (
    COLUMNS,
    ActivityLayout,
    ActivityState,
    Checkpoint,
    History,
    LogLayout,
)
from streamtrain.store.logs import StoreLogs
from streamtrain.store.workers import Workers


@dataclass(frozen=True)
class Redefinition:
    config: Config
    logs: StoreLogs
    workers: Workers
    wanted: LogLayout | None
    indexes_all: bool

    def is_logged(self, state: ActivityState) -> bool:
        """Whether new events get all that the config needs. Another process may have added more."""
        return not self.wanted or bool(state.layout and covers(state.layout.log, self.wanted))

    def is_due(self, state: ActivityState, may_drop: bool) -> bool:
        old, wanted = state.layout, self.wanted
        if old is None or wanted is None:
            return wanted is not None or (old is not None and may_drop)
        if old.is_stale or not covers(old.filled, wanted):
            return True
        if not may_drop:
            return not set(old.figures).issuperset(self.workers.schema.figures)
        log = EventLog(self.logs.store, state)
        files = ((f, source) for source in wanted.sources for f in log.files(source.name))
        is_lacking = any(lacking_measures(log, listed, source) for listed, source in files)
        return is_lacking or self._layout(old, may_drop) != old

    def begin(self, log: EventLog) -> None:
        old, wanted = log.state.layout, self.wanted
        if wanted is None:
            return
        if old is None or old.log.secret != wanted.secret:
            checkpoint = Checkpoint(exclusions=self.logs.commits.state.exclusions)
            log.update(
                layout=self._layout(None),
                files=(),
                checkpoint=checkpoint,
                published=0,
                history=History(),
                offsets={},
            )
        elif not covers(old.log, wanted):
            log.update(layout=replace(old, log=widened(wanted, old.log)))
        # Once one has met its payment, it would pass for an event that had been measured.
        catalog = self.logs.ingest.state.catalog
        waiting = enrich(log, wanted, catalog, self.workers, only_waiting=True)
        log.update(history=log.state.history + waiting.history)

    def enrich(self, log: EventLog) -> None:
        """Ahead of `finish`, so that it is known what a file has to make up for."""
        assert self.wanted is not None
        enriched = enrich(log, self.wanted, self.logs.ingest.state.catalog, self.workers)
        assert log.state.layout is not None
        log.update(
            history=log.state.history + enriched.history,
            layout=replace(log.state.layout, is_stale=True),
        )

    def finish(self, log: EventLog, may_drop: bool, through: int = EARLIEST) -> History:
        """Gives what it has learned of the history, to be added to the latest."""
        old = log.state.layout
        if old is None or self.wanted is None:
            log.update(layout=None, files=(), checkpoint=Checkpoint(), published=0, offsets={})
            return History()
        wanted, catalog = self._layout(old, may_drop), self.logs.ingest.state.catalog
        words = (set(each.placeholders or ()) for each in (old.filled, wanted.log))
        has_fewer_words = bool(set.difference(*words))
        is_respelled = has_fewer_words
        if old.filled.placeholders != wanted.log.placeholders:
            is_respelled |= respell(log, old.filled, catalog, self.workers)
        log.drop(f for f in log.state.files if f.kind not in (COLUMNS, *wanted.log.every_source))
        # The old layout says what the events have, and the new one how they are written.
        log.update(layout=replace(old, log=wanted.log))
        enriched: Enriched = enrich(log, self.wanted, catalog, self.workers, has_fewer_words)
        log.update(history=log.state.history + enriched.history)
        if len(sampled := self._sampled()):
            # A step that is under way may not have seen the new columns.
            wanted = replace(
                wanted, refills_samples_through=self.logs.commits.state.progress.windows + 1
            )
        filling = self.filling(log, sampled)
        if old.is_stale or is_respelled:
            log.update(layout=wanted)
            filling.rebuild(max(through, log.state.checkpoint.through), with_columns=True)
        else:
            filling.change_to(wanted, enriched.sources, enriched.measures)
        return enriched.history

    def filling(self, log: EventLog, sampled: Keys | None = None) -> Filling:
        catalog = self.logs.ingest.state.catalog
        guard = Guard.of(self.logs.commits.state, catalog, self.config)
        checkpointer = Checkpointer(log, self.workers, guard, self.config.retention.entity_keys)
        own = np.empty(0, np.uint64) if sampled is None else sampled
        return Filling(checkpointer, first_landed(catalog), own)

    def _layout(self, old: ActivityLayout | None, may_drop: bool = True) -> ActivityLayout:
        assert self.wanted is not None
        schema, log, figures = self.workers.schema, self.wanted, self.workers.schema.figures
        if old and not may_drop:
            log, figures = widened(log, old.log), (*old.figures, *figures)
        return layout_for(log, figures, schema.definitions, old, self.indexes_all)

    def _sampled(self) -> Keys:
        """The ids of the rows that a later fit may learn, though they are no longer landed."""
        state = self.logs.commits.state
        files = [
            *(state.samples.tables if state.samples else ()),
            *(h.rows for h in state.held.all),
        ]
        tables = map(self.logs.store.read_table, files)
        return distinct(np.empty(0, np.uint64), *map(keys_of, tables))


def tidied(history: History, state: ActivityState) -> History:
    """Without the streams and measures that have gone.

    A measure that has left the config may come back, so its gaps are known while a file has it.
    """
    sources = state.layout.log.sources if state.layout else ()
    names = {name for source in sources for name in (source.name, *source.measures)}
    names.update(name for listed in state.files for name in listed.measures)
    own = (history.first_events, history.lacking_until, history.errors)
    return History(*({n: value for n, value in each.items() if n in names} for each in own))
