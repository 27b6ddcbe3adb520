"""A file's own activity: its rows' columns, point in time, and what the stream goes on from."""

from collections.abc import Sequence

from streamtrain.batch.staging import StagedRows
from streamtrain.config.settings import Config
from streamtrain.features.activity.guard import Guard
from streamtrain.features.activity.joining import News, add, together
from streamtrain.features.activity.lookup import ActivityColumns
from streamtrain.features.activity.publisher import layout_of
from streamtrain.features.activity.settling import Settling
from streamtrain.features.activity.trail import Trail
from streamtrain.features.columns import Columns
from streamtrain.records.schema import Schema
from streamtrain.records.times import micros
from streamtrain.store.activity import ActivityLayout, ActivityState, Sums
from streamtrain.store.backends import Store
from streamtrain.store.commits.log import CommitState
from streamtrain.store.door import Door
from streamtrain.store.events import events_of, joined


def history_of(files: Sequence[StagedRows], layout: ActivityLayout) -> News:
    """Every attempt, labelled or not. A row's label may be in any part, so all come as one."""
    parts = [News.of(rows, layout) for staged in files for rows in staged.attempts()]
    reports = joined(events_of(staged.reports) for staged in files if staged.reports)
    news = together(parts)
    return news._replace(labels=joined([news.labels, reports]))


def columns_of(
    files: Sequence[StagedRows], config: Config, state: CommitState, secret: bytes, store: Store
) -> Columns:
    """For the rows of these files, which see nothing but each other. `store` is for scratch."""
    schema = Schema.of(config)
    if (layout := layout_of(config, schema, secret)) is None:
        return Columns(schema)
    guard = Guard(exclusions=state.exclusions)
    trail = Trail(store, ActivityState(layout, sums=Sums(exclusions=state.exclusions)))
    news = history_of(files, layout)
    add(trail, news, lambda _: joined([]), Door(), micros(config.id_memory), batch=0)
    end = max(listed.latest for listed in trail.files("payments")) + 1
    Settling(trail, guard, config.retention.entity_keys).advance(end)
    return Columns(schema, ActivityColumns(store, trail.state, guard, schema, may_read_all=True))
