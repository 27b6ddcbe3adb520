"""A file's own activity: its rows' columns, point in time, and what the stream goes on from."""

from collections.abc import Iterator, Sequence

from streamtrain.batch.staging import StagedRows
from streamtrain.config.settings import Config
from streamtrain.features.aggregates.checkpointing import Checkpointer
from streamtrain.features.aggregates.event_log import EventLog
from streamtrain.features.aggregates.guard import Guard
from streamtrain.features.aggregates.joining import Joining
from streamtrain.features.aggregates.layout import layout_for, log_layout_of
from streamtrain.features.aggregates.lookup import ActivityColumns
from streamtrain.features.aggregates.news import News
from streamtrain.features.aggregates.summary import warn_of_empty_aggregates
from streamtrain.features.columns import Columns
from streamtrain.records.aggregates import PAYMENTS
from streamtrain.records.schema import Schema
from streamtrain.records.times import micros
from streamtrain.store.activity import ActivityState, Checkpoint, LogLayout
from streamtrain.store.backends import Store
from streamtrain.store.commits.log import CommitState
from streamtrain.store.door import Door
from streamtrain.store.events import events_of, joined
from streamtrain.store.workers import Workers


def history_of(files: Sequence[StagedRows], schema: Schema, layout: LogLayout) -> Iterator[News]:
    """Every attempt, labelled or not. A row's label may be in any part, so all come as one."""
    parts = [
        News.of_payments(rows, layout, schema) for staged in files for rows in staged.attempts()
    ]
    parts += (News.of_labels(events_of(staged.reports)) for staged in files if staged.reports)
    for name, events in (each for staged in files for each in staged.stream_events()):
        parts.append(News.of_stream(events, name, layout, schema))
    yield News.together(parts)


def columns_of(
    files: Sequence[StagedRows], config: Config, state: CommitState, secret: bytes, store: Store
) -> Columns:
    """For the rows of these files, which see nothing but each other. `store` is for scratch."""
    schema = Schema.of(config)
    if (wanted := log_layout_of(config, schema, secret)) is None:
        return Columns(schema)
    layout = layout_for(wanted, schema.figures, schema.definitions, None, indexes_all=False)
    [news] = history_of(files, schema, wanted)
    checkpoint = Checkpoint(exclusions=state.exclusions)
    log = EventLog(store, ActivityState(layout, checkpoint=checkpoint, history=news.history))
    Joining(log, lambda _: joined([]), Door(), micros(config.id_memory), batch=0).add(news)
    guard, workers = Guard(exclusions=state.exclusions), Workers(store, wanted.window_size, schema)
    end = max(listed.latest for listed in log.files(PAYMENTS)) + 1
    Checkpointer(log, workers, guard, config.retention.entity_keys).advance(end)
    warn_of_empty_aggregates(log, schema)
    return Columns(schema, ActivityColumns(store, log.state, guard, schema, schema.figures, True))
