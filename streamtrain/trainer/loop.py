"""The trainer: it takes a store over, and runs its loop again after each fault that passes."""

import shutil
import threading
from contextlib import suppress
from functools import partial

import structlog
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from connectors.errors import StreamtrainError, UsageError
from connectors.kafka.admin import Cluster
from connectors.spark.session import check_running, root_cause
from streamtrain.boosting.engines.selection import check_engine, engine_on, workers_for
from streamtrain.boosting.engines.slots import check_allocation, check_stream_slots
from streamtrain.config.settings import Config
from streamtrain.errors import Fenced, NewerFormat, RecordsLost
from streamtrain.ingest.landing import Lander
from streamtrain.ingest.offset_poller import Topics, TopicWatch, describe_topics
from streamtrain.ingest.offsets import is_same_topic, resume_offsets
from streamtrain.ingest.query import IngestQuery
from streamtrain.learning.learner import Learner
from streamtrain.learning.policy import Policy
from streamtrain.learning.schedule import Schedule
from streamtrain.records.keys import hash_text
from streamtrain.records.schema import Schema
from streamtrain.registry.cache import Shelf
from streamtrain.store.commits.entries import TrainerStarted
from streamtrain.store.logs import Ledger
from streamtrain.store.tables import read_table
from streamtrain.store.workers import LocalWorkers
from streamtrain.trainer.deadline import Stopping, WatchedEngine
from streamtrain.trainer.heartbeat import Heartbeat
from streamtrain.trainer.housekeeping import Housekeeper
from streamtrain.trainer.metrics import TrainerMetrics
from streamtrain.trainer.recovery import Recovery
from streamtrain.trainer.scheduler import Stepper
from streamtrain.trainer.spark_workers import SparkWorkers
from streamtrain.trainer.stream_clock import Activity, Progress

# A commit wakes the loop at once. This bounds how late it sees a stop.
_IDLE_WAIT_SECONDS = 0.25
_FINAL = (Fenced, NewerFormat, RecordsLost, UsageError)

log = structlog.get_logger()


class Trainer:
    """Building one checks the config against the store, and changes nothing."""

    def __init__(self, config: Config, ledger: Ledger) -> None:
        self._config, self._kafka, self._ledger = config, config.require_kafka(), ledger
        self._policy, self._schedule = Policy.of(config), Schedule.of(config.window)
        self._engine_name = config.training.engine_name
        check_engine(self._engine_name, self._policy.recipes.all, config)
        check_allocation(config.spark.settings())
        self.workers = workers_for(self._policy.recipes.all)
        self._started = TrainerStarted.of(config)
        ledger.check_settings(self._started, self._kafka.topic)
        self.heartbeat = Heartbeat(config.metrics.stall_after.total_seconds())
        self.metrics = TrainerMetrics(config.name, ledger, self.heartbeat)
        # Several stores may share a checkpoint_dir.
        self._scratch = config.scratch_dir / f"run-{hash_text(str(config.store)):016x}"

    def run(self, spark: SparkSession, stop: threading.Event, once: bool) -> None:
        """Until `stop` is set, or with `once` until all that is in Kafka now has been learned."""
        ledger = self._ledger
        # Whatever can fail comes first, so that a healthy trainer is not fenced for nothing.
        if self._engine_name != "local":
            check_stream_slots(spark, self.workers)
        ledger.store.ensure()
        ledger.store.check_writable()
        resume_offsets(ledger.ingest, self._describe_topics())
        self._number = ledger.announce(self._started, self._kafka.topic)
        recovery = Recovery(self._config, ledger, stop, self.heartbeat.beat, waits=not once)
        while not stop.is_set():
            try:
                with suppress(Stopping):
                    self._run_from_the_logs(spark, stop, once)
                return
            except _FINAL:
                raise
            except (StreamtrainError, OSError) as fault:
                check_running(spark)
                recovery.after(fault)
            except (Py4JError, PySparkException) as fault:
                check_running(spark)
                recovery.after(StreamtrainError(f"Spark failed: {root_cause(fault)}"))

    def _run_from_the_logs(self, spark: SparkSession, stop: threading.Event, once: bool) -> None:
        ledger, news = self._ledger, threading.Event()
        ledger.refresh()
        ledger.check_owner(self._number)
        topics, shelf = self._describe_topics(), Shelf(ledger.store)
        lander = Lander.of(
            self._config, shelf.row_schema(self._started.schema, ledger.registry.state)
        )
        housekeeper = Housekeeper(self._config, ledger, lander, self._number)
        query = IngestQuery(self._kafka, topics, lander, ledger, self._number, self.heartbeat)
        learner = self._learner(spark, shelf, lander.schema, query, stop)
        shutil.rmtree(self._scratch / "query", ignore_errors=True)
        checkpoint = self._scratch / "query" / str(self._number)
        with (
            query.running(spark, checkpoint, once, on_commit=news.set),
            TopicWatch(self._kafka, topics, news.set) as watch,
            self.metrics.running(watch),
        ):
            log.info("training", topic=self._kafka.topic, windows=ledger.registry.state.windows)
            activity = Activity(self._config.window.idle_after.total_seconds())
            progress = Progress(self._kafka, ledger, watch, activity, once)
            stepper = Stepper(learner, ledger, progress, self._number, self.metrics.observe_fit)
            while not stop.is_set():
                news.clear()
                self.heartbeat.beat()
                read_everything = query.has_finished()
                ledger.refresh()
                ledger.check_owner(self._number)
                seen = watch.latest.topics
                if not all(is_same_topic(ledger.ingest.progress(n), t) for n, t in seen.items()):
                    resume_offsets(ledger.ingest, self._describe_topics())
                did_work = stepper.do_what_is_due(read_everything)
                housekeeper.tidy()
                if read_everything and not did_work:
                    return
                news.wait(0 if did_work else _IDLE_WAIT_SECONDS)

    def _describe_topics(self) -> Topics:
        with Cluster(self._kafka.access()) as cluster:
            return describe_topics(cluster, self._kafka)

    def _learner(
        self,
        spark: SparkSession,
        shelf: Shelf,
        row_schema: Schema,
        query: IngestQuery,
        stop: threading.Event,
    ) -> Learner:
        def keep_watch() -> None:
            self.heartbeat.beat()
            query.has_finished()

        read = partial(read_table, self._ledger.store)
        local = LocalWorkers(read, self._schedule.size, row_schema)
        engine = engine_on(spark, self._engine_name, self._scratch / "fits")
        on_failure = self.metrics.fit_failures.inc
        watched = WatchedEngine(engine, self._config.training, stop, keep_watch, on_failure)
        return Learner(
            self._policy, watched, SparkWorkers(spark.sparkContext, local), shelf, row_schema
        )
