"""The trainer's side of activity: it publishes what lands, and settles it as the clock passes."""

import threading
from collections.abc import Callable, Iterable
from functools import partial

import pyarrow as pa
from msgspec.structs import replace

from streamtrain.config.settings import Config
from streamtrain.errors import DamageError
from streamtrain.features.activity.guard import Guard
from streamtrain.features.activity.joining import GROUP_ROWS, LabelFinder, News, add, news_in
from streamtrain.features.activity.respelling import respell
from streamtrain.features.activity.restating import first_landed, restate, take_out
from streamtrain.features.activity.settling import PAYMENTS_AT_A_TIME, Settling
from streamtrain.features.activity.trail import WITH_ID, Trail
from streamtrain.features.activity.watermarks import KafkaLag, progress_of
from streamtrain.records.entities import distinct_keys
from streamtrain.records.schema import Schema
from streamtrain.records.times import micros
from streamtrain.store.activity import ActivityChange, ActivityLayout, ActivityState, Sums
from streamtrain.store.catalog import Catalog
from streamtrain.store.door import Door
from streamtrain.store.indexing import in_groups
from streamtrain.store.ingest_log import Ingested, TopicProgress
from streamtrain.store.logs import StoreLogs
from streamtrain.store.workers import Workers


def layout_of(config: Config, schema: Schema, secret: bytes) -> ActivityLayout | None:
    """None with no entity. A row never sees itself, so there is always some lag."""
    lag, delay = max(micros(config.activity.lag), 1), micros(config.window.label_delay)
    keys, feeds = distinct_keys(schema.entities), tuple(feed.number for feed in config.labels)
    placeholders = config.schema.placeholders
    return ActivityLayout(secret, keys, lag, delay, feeds, placeholders) if keys else None


