"""The trainer's loop: ingest runs on Spark's thread while this one steps through windows."""

import shutil
import threading
from functools import partial

import structlog
from pyspark.sql import SparkSession

from streamtrain.config.settings import Config
from streamtrain.errors import Fenced
from streamtrain.learning.drift import close_window
from streamtrain.learning.learner import Learner
from streamtrain.learning.policy import Policy
from streamtrain.learning.schedule import Schedule
from streamtrain.learning.step import WindowStep
from streamtrain.learning.workers import LocalWorkers
from streamtrain.ml.engines import check_engine, engine_on, workers_for
from streamtrain.records.keys import hash_text
from streamtrain.records.schema import Schema
from streamtrain.records.times import EARLIEST, iso
from streamtrain.registry.entries import StepPlanned, TrainerStarted, WindowCommitted
from streamtrain.registry.shelf import Shelf
from streamtrain.registry.tables import read_table
from streamtrain.stream.ingest_log import ingest_log
from streamtrain.stream.landing import Lander
from streamtrain.stream.ledger import Ledger
from streamtrain.stream.metrics import TrainerMetrics
from streamtrain.stream.progress import Activity, Progress
from streamtrain.stream.query import IngestQuery
from streamtrain.stream.spark_workers import SparkWorkers
from streamtrain.stream.watch import Topics, TopicWatch

# A commit wakes the loop at once. This bounds how late it sees a stop.
_IDLE_WAIT_SECONDS = 0.25

log = structlog.get_logger()


class Trainer:
    """Building one checks the config against the store, and changes nothing."""

    def __init__(self, config: Config, ledger: Ledger) -> None:
        self._config, self._kafka, self._ledger = config, config.require_kafka(), ledger
        self._policy, self._schedule = Policy.of(config), Schedule.of(config.window)
        self._engine_name = config.training.engine or "xgboost4j"
        fits = [recipe.parameters for recipe in self._policy.recipes.all]
        check_engine(self._engine_name, fits)
        self.workers = workers_for(fits)
        self._started = TrainerStarted(Schema.of(config), self._schedule.size)
        ledger.check_settings(self._started, self._kafka.topic)
        self.metrics = TrainerMetrics(config.name, ledger)
        # Several stores may share a checkpoint_dir.
        self._scratch = config.scratch_dir / f"run-{hash_text(str(config.store)):016x}"

    def run(self, spark: SparkSession, topics: Topics, stop: threading.Event, once: bool) -> None:
        """Until `stop` is set, or with `once` until all that is in Kafka now has been learned."""
        ledger, news = self._ledger, threading.Event()
        ledger.resume_offsets(topics)  # fail before fencing a healthy trainer
        self._number = ledger.announce(self._started, self._kafka.topic)
        self._learner = self._learner_on(spark)
        query = self._query(topics)
        query.start(spark, once, on_commit=news.set)
        log.info("training", topic=self._kafka.topic, windows_done=ledger.registry.state.windows)
        try:
            with TopicWatch(self._kafka, topics, news.set) as watch, self.metrics.running(watch):
                idle_after = self._config.window.idle_after.total_seconds()
                progress = Progress(self._kafka, ledger, watch, Activity(idle_after))
                while not stop.is_set():
                    news.clear()
                    read_everything = query.has_finished()
                    ledger.refresh()
                    if ledger.registry.state.trainer != self._number:
                        raise Fenced
                    ledger.check_topics(watch.latest.topics)
                    if not self._do_what_is_due(progress, once, read_everything):
                        if read_everything:
                            return
                        news.wait(_IDLE_WAIT_SECONDS)
        finally:
            query.stop()
            ledger.refresh()

    def _learner_on(self, spark: SparkSession) -> Learner:
        store = self._ledger.store
        local = LocalWorkers(partial(read_table, store), self._schedule.size)
        workers = SparkWorkers(spark.sparkContext, local, len(self._started.schema.features))
        engine = engine_on(spark, self._engine_name, self._scratch / "fits")
        return Learner(self._policy, engine, workers, Shelf(store))

    def _query(self, topics: Topics) -> IngestQuery:
        ledger, started = self._ledger, self._started
        shutil.rmtree(self._scratch / "query", ignore_errors=True)
        return IngestQuery(
            self._kafka,
            {name: topic.id for name, topic in topics.items()},
            ledger.resume_offsets(topics),
            Lander(ledger.store, started.schema, started.window_size, self._kafka.label_topic),
            ingest_log(ledger.store, ledger.ingest.entries),
            self._scratch / "query" / str(self._number),
        )

    def _do_what_is_due(self, progress: Progress, once: bool, read_everything: bool) -> bool:
        """False if nothing was."""
        ledger, learner = self._ledger, self._learner
        state, ingest = ledger.registry.state, ledger.ingest
        if state.open_plan:
            self._step(state.open_plan)
            return True
        if (clock := progress.clock(read_everything)) is None:
            return False
        if once and self._kafka.label_topic:
            # Labels may be in any order, and all that are there will soon have been read.
            labels_read_to = clock if read_everything else EARLIEST
        else:
            labels_read_to = progress.labels_read_to(clock)
        match self._schedule.due(ledger.inventory, state, clock, labels_read_to):
            case ("closed", window):
                closed = close_window(
                    window, ledger.inventory, learner.workers, state.lineup, learner.shelf
                )
                ledger.registry.append_as(self._number, closed)
            case ("matured", window):
                # Record what the step will read, so that a retry reads the same.
                offsets = {name: read.offsets for name, read in ingest.topics.items()}
                ledger.registry.append_as(
                    self._number, StepPlanned(window, ingest.entries, offsets)
                )
            case None:
                return False
        return True

    def _step(self, plan: StepPlanned) -> None:
        registry = self._ledger.registry
        commit = WindowStep(self._learner, plan, self._ledger.inventory, registry.state).run()
        # If an operator acted meanwhile, the plan stays open and the step runs again.
        if registry.append_as(self._number, commit):
            if commit.version:
                self.metrics.observe_fit(commit.version.fit)
            _log_commit(commit)
        self._learner.shelf.keep_in_use(registry.state)


def _log_commit(commit: WindowCommitted) -> None:
    version = commit.version
    is_alarming = commit.held or commit.self_released or (version and version.objection)
    (log.warning if is_alarming else log.info)(
        commit.reason,
        window=iso(commit.plan.window.start),
        rows=commit.counts.rows,
        auc=commit.quality.auc and round(commit.quality.auc, 4),
        version=version.number if version else None,
        fit_seconds=version.fit.seconds if version else None,
    )
