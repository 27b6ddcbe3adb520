"""The trainer: it takes a store over, and runs its loop again after each fault that passes."""

import shutil
import threading
import time
from contextlib import suppress
from functools import partial

import structlog
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from connectors.errors import StreamtrainError, UsageError
from connectors.spark.session import check_running, root_cause
from streamtrain.boosting.engines.selection import engine_on
from streamtrain.boosting.engines.slots import check_allocation, check_stream_slots
from streamtrain.config.settings import Config
from streamtrain.errors import DamageError, Fenced, NewerFormat, RecordsLost
from streamtrain.features.aggregates.publisher import Publisher
from streamtrain.ingest.landing import LandingWriter
from streamtrain.ingest.offset_poller import OffsetPoller, Topics, fetch_topics
from streamtrain.ingest.offsets import log_baselines, resume_offsets
from streamtrain.ingest.query import IngestQuery
from streamtrain.learning.learner import Learner
from streamtrain.learning.policy import Policy
from streamtrain.learning.schedule import Schedule
from streamtrain.records.keys import hash_text
from streamtrain.records.schema import Schema
from streamtrain.registry.mlflow_mirror import check_installed, mirroring
from streamtrain.registry.models import ArtifactCache
from streamtrain.store.commits.entries import TrainerStarted
from streamtrain.store.logs import StoreLogs
from streamtrain.trainer.consumer_group import reporting_offsets
from streamtrain.trainer.deadline import DeadlineEngine, Stopping
from streamtrain.trainer.heartbeat import Heartbeat
from streamtrain.trainer.housekeeping import Housekeeper
from streamtrain.trainer.lag_watch import LagWatch
from streamtrain.trainer.metrics import TrainerMetrics
from streamtrain.trainer.online_filling import fill_online_store, filling_online_store
from streamtrain.trainer.publishing import publishing
from streamtrain.trainer.recovery import Recovery
from streamtrain.trainer.scheduler import StepScheduler
from streamtrain.trainer.spark_workers import SparkWorkers
from streamtrain.trainer.stream_clock import IdleTracker, StreamClock
from streamtrain.trainer.waiting import waiting_for

# A commit wakes the loop at once. This bounds how late it sees a stop.
_IDLE_WAIT_SECONDS = 0.25
_FATAL = (DamageError, Fenced, NewerFormat, RecordsLost, UsageError)

log = structlog.get_logger()


