"""A real broker and a real Spark session each start once in a process, and serve all its tests."""

import gc
import itertools
import os
import random
from types import SimpleNamespace

import pytest
from hypothesis import Phase, settings

from connectors.kafka.broker import embedded_broker
from connectors.ports import free_port
from connectors.spark.session import shut_down, spark_session
from tests.payments import write_config

pytest.register_assert_rewrite("tests.system")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.register_profile("unshrunk", settings.get_profile("seeded"), phases=[Phase.generate])
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))

# These JVMs are too short-lived to repay the optimising compiler, a concurrent collector, or
# checking the bytecode of Spark's own jars.
os.environ["JAVA_TOOL_OPTIONS"] = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
# The tests' processes fill the cores already, and a library's idle threads spin.
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# Tests keep many records as dicts, which the collector would otherwise walk again and again.
gc.set_threshold(50_000)

_SERVICES = ("broker", "spark")
# Started first, so that no process is left with one of them at the end.
_SLOW_FILES = ("test_demo", "test_pods", "test_tutorial", "test_api_server", "test_mlflow")
# These start Java or an outside server for themselves, and not through a fixture here.
_NOT_QUICK = {*_SLOW_FILES, "test_alerts", "test_check", "test_cluster", "test_jars", "test_java"}
_NOT_QUICK |= {"test_chart", "test_checkpoints", "test_online_store", "test_kafka_outage"}
_NOT_QUICK |= {"test_object_store", "test_own_data", "test_secured_kafka"}
# These need neither, but are the slowest of the rest.
_NOT_QUICK |= {"test_sequences", "test_parts", "test_housekeeping", "test_delays", "test_facts"}
_NOT_QUICK |= {"test_backtest", "test_comparison", "test_everywhere", "test_register"}
_NOT_QUICK |= {"test_attack_or_wrong_labels", "test_restating", "test_auc_drift", "test_report"}
_NOT_QUICK |= {"test_redefining", "test_outcomes", "test_operations", "test_every_page"}
_topic_numbers = itertools.count()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests of one service share a process. The rest go, by file, to any process."""

    def group_of(item):
        needs = {*item.fixturenames, *(mark.name for mark in item.iter_markers())}
        return next((name for name in _SERVICES if name in needs), item.path.stem)

    first = {name: at for at, name in enumerate(_SERVICES + _SLOW_FILES)}
    items.sort(key=lambda item: first.get(group_of(item), len(first)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
        is_special = any(map(item.get_closest_marker, ("chaos", "clouds", "images", "minio")))
        if not (is_special or group_of(item) in _SERVICES or item.path.stem in _NOT_QUICK):
            item.add_marker(pytest.mark.quick)


@pytest.fixture(scope="session", autouse=True)
def _checkpoints_outside_the_users_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cache")
        patch.setattr("streamtrain.serving.activity.mapped_files.cache_dir", lambda: folder)
        yield


@pytest.fixture(autouse=True)
def _seeded_secrets(request):
    """A store's secret decides which payments are drawn, so a random one would make shares vary."""
    seeded = SimpleNamespace(urandom=random.Random(request.node.originalname).randbytes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("streamtrain.store.commits.entries.os", seeded)
        yield


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with embedded_broker(tmp_path_factory.mktemp("kafka"), free_port()) as running:
        yield running.address


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    session = spark_session(log_file=tmp_path_factory.mktemp("spark") / "spark.log")
    yield session
    shut_down(session)


@pytest.fixture
def kafka(broker):
    """A config's kafka section, with a topic that no other test uses."""
    topic = f"payments-{next(_topic_numbers)}"
    return {"bootstrap_servers": broker, "topic": topic, "batch_interval": "200ms"}


@pytest.fixture
def config_path(tmp_path, kafka):
    return write_config(tmp_path, kafka=kafka)
