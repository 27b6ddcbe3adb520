"""The trainer's loop: ingest runs on Spark's thread while this one steps through windows."""

import shutil
import threading

import structlog
from pyspark.sql import SparkSession

from connectors.topics import Topic
from streamtrain.boosting.engine import Engine
from streamtrain.boosting.local import LocalEngine
from streamtrain.config.settings import Config
from streamtrain.errors import Fenced
from streamtrain.learning.policy import Policy
from streamtrain.learning.step import WindowStep
from streamtrain.ml.engine import XGBoost4JEngine
from streamtrain.records.keys import hash_text
from streamtrain.records.schema import Schema
from streamtrain.records.times import iso, micros
from streamtrain.registry.entries import StepPlanned, TrainerStarted, Window, WindowCommitted
from streamtrain.stream.clock import Activity, stream_clock
from streamtrain.stream.ingest_log import ingest_log
from streamtrain.stream.landing import Lander
from streamtrain.stream.ledger import Ledger
from streamtrain.stream.metrics import TrainerMetrics
from streamtrain.stream.query import IngestQuery
from streamtrain.stream.steps import StepRunner
from streamtrain.stream.watch import Sighting, TopicWatch

# A commit wakes the loop at once. This bounds how late it sees a stop or an idle partition.
_IDLE_WAIT_SECONDS = 0.25

log = structlog.get_logger()


class Trainer:
    """Building one checks the config against the store, and changes nothing."""

    def __init__(self, config: Config, ledger: Ledger) -> None:
        self._config, self._kafka, self._ledger = config, config.require_kafka(), ledger
        self.policy = Policy.of(config)
        engine_class = LocalEngine if config.training.engine == "local" else XGBoost4JEngine
        for recipe in (self.policy.cold, self.policy.warm):
            engine_class.check(recipe.parameters)
        self._started = TrainerStarted(Schema.of(config), micros(config.window.size))
        ledger.check_settings(self._started)
        self.metrics = TrainerMetrics(config.name, self._kafka.topic, ledger)
        self._activity = Activity(config.window.idle_after.total_seconds())
        # Several stores may share a checkpoint_dir.
        self._scratch = config.scratch_dir / f"run-{hash_text(str(config.store)):016x}"

    def run(self, spark: SparkSession, topic: Topic, stop: threading.Event, once: bool) -> None:
        """Until `stop` is set, or with `once` until all that is in Kafka now has been learned."""
        ledger, landed = self._ledger, threading.Event()
        ledger.resume_offsets(self._kafka.topic, topic)  # fail before fencing a healthy trainer
        trainer = ledger.announce(self._started)
        step = WindowStep(
            self._started.schema, self._config.training, self.policy, self._engine(spark)
        )
        runner = StepRunner(spark.sparkContext, ledger.store, step)
        query = self._query(trainer, topic)
        query.start(spark, once, on_commit=landed.set)
        log.info("training", topic=self._kafka.topic, windows_done=ledger.registry.state.windows)
        try:
            with TopicWatch(self._kafka, topic) as watch, self.metrics.running(watch):
                while not stop.is_set():
                    landed.clear()
                    read_everything = query.has_finished()
                    ledger.refresh()
                    if ledger.registry.state.trainer != trainer:
                        raise Fenced
                    ledger.check_topic(self._kafka.topic, watch.latest.topic)
                    if plan := self._next_plan(watch.latest, read_everything):
                        self._step(trainer, plan, runner)
                    elif read_everything:
                        return
                    else:
                        landed.wait(_IDLE_WAIT_SECONDS)
        finally:
            query.stop()
            ledger.refresh()

    def _engine(self, spark: SparkSession) -> Engine:
        if self._config.training.engine == "local":
            return LocalEngine()
        return XGBoost4JEngine(spark, self._scratch / "fits")

    def _query(self, trainer: int, topic: Topic) -> IngestQuery:
        ledger = self._ledger
        shutil.rmtree(self._scratch / "query", ignore_errors=True)
        return IngestQuery(
            self._kafka,
            topic.id,
            ledger.resume_offsets(self._kafka.topic, topic),
            Lander(ledger.store, self._started.schema, self._started.window_size),
            ingest_log(ledger.store, ledger.ingest.entries),
            self._scratch / "query" / str(trainer),
        )

    def _next_plan(self, sighting: Sighting, read_everything: bool) -> StepPlanned | None:
        ledger, topic = self._ledger, sighting.topic
        if interrupted := ledger.registry.state.open_plan:
            return interrupted
        active = self._activity.active(topic.end_offsets, ledger.lags(topic), sighting.at)
        clock = stream_clock(ledger.ingest.clocks, () if read_everything else active)
        start = ledger.backlog.next_window()
        if start is None or clock is None:
            return None
        end = start + self._started.window_size
        window = Window(start, end, matures=end + micros(self._config.window.label_delay))
        if clock < window.matures:
            return None
        return StepPlanned(window, ledger.ingest.entries, dict(ledger.ingest.offsets))

    def _step(self, trainer: int, plan: StepPlanned, runner: StepRunner) -> None:
        registry = self._ledger.registry
        # 1. Record what the step will read, so that a retry reads the same.
        if registry.state.open_plan is None:
            registry.append_as(trainer, plan)
        # 2. Learn, and write the immutable files.
        commit = runner.run(plan, self._ledger.backlog.portions_for(plan), registry.state)
        # 3. Commit. Servers see the version from here on.
        registry.append_as(trainer, commit)
        if commit.version:
            self.metrics.observe_fit(commit.version.fit)
        _log_commit(commit)


def _log_commit(commit: WindowCommitted) -> None:
    version = commit.version
    log.info(
        commit.reason,
        window=iso(commit.plan.window.start),
        rows=commit.counts.rows,
        auc=commit.quality.auc and round(commit.quality.auc, 4),
        version=version.number if version else None,
        fit_seconds=version.fit.seconds if version else None,
    )