class Publisher:
    """One thread may publish while another settles. With no entity it does nothing."""

    def __init__(
        self,
        config: Config,
        logs: StoreLogs,
        workers: Workers,
        trainer: int | None = None,
        secret: bytes = b"",
        kafka_lag: Callable[[TopicProgress], KafkaLag | None] = lambda _: None,
    ) -> None:
        """`secret` is for a store that has none yet. `kafka_lag` says what has not been read."""
        self._kafka_lag = kafka_lag
        self._config, self._logs, self._workers, self._trainer = config, logs, workers, trainer
        self._wanted = layout_of(config, workers.schema, logs.commits.state.secret or secret)
        self._finder, self._memory = LabelFinder(workers), micros(config.id_memory)
        self._lock, self._has_begun = threading.Lock(), False

    @property
    def is_needed(self) -> bool:
        return self._wanted is not None

    def publish(self) -> None:
        """All that has landed so far, and how far into the topic that is."""
        with self._lock:
            if not (self._has_begun and self._is_laid_out()):
                self._change(self._lay_out)
                self._has_begun = True
            through = self._logs.ingest.state.entries
            while self._catalog.activity.layout and self._change(partial(self._publish, through)):
                pass

    def settle(self, through: int) -> None:
        """Gives their columns to the rows before then, whose labels must have landed."""
        self.publish()
        if self._catalog.activity.layout:
            self._change(partial(self._settle, through))

    def come_back_to(self, start: int, end: int) -> None:
        """Before a window closes. Only a wrong clock can have settled sums past its end."""
        if self._catalog.activity.sums.through > end:
            self._change(lambda trail, _: self._settling(trail).rebuild(start))

    def is_due(self, through: int) -> bool:
        """Whether to settle before a window closes: a server holds every payment that is not."""
        state = self._catalog.activity
        waiting = (f for f in state.files if f.kind == "payments")
        rows = sum(f.rows for f in waiting if state.sums.through < f.latest < through)
        is_stale = state.sums.exclusions != self._logs.commits.state.exclusions
        return state.layout is not None and (rows >= PAYMENTS_AT_A_TIME or is_stale)

    def foresee(self, rows: pa.Table) -> None:
        """Publishes payments that will land later, and then count as copies."""
        self.publish()
        if layout := self._catalog.activity.layout:
            self._change(lambda trail, door: self._add(trail, door, [News.of(rows, layout)]))

    def register(self, history: Callable[[ActivityLayout], News], through: int) -> None:
        """Adds a file's payments and labels, which are older than what has been settled."""

        def work(trail: Trail, door: Door) -> None:
            if not self._is_laid_out():
                self._lay_out(trail, door, may_drop=False)
            news = history(trail.layout)
            take_out(trail, news.payments[news.payments["kind"] != WITH_ID])
            add(trail, news, partial(self._finder.of, self._catalog), door, self._memory, 0)
            self._settling(trail).rebuild(max(through, trail.state.sums.through))

        self._change(work)

    @property
    def _catalog(self) -> Catalog:
        return self._logs.ingest.state.catalog

    def _is_laid_out(self) -> bool:
        """A model that was registered meanwhile may have brought an entity, which then stays."""
        found, wanted = self._catalog.activity.layout, self._wanted
        if found is None or wanted is None:
            return wanted is None
        return replace(found, keys=tuple(k for k in found.keys if k in wanted.keys)) == wanted

    def _lay_out(self, trail: Trail, door: Door, may_drop: bool = True) -> None:
        old, wanted = trail.state, self._wanted
        if old.layout == wanted:
            return
        if not (wanted and old.layout and wanted.secret == old.layout.secret):
            sums = Sums(exclusions=self._logs.commits.state.exclusions)
            trail.state = ActivityState(wanted, (), sums, 0, old.batch, old.edition + 1)
            return
        keys = wanted.keys if may_drop else tuple(sorted({*wanted.keys, *old.layout.keys}))
        trail.update(layout=replace(wanted, keys=keys))
        is_changed = replace(old.layout, placeholders=wanted.placeholders) != trail.layout
        if old.layout.placeholders != wanted.placeholders:
            is_changed |= respell(trail, old.layout, self._catalog, self._workers)
        # The landed rows have what the trail lacks: a new entity, or a word that is a key again.
        has_fewer_words = not set(old.layout.placeholders or ()) <= set(wanted.placeholders or ())
        if has_fewer_words or not set(keys) <= set(old.layout.keys):
            restate(trail, self._catalog, self._workers, door, self._config)
        elif not is_changed:
            trail.update(edition=trail.state.edition + 1)
            return
        self._settling(trail).rebuild(columns_from=first_landed(self._catalog))

    def _publish(self, through: int, trail: Trail, door: Door) -> None:
        done = trail.state.published
        with self._logs.ingest.lock:
            waiting = self._catalog.landed_after(done)
            ingest = self._logs.ingest.state
        # A file that has been merged since `through` has a later entry, and older rows.
        if done < through and waiting:
            last = in_groups(waiting, GROUP_ROWS)[0][-1].entry
            files = [listed for listed in waiting if listed.entry <= last]
            self._add(trail, door, news_in(files, self._workers, trail, done))
            trail.update(published=last)
        # The partitions' times are those of all that has landed, so servers must have all of it.
        if not waiting or waiting[-1].entry <= trail.state.published:
            read = ingest.progress(ingest.topic)
            trail.update(progress=progress_of(read, self._kafka_lag(read)) or trail.state.progress)

    def _add(self, trail: Trail, door: Door, parts: Iterable[News]) -> None:
        trail.update(batch=trail.state.batch + 1)
        registered_until = self._logs.commits.state.progress.registered_until
        landed = partial(self._finder.of, self._catalog)
        for news in parts:
            news = news.without_unnamed(before=registered_until)
            add(trail, news, landed, door, self._memory, trail.state.batch)

    def _settle(self, through: int, trail: Trail, _: Door) -> None:
        settling = self._settling(trail)
        if trail.state.sums.exclusions != settling.guard.exclusions:
            settling.rebuild()
        sums = trail.state.sums
        late = trail.files("payments", end=sums.through - 1)
        if through > sums.through or any(listed.batch > sums.batch for listed in late):
            settling.advance(max(through, sums.through))

    def _settling(self, trail: Trail) -> Settling:
        guard = Guard.of(self._logs.commits.state, self._catalog, self._config)
        return Settling(trail, guard, self._config.retention.entity_keys)

    def _change(self, work: Callable[[Trail, Door], None]) -> bool:
        """Does the work on a copy of the state, until it is logged. False if it changed nothing."""
        logs = self._logs
        while True:
            (door, begun_at), before = logs.door(), self._catalog.activity
            trail = Trail(logs.store, before, self._workers.on_progress)
            trail.keep_cached()
            try:
                work(trail, door)
                if trail.state == before:
                    return False
                change = ActivityChange.between(before, trail.state)
                if logs.append(Ingested(activity=change, begun_at=begun_at), self._trainer):
                    break
            except DamageError:
                logs.store.delete(trail.written)
                # Maintenance may only have merged a file away.
                if logs.ingest.refresh().removed_at <= begun_at:
                    raise
            logs.store.delete(trail.written)
        if change.removed or change.sums:
            logs.store.delete(f.path for f in before.stored_files() - trail.state.stored_files())
        trail.tidy()
        return True
