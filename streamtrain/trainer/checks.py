"""What `check` looks at: whatever would otherwise fail late, or hang."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from importlib import metadata
from itertools import chain
from typing import Any

import msgspec
import xgboost
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from connectors.errors import BrokerError, JavaError, StoreError, StreamtrainError
from connectors.jars import check_jar_names, ensure_jars, pinned_jars
from connectors.java import find_java
from connectors.kafka.access import KafkaAccess
from connectors.kafka.admin import Topic
from connectors.kafka.consumer import read_range
from connectors.kafka.registry import SchemaRegistry
from connectors.kafka.wire_format import HEADER, check_schema_of
from connectors.openmp import has_openmp, openmp_environment
from connectors.spark.session import borrowed_session, root_cause
from streamtrain.boosting.engines.slots import check_allocation, check_stream_slots
from streamtrain.config.kafka import KafkaSettings, SaslSettings
from streamtrain.config.settings import Config
from streamtrain.features.aggregates.online_store import online_access
from streamtrain.ingest.offset_poller import fetch_topics
from streamtrain.ingest.offsets import resume_offsets
from streamtrain.learning.policy import Policy
from streamtrain.registry.mlflow_mirror import check_mlflow
from streamtrain.store import paths
from streamtrain.store.backends import Store, open_store
from streamtrain.store.commits.entries import TrainerStarted
from streamtrain.store.logs import StoreLogs
from streamtrain.trainer.process import spark_settings

_BROKER_TIMEOUT_SECONDS = 5
_EXECUTORS_TIMEOUT_MS = 45_000
# The last offsets may hold only the markers of transactions.
_RECORDS_TRIED = 10


class CheckResult(msgspec.Struct, frozen=True):
    check: str
    ok: bool
    detail: str


def run_checks(config: Config) -> Iterator[CheckResult]:
    policy, settings = Policy.of(config), config.spark.settings()
    policy.check_engine(config.training.engine_name)
    for_spark: dict[str, Callable[[], str]] = {
        "java": lambda: str(find_java()),
        "versions": _versions,
        "jars": partial(_jars, settings),
        "libgomp": lambda: "lent by XGBoost's wheel" if openmp_environment() else "installed",
        "allocation": partial(_allocation, settings),
        "store": partial(_store, config),
    }
    findings = []
    for name, check in for_spark.items():
        findings.append(_finding(name, check))
        yield findings[-1]
    if config.kafka:
        yield from _on_kafka(config)
    if config.serving.online_store:
        yield _finding("online store", partial(_online_store, config))
    if config.mlflow:
        yield _finding("mlflow", partial(check_mlflow, config))
    if all(finding.ok for finding in findings):
        yield from _on_spark(config, policy.workers)


def _finding(name: str, check: Callable[[], str]) -> CheckResult:
    try:
        return CheckResult(name, True, check())
    except (StreamtrainError, OSError) as error:
        return CheckResult(name, False, str(error))
    except (Py4JError, PySparkException) as error:
        advice = "check spark.master, and that executors have this streamtrain installed"
        return CheckResult(name, False, f"{root_cause(error)}: {advice}")


def _versions() -> str:
    pinned = {jar.artifact.partition("_")[0]: jar.version for jar in pinned_jars("spark")}
    installed = {
        "xgboost": (xgboost.__version__, pinned["xgboost4j-spark"]),
        "pyspark": (metadata.version("pyspark"), pinned["spark-sql-kafka-0-10"]),
    }
    for package, (found, wanted) in installed.items():
        if found != wanted:
            raise JavaError(
                f"{package} is {found} and its jar {wanted}: install {package} {wanted}"
            )
    return ", ".join(f"{package} {found}" for package, (found, _) in installed.items())


def _jars(settings: dict[str, str]) -> str:
    check_jar_names(settings)
    jars = ensure_jars("spark")
    return f"{len(jars)} in {jars[0].parent}"


def _allocation(settings: dict[str, str]) -> str:
    check_allocation(settings)
    return "static"


def _store(config: Config) -> str:
    logs = StoreLogs(open_store(config.store))
    logs.check_settings(TrainerStarted.of(config), config.kafka.topic if config.kafka else None)
    logs.store.ensure()
    logs.store.check_writable()
    return f"{config.store} is writable, with {logs.commits.state.versions.count} versions"


def _online_store(config: Config) -> str:
    access = online_access(config.serving)
    with access.explained_errors(), closing(access.client(_BROKER_TIMEOUT_SECONDS)) as client:
        client.exists("streamtrain:")
    return f"{access.url} answers"


def _on_kafka(config: Config) -> Iterator[CheckResult]:
    kafka = config.require_kafka()
    newest: dict[str, bytes] = {}
    if kafka.sasl and kafka.sasl.token_url:
        yield _finding("issuer", partial(_issuer, kafka.sasl))
    yield _finding("kafka", partial(_kafka, config, newest))
    if kafka.schema_registry:
        yield _finding("registry", partial(_registry, kafka, newest))


def _issuer(sasl: SaslSettings) -> str:
    sasl.login().python_options()
    return f"gives {sasl.client_id} a token"


def _kafka(config: Config, newest: dict[str, bytes]) -> str:
    """Puts a recent record of each topic in `newest`. To describe a topic is not yet to read it."""
    topics = fetch_topics(config, _BROKER_TIMEOUT_SECONDS)
    if absent := [name for name in config.topics if name not in topics]:
        raise BrokerError(
            f"there is no topic {' or '.join(absent)}: create it, or run `streamtrain produce`"
        )
    access = config.require_kafka().access()
    access.java_options()
    for name, topic in topics.items():
        for record in _last_records(access, name, topic):
            if record.value:
                newest[name] = (dict(record.headers).get(HEADER) or b"") + record.value
    with suppress(StoreError):  # the store has a finding of its own
        resume_offsets(StoreLogs(open_store(config.store)).ingest.state, topics)
    return ", ".join(f"{name} has {len(t.end_offsets)} partitions" for name, t in topics.items())


def _last_records(access: KafkaAccess, name: str, topic: Topic) -> Iterator[Any]:
    firsts, ends = topic.first_offsets, topic.end_offsets
    fullest = max(ends, key=lambda partition: ends[partition] - firsts[partition])
    start = max(firsts[fullest], ends[fullest] - _RECORDS_TRIED)
    if start < ends[fullest]:
        yield from chain.from_iterable(read_range(access, name, fullest, start, ends[fullest]))


def _registry(kafka: KafkaSettings, newest: dict[str, bytes]) -> str:
    registry = kafka.registry()
    assert registry is not None
    registry.check_access()
    for topic, record in newest.items():
        check_schema_of(record, registry, topic)
    return f"{registry.url} answers"


def _on_spark(config: Config, workers: int) -> Iterator[CheckResult]:
    session = borrowed_session(workers, spark_settings(config), config.scratch_dir / "spark.log")
    with ExitStack() as stack:

        def slots() -> str:
            check_stream_slots(stack.enter_context(session), workers, _EXECUTORS_TIMEOUT_MS)
            return f"enough for {workers} workers, and for ingest beside them"

        yield (finding := _finding("slots", slots))
        if finding.ok:
            yield _finding("executors", partial(_executors, config, workers))


def _executors(config: Config, workers: int) -> str:
    store = open_store(config.store)
    registry = config.kafka.registry() if config.kafka else None
    spark, probe = SparkSession.active(), paths.probe()
    store.create(probe, b"probe")
    try:
        tasks = spark.sparkContext.parallelize(range(workers + 1), workers + 1).barrier()
        faults = tasks.mapPartitions(
            partial(_look_from_an_executor, store, registry, probe, xgboost.__version__)
        ).collect()
    finally:
        store.delete([probe])
    if faults:
        raise StoreError(faults[0])
    return "they reach the store, and have the same XGBoost"


def _look_from_an_executor(
    store: Store, registry: SchemaRegistry | None, probe: str, version: str, _: object
) -> Iterator[str]:
    if xgboost.__version__ != version:
        yield f"an executor has XGBoost {xgboost.__version__}: install {version} there"
    if not has_openmp():
        yield "an executor lacks libgomp: apt-get install libgomp1"
    try:
        store.get(probe)
        store.check_writable()
    except StreamtrainError as error:
        yield f"an executor cannot reach the store ({error}); use a bucket, or mount it there"
    try:
        if registry:
            registry.check_access()
    except StreamtrainError as error:
        yield f"on an executor, {error}"
