"""Scores payments as they land, long before their window closes, and logs the surges among them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import structlog

from streamtrain.config.settings import Config
from streamtrain.decisions.rulebook import Rulebook
from streamtrain.decisions.scoring import Scoring
from streamtrain.decisions.surges import NamedSurge, SurgeFinder, Suspect, named, suspects_among
from streamtrain.features.columns import Columns
from streamtrain.learning.learner import Learner
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times, to_table, with_column
from streamtrain.records.times import DAY, MINUTE, micros, now
from streamtrain.registry.models import ArtifactCache
from streamtrain.store.catalog import RowFile, Selection
from streamtrain.store.commits.entries import Window
from streamtrain.store.commits.surges import Surge, SurgesSeen
from streamtrain.store.door import Door
from streamtrain.store.logs import StoreLogs
from streamtrain.store.workers import Workers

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
            log.warning(
                "a surge of suspect payments: `streamtrain status` shows it",
                entity=surges[-1].entity,
                payments=surges[-1].payments,
            )
        rest = max(_LEAST_REST_SECONDS, _RESTS_A_LOOK * (time.monotonic() - began))
        self._rests_until = time.monotonic() + rest


def going_on(logs: StoreLogs) -> list[Surge]:
    return _since(logs, _GOES_ON_FOR)


def recent_surges(logs: StoreLogs) -> list[NamedSurge]:
    """The latest first."""
    return named_surges(logs, _since(logs, _LISTED_FOR)[::-1])


def named_surges(logs: StoreLogs, surges: Sequence[Surge]) -> list[NamedSurge]:
    """With the ids of those examples that are still landed."""
    state = logs.commits.state
    if state.started is None:
        return []
    nothing = to_table([], state.started.schema)

    def rows_at(times: list[int]) -> pa.Table:
        tables = (Door.of(state).admit(f.read_at(logs.store, times)) for f in _files(logs, times))
        return pa.concat_tables(rows.select(["time", "id"]) for rows in (nothing, *tables))

    return list(named(surges, rows_at, state.secret))


def is_stopped(surge: Surge, logs: StoreLogs, config: Config) -> bool:
    """Whether a list or a rule that is in force now would block its latest suspect payment."""
    state, store = logs.commits.state, logs.store
    schema = Schema.of(config)
    rulebook = Rulebook.of(state.controls, schema, state.secret)
    entity = next((each for each in schema.entities if each.name == surge.entity), None)
    if not (rulebook and entity and state.live):
        return False
    cache = ArtifactCache(store)
    row_schema = cache.row_schema(schema, state)
    workers = Workers(store, micros(config.window.size), row_schema)
    tables = [workers.read(listed, [surge.until]) for listed in _files(logs, [surge.until])]
    rows = pa.concat_tables([workers.no_rows(), *tables])
    keys = KeyHasher(state.secret, schema.placeholders).of_rows(rows, entity.fields)
    rows = rows.filter((event_times(rows) == surge.until) & (keys == surge.key))
    if not rows:
        return False
    columns = Columns.of(store, state, logs.ingest.state.catalog, config, row_schema)
    scoring = Scoring.by(state.live.number, cache.model(state.live), config, columns)
    sent_now = with_column(rows, "sent_at", np.full(len(rows), now()))
    return bool(replace(scoring, rulebook=rulebook)(sent_now).is_ruled_out.all())


def _files(logs: StoreLogs, times: list[int]) -> list[RowFile]:
    """The landed files that may have rows of these times."""
    started = logs.commits.state.started
    return logs.ingest.state.catalog.files_at(times, started.window_size if started else 1)


def _since(logs: StoreLogs, within: int) -> list[Surge]:
    oldest = (logs.ingest.state.clock or 0) - within
    return [surge for surge in logs.commits.state.surges if surge.until >= oldest]


def _suspects(
    scoring: Scoring, schema: Schema, secret: bytes, entries: range, rows: pa.Table
) -> list[Suspect]:
    landed_in = np.asarray(rows["entry"])
    rows = rows.filter((entries.start <= landed_in) & (landed_in < entries.stop))
    return suspects_among(scoring(rows), scoring, schema, secret) if rows else []