class Trainer:
    """Building one checks the config against the store, and changes nothing."""

    def __init__(self, config: Config, logs: StoreLogs) -> None:
        self._config, self._kafka, self._logs = config, config.require_kafka(), logs
        self._policy, self._schedule = Policy.of(config), Schedule.of(config.window)
        self._engine_name = config.training.engine_name
        self._policy.check_engine(self._engine_name)
        check_allocation(config.spark.settings())
        check_installed(config)
        self.workers = self._policy.workers
        self._started = TrainerStarted.of(config)
        logs.check_settings(self._started, self._kafka.topic)
        self.heartbeat = Heartbeat(config.metrics.stall_after.total_seconds())
        self.metrics = TrainerMetrics(config, logs, self.heartbeat)
        # Several stores may share a checkpoint_dir.
        self._scratch = config.scratch_dir / f"run-{hash_text(str(config.store)):016x}"

    def run(self, spark: SparkSession, stop: threading.Event, once: bool) -> None:
        """Until `stop` is set, or with `once` until all that is in Kafka now has been learned."""
        logs = self._logs
        # Whatever can fail comes first, so that a healthy trainer is not fenced for nothing.
        if self._engine_name != "local":
            check_stream_slots(spark, self.workers)
        logs.store.ensure()
        logs.store.check_writable()
        resume_offsets(logs.ingest.state, fetch_topics(self._config))
        self._number = logs.announce(self._started, self._kafka.topic)
        with mirroring(self._config, once), reporting_offsets(self._config, logs):
            self._run_until_done(spark, stop, once)

    def _run_until_done(self, spark: SparkSession, stop: threading.Event, once: bool) -> None:
        recovery = Recovery(self._config, self._logs, stop, self.heartbeat.beat, waits=not once)
        while not stop.is_set():
            try:
                with suppress(Stopping):
                    self._run_from_the_logs(spark, stop, once)
                return
            except _FATAL:
                raise
            except (StreamtrainError, OSError) as fault:
                check_running(spark)
                recovery.after(fault)
            except (Py4JError, PySparkException) as fault:
                check_running(spark)
                recovery.after(StreamtrainError(f"Spark failed: {root_cause(fault)}"))

    def _run_from_the_logs(self, spark: SparkSession, stop: threading.Event, once: bool) -> None:
        logs, number, news = self._logs, self._number, threading.Event()
        self._refresh()
        topics, cache = fetch_topics(self._config), ArtifactCache(logs.store)
        log_baselines(logs, topics, number)

        def on_news() -> None:
            publish()
            news.set()

        poller = OffsetPoller(self._config, topics, on_news)
        lag_watch = LagWatch(self._kafka.topic, lambda: poller.latest)
        idleness = IdleTracker(self._config.window.idle_after.total_seconds())
        clock = StreamClock(self._config, logs, poller, idleness, once)
        schema = cache.row_schema(self._started.schema, logs.commits.state)
        writer = LandingWriter.of(self._config, schema)
        query = IngestQuery(self._kafka, topics, writer, logs, number, self.heartbeat.batch)
        learner = self._learner(spark, cache, schema, query, stop)
        housekeeper = Housekeeper(self._config, logs, learner.workers, number)
        publisher = Publisher(self._config, logs, learner.workers, number, kafka_lag=lag_watch)

        shutil.rmtree(self._scratch / "query", ignore_errors=True)
        with (
            publishing(publisher) as publish,
            filling_online_store(
                self._config, logs, learner.workers, self.metrics.observe_online_store
            ),
            query.running(spark, self._scratch / "query" / str(number), once, on_news),
            poller,
            self.metrics.running(poller),
        ):
            log.info(
                "training", topic=self._kafka.topic, windows=logs.commits.state.progress.windows
            )
            scheduler = StepScheduler(
                learner, logs, clock, number, self.metrics.observe_fit, publisher
            )
            did_work, refresh_at = True, 0.0
            while not stop.is_set():
                news.clear()
                self.heartbeat.beat()
                read_everything = query.has_finished()
                if did_work or read_everything or time.monotonic() >= refresh_at:
                    self._refresh(poller.latest.topics)
                    refresh_at = time.monotonic() + logs.store.idle_poll_seconds
                housekeeper.erase(may_rest=not read_everything)
                did_work = scheduler.run_next(read_everything)
                self.metrics.is_blocked = scheduler.damage is not None
                housekeeper.maintain()
                if read_everything and not did_work:
                    lag_watch.is_last_word = True
                    publisher.publish()
                    fill_online_store(self._config, logs, learner.workers)
                    self._warn_if_blocked(poller.latest.topics)
                    return
                news.wait(0 if did_work else _IDLE_WAIT_SECONDS)

    def _warn_if_blocked(self, topics: Topics) -> None:
        if any(topic.blocked for topic in topics.values()):
            logs = self._logs
            awaited = waiting_for(self._config, logs.commits.state, logs.ingest.state, topics)
            log.warning("an open transaction has left records unread", waiting_for=awaited)

    def _refresh(self, seen: Topics | None = None) -> None:
        """Raises if a later trainer has the store, or one of the topics `seen` is a new one."""
        self._logs.refresh()
        self._logs.check_owner(self._number)
        ingest = self._logs.ingest.state
        if seen and not all(ingest.progress(n).is_of(t.id) for n, t in seen.items()):
            resume_offsets(ingest, fetch_topics(self._config))

    def _learner(
        self,
        spark: SparkSession,
        cache: ArtifactCache,
        row_schema: Schema,
        query: IngestQuery,
        stop: threading.Event,
    ) -> Learner:
        def check_health() -> None:
            self.heartbeat.beat()
            query.has_finished()

        files_read = spark.sparkContext.accumulator(0)
        self.heartbeat.progress = lambda: files_read.value
        given = (cache.store, self._schedule.size, row_schema, partial(files_read.add, 1))
        workers = SparkWorkers(*given, context=spark.sparkContext)
        engine = engine_on(spark, self._engine_name, self._scratch / "fits")
        on_failure = self.metrics.fit_failures.inc
        watched = DeadlineEngine(engine, self._config.training, stop, check_health, on_failure)
        return Learner(self._policy, watched, workers, cache, row_schema)
