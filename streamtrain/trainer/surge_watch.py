"""Scores payments as they land, long before their window closes, and logs the surges among them."""

import time
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import structlog

from streamtrain.decisions.scoring import Scoring
from streamtrain.decisions.surges import NamedSurge, SurgeFinder, Suspect, named, suspects_among
from streamtrain.features.columns import Columns
from streamtrain.learning.learner import Learner
from streamtrain.records.schema import Schema
from streamtrain.records.tables import to_table
from streamtrain.records.times import DAY, MINUTE
from streamtrain.store.catalog import Selection
from streamtrain.store.commits.entries import Window
from streamtrain.store.commits.surges import Surge, SurgesSeen
from streamtrain.store.door import Door
from streamtrain.store.logs import StoreLogs

_GOES_ON_FOR, _LISTED_FOR, _LOOKED_BACK = 15 * MINUTE, DAY, 7 * DAY
# It rests between looks, so that it takes at most a tenth of the loop's time.
_LEAST_REST_SECONDS, _RESTS_A_LOOK = 2, 9

log = structlog.get_logger()


@dataclass
class SurgeWatch:
    learner: Learner
    logs: StoreLogs
    trainer: int
    _seen: tuple[int, int] | None = None
    """A window's start, and the last ingest entry whose rows of it have been scored."""
    _rests_until: float = 0
    _finder: SurgeFinder = field(init=False)

    def __post_init__(self) -> None:
        self._finder = SurgeFinder(self.logs.commits.state.surges)
        self._schema = Schema.of(self.learner.policy.config)

    @property
    def is_rested(self) -> bool:
        return bool(self._schema.entities) and time.monotonic() >= self._rests_until

    def look(self, window: Window, clock: int) -> None:
        """At the window's rows that activity has been published for since the last look."""
        state, catalog, learner = (
            self.logs.commits.state,
            self.logs.ingest.state.catalog,
            self.learner,
        )
        if not (self._schema.entities and state.live) or window.end < clock - _LOOKED_BACK:
            return
        began, through = time.monotonic(), catalog.activity.published
        after = self._seen[1] if self._seen and self._seen[0] == window.start else 0
        files = [listed for listed in catalog.files_in(window.start) if listed.entry > after]
        if through <= after or not files:
            return
        config, cache = learner.policy.config, learner.cache
        columns = Columns.of(cache.store, state, catalog, config, learner.row_schema)
        scoring = Scoring.during(window, state.versions, cache, config, columns)
        find = partial(
            _suspects, scoring, self._schema, state.secret, range(after + 1, through + 1)
        )
        found = learner.workers.each([Selection(listed, (window.start,)) for listed in files], find)
        self._seen = (window.start, through)
        if surges := self._finder.add(chain(*found)):
            while not self.logs.commits.append_as(self.trainer, SurgesSeen(tuple(surges))):
                pass
            log.warning("a surge", entity=surges[-1].entity, payments=surges[-1].payments)
        rest = max(_LEAST_REST_SECONDS, _RESTS_A_LOOK * (time.monotonic() - began))
        self._rests_until = time.monotonic() + rest


def going_on(logs: StoreLogs) -> list[Surge]:
    return _since(logs, _GOES_ON_FOR)


def recent_surges(logs: StoreLogs, within: int = _LISTED_FOR) -> list[NamedSurge]:
    """The latest first, with the ids of those examples that are still landed."""
    state, catalog = logs.commits.state, logs.ingest.state.catalog
    if state.started is None:
        return []
    size, nothing = state.started.window_size, to_table([], state.started.schema)

    def rows_at(times: list[int]) -> pa.Table:
        files = {
            f.file: f
            for t in times
            for f in catalog.files_in(t - t % size)
            if f.earliest <= t <= f.latest
        }
        tables = (Door.of(state).admit(f.read_at(logs.store, times)) for f in files.values())
        return pa.concat_tables(rows.select(["time", "id"]) for rows in (nothing, *tables))

    return list(named(_since(logs, within)[::-1], rows_at, state.secret))


def _since(logs: StoreLogs, within: int) -> list[Surge]:
    oldest = (logs.ingest.state.clock or 0) - within
    return [surge for surge in logs.commits.state.surges if surge.until >= oldest]


def _suspects(
    scoring: Scoring, schema: Schema, secret: bytes, entries: range, rows: pa.Table
) -> list[Suspect]:
    landed_in = np.asarray(rows["entry"])
    rows = rows.filter((entries.start <= landed_in) & (landed_in < entries.stop))
    return suspects_among(scoring(rows), scoring, schema, secret) if rows else []
