"""The trainer's side of activity: it publishes what lands, and makes checkpoints as time passes."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import replace as changed
from functools import partial

import pyarrow as pa
from msgspec.structs import replace

from streamtrain.config.settings import Config
from streamtrain.errors import DamageError
from streamtrain.features.aggregates.checkpointing import Checkpointer
from streamtrain.features.aggregates.event_log import EventLog
from streamtrain.features.aggregates.guard import Guard
from streamtrain.features.aggregates.joining import Joining, LabelFinder
from streamtrain.features.aggregates.layout import log_layout_of, within_reach
from streamtrain.features.aggregates.news import News
from streamtrain.features.aggregates.rebuilding import follow_exclusions
from streamtrain.features.aggregates.redefining import Redefinition, tidied
from streamtrain.features.aggregates.report_checkpoint import sum_reports_if_due
from streamtrain.features.aggregates.restating import restate
from streamtrain.features.aggregates.watermarks import KafkaLag, progress_of
from streamtrain.records.aggregates import LABELS, PAYMENTS
from streamtrain.records.times import NEVER, micros
from streamtrain.store.activity import (
    ActivityChange,
    ActivityState,
    History,
    LogLayout,
    TopicOffsets,
)
from streamtrain.store.catalog import Catalog, Fact
from streamtrain.store.door import Door
from streamtrain.store.indexing import in_groups
from streamtrain.store.ingest_log import Ingested, IngestState, TopicProgress
from streamtrain.store.logs import StoreLogs
from streamtrain.store.workers import Sent, Workers

CHECKPOINT_EVENTS = 200_000
"""A checkpoint is made before a window closes once there are so many, which servers hold."""
_ROWS_A_READ = 100_000


class Publisher:
    """One thread may publish while another does all else. With no entity it does nothing."""

    def __init__(
        self,
        config: Config,
        logs: StoreLogs,
        workers: Workers,
        trainer: int | None = None,
        secret: bytes = b"",
        kafka_lag: Callable[[TopicProgress], KafkaLag | None] = lambda _: None,
        is_kept: bool = True,
    ) -> None:
        """`secret` is for a store that has none yet. `kafka_lag` says what has not been read.

        A store that is not kept, as a backtest's, will never need to read one key alone.
        """
        self._kafka_lag = kafka_lag
        self._config, self._logs, self._workers, self._trainer = config, logs, workers, trainer
        wanted = log_layout_of(config, workers.schema, logs.commits.state.secret or secret)
        self._redefinition = Redefinition(config, logs, workers, wanted, is_kept)
        self._lock = threading.Lock()
        # Until a trainer has had its way once, it drops what its config no longer needs.
        self._has_begun = self._is_prepared = trainer is None and is_kept

    @property
    def is_needed(self) -> bool:
        return self._redefinition.wanted is not None

    def publish(self) -> None:
        """All that has landed so far, and how far into the topic that is."""
        with self._lock:
            if not (self._has_begun and self._redefinition.is_logged(self._state)):
                self._change(lambda log, _: self._redefinition.begin(log))
                self._has_begun = True
            through = self._logs.ingest.state.entries
            while self._state.layout and self._change(partial(self._publish, through)):
                pass

    def prepare(self) -> None:
        """Fills new definitions beside the old ones. Publishing goes on meanwhile."""
        while self._redefinition.is_due(self._state, may_drop=not self._is_prepared):
            if self.is_needed and not self._redefinition.is_logged(self._state):
                self.publish()
            self._fill(partial(self._redefinition.finish, may_drop=not self._is_prepared))
        self._is_prepared = True

    def checkpoint(self, through: int) -> None:
        """Gives their columns to the rows before then, whose labels and events must have landed."""
        self.publish()
        self.prepare()
        if self._state.layout:
            self._change(partial(self._checkpoint, through))

    def come_back_to(self, start: int, end: int) -> None:
        """Before a window closes. Only a wrong clock can have made a checkpoint past its end."""
        if self._state.checkpoint.through > end:
            self._change(lambda log, _: self._redefinition.filling(log).rebuild(start))

    def is_due(self, through: int) -> bool:
        state, last = self._state, self._state.checkpoint
        logged = (f for f in state.files if f.is_in_the_log and f.kind != LABELS)
        events = sum(listed.rows for listed in logged if last.through < listed.latest < through)
        is_stale = last.exclusions != self._logs.commits.state.exclusions
        return state.layout is not None and (events >= CHECKPOINT_EVENTS or is_stale)

    def foresee(self, rows: pa.Table) -> None:
        """Publishes payments that will land later, and then count as duplicates."""

        def work(log: EventLog, door: Door) -> None:
            news = News.of_payments(rows, log.layout, self._workers.schema)
            log.update(batch=log.state.batch + 1, history=log.state.history + news.history)
            self._joining(log, door, log.state.batch).add(news)

        self.publish()
        if self._state.layout:
            self._change(work)

    def add_history(
        self, parts: Callable[[LogLayout], Iterable[News]], through: int, replaces: bool
    ) -> None:
        """Adds a file's events, which may be older than the checkpoint, and builds on them.

        With `replaces` they take the place of the log's own, which may lack a field.
        """

        def work(log: EventLog, door: Door) -> None:
            assert log.state.layout is not None
            whole, own = log.state.layout, within_reach(log.layout, self._workers.schema)
            log.update(layout=replace(whole, log=own))
            lacking = _lacking_after(log.state.history, parts(own), own) if replaces else None
            restate(self._joining(log, door, batch=0), partial(parts, own), replaces)
            if lacking is not None:
                log.update(history=replace(log.state.history, lacking_until=lacking))
            log.update(layout=replace(whole, is_stale=True))

        self._change(lambda log, _: self._redefinition.begin(log))
        self._change(lambda log, _: self._redefinition.enrich(log))
        self._change(work)
        while self._redefinition.is_due(self._state, may_drop=False):
            self._fill(partial(self._redefinition.finish, may_drop=False, through=through))

    @property
    def _catalog(self) -> Catalog:
        return self._logs.ingest.state.catalog

    @property
    def _state(self) -> ActivityState:
        return self._catalog.activity

    def _publish(self, through: int, log: EventLog, door: Door) -> None:
        done = log.state.published
        with self._logs.ingest.lock:
            waiting = self._catalog.landed_after(done)
            ingest = self._logs.ingest.state
        # A file that has been merged since `through` has a later entry, and older rows.
        if done < through and waiting:
            last = in_groups(waiting, self._workers.events_at_a_time)[0][-1].entry
            self._add(log, door, [listed for listed in waiting if listed.entry <= last], done)
            log.update(published=last, offsets={})
        # The partitions' times are those of all that has landed, so servers must have all of it.
        if not waiting or waiting[-1].entry <= log.state.published:
            read = ingest.progress(ingest.topic)
            log.update(progress=progress_of(read, self._kafka_lag(read)) or log.state.progress)
            log.update(offsets=self._offsets(ingest))

    def _offsets(self, ingest: IngestState) -> dict[str, TopicOffsets]:
        kafka, streams = self._config.kafka, self._workers.schema.streams
        topics = {PAYMENTS: kafka.topic if kafka else None} | {s.source: s.topic for s in streams}
        return {
            source: TopicOffsets(topic, read.id, read.offsets)
            for source, topic in topics.items()
            if topic and (read := ingest.progress(topic)).offsets
        }

    def _add(self, log: EventLog, door: Door, files: list[Fact], after: int) -> None:
        """Tasks read the files, and then others each join one range of the ids."""
        assert log.state.layout is not None
        workers, rows = self._workers, sum(listed.rows for listed in files)
        own = log.only(f for f in log.state.files if f.is_in_the_log)
        own.update(layout=replace(log.state.layout, log=within_reach(log.layout, workers.schema)))
        joining = self._joining(own, door, log.state.batch + 1)
        registered_until = self._logs.commits.state.progress.registered_until
        ranges = workers.tasks_for(rows)
        stages = (
            partial(_read, workers.local, own.layout, after, ranges),
            partial(_join, joining, registered_until),
        )
        results = workers.shuffle(in_groups(files, _ROWS_A_READ), stages, ranges, rows)
        log.add(listed for written, _ in results for listed in written)
        history = sum((history for _, history in results), log.state.history)
        log.update(batch=joining.batch, history=history)

    def _joining(self, log: EventLog, door: Door, batch: int) -> Joining:
        labels = LabelFinder.of(self._catalog, self._workers)
        return Joining(log, labels, door, micros(self._config.id_memory), batch)

    def _checkpoint(self, through: int, log: EventLog, _: Door) -> None:
        guard = Guard.of(self._logs.commits.state, self._catalog, self._config)
        if log.state.checkpoint.exclusions != guard.exclusions:
            follow_exclusions(log, self._workers, guard.exclusions)
        last = log.state.checkpoint
        joined = {source.name for source in (*log.layout.sources, log.layout.labels)}
        logged = (listed for listed in log.state.files if listed.kind in joined)
        has_late = any(f.batch > last.batch and f.earliest < last.through for f in logged)
        if through > last.through or has_late:
            most_keys = self._config.retention.entity_keys
            Checkpointer(log, self._workers, guard, most_keys).advance(max(through, last.through))
            sum_reports_if_due(log, self._workers, guard)

    def _fill(self, work: Callable[[EventLog], History]) -> None:
        """Does long work with no lock. What was published meanwhile stays."""

        def beside(log: EventLog, _: Door) -> None:
            gained.append(work(log))

        gained: list[History] = []
        self._change(beside, lambda new: tidied(self._state.history + gained[-1], new))

    def _change(
        self,
        work: Callable[[EventLog, Door], object],
        history_of: Callable[[ActivityState], History] | None = None,
    ) -> bool:
        """Does the work on a copy of the state, until it is logged. False if it changed nothing."""
        logs = self._logs
        while True:
            (door, begun_at), before = logs.door(), self._state
            log = EventLog(logs.store, before, self._workers.on_progress)
            log.keep_cached()
            try:
                work(log, door)
                if log.state == before and not history_of:
                    return False
                change = ActivityChange.between(before, log.state)
                with logs.ingest.lock:
                    if history_of:
                        change = replace(change, history=history_of(log.state))
                    if logs.append(Ingested(activity=change, begun_at=begun_at), self._trainer):
                        break
            except DamageError:
                logs.store.delete(log.written)
                # Maintenance may only have merged a file away.
                if logs.ingest.refresh().removed_at <= begun_at:
                    raise
            logs.store.delete(log.written)
        if change.removed or change.checkpoint:
            logs.store.delete(f.path for f in before.stored_files() - log.state.stored_files())
        log.tidy()
        return True


def _read(
    workers: Workers, layout: LogLayout, after: int, ranges: int, _: int, groups: list[list[Fact]]
) -> Sent:
    parts = (News.of_file(listed, workers, layout, after) for group in groups for listed in group)
    return News.together(parts).by_id_range(ranges)


def _join(joining: Joining, registered_until: int, number: int, parts: list[News]) -> Sent:
    log, news = joining.log.only(joining.log.state.files), News.together(parts)
    changed(joining, log=log).add(news.without_unnamed(before=registered_until))
    yield number, (log.state.files[len(joining.log.state.files) :], news.history)


def _lacking_after(history: History, parts: Iterable[News], layout: LogLayout) -> dict[str, int]:
    """A measure is whole from a file's start, if the file reaches where its history began."""
    spans: dict[str, tuple[int, int]] = {}
    for news in parts:
        for source in layout.sources:
            if len(times := news.of(source)["time"]):
                start, end = spans.get(source.name, (int(times.min()), int(times.max())))
                spans[source.name] = (min(start, int(times.min())), max(end, int(times.max())))
    lacking = dict(history.lacking_until)
    for source in layout.sources:
        start, end = spans.get(source.name, (NEVER, -NEVER))
        for name in filter(lacking.__contains__, source.measures):
            if lacking[name] <= end:
                lacking[name] = min(lacking[name], start - 1)
                if history.first_events.get(source.name, start) >= start:
                    del lacking[name]
    return lacking
