import pytest

from connectors.jars import ensure_jars
from connectors.ports import free_port
from streamtrain.trainer.checks import run_checks
from tests.commands import streamtrain
from tests.payments import make_config, write_config
from tests.streaming import send


def failures(config):
    return {finding.check: finding.detail for finding in run_checks(config) if not finding.ok}


@pytest.mark.usefixtures("spark")
def test_all_is_well_once_the_topic_exists(tmp_path, kafka):
    config = make_config(tmp_path, kafka=kafka)
    assert "there is no topic" in failures(config)["kafka"]
    send(config, [])
    assert failures(config) == {}
    crowded = {"engine": "xgboost4j", "params": {"num_workers": 500}}
    assert "under 501 task slots" in failures(make_config(tmp_path, training=crowded))["slots"]


@pytest.mark.parametrize(
    ("setting", "value", "remedy"),
    [
        ("spark.jars", "/lib/xgboost4j-spark_2.13-3.2.0.jar", "use the _2.12 build"),
        ("jars.packages", "ml.dmlc:xgboost4j-spark_2.12:2.1.4", "is not XGBoost 3.2.0"),
        ("spark.jars", "/nowhere/mine.jar", "does not exist"),
        ("spark.dynamicAllocation.enabled", "true", "set it false"),
    ],
)
def test_setting_that_would_fail_late_gets_its_remedy(tmp_path, setting, value, remedy):
    [detail] = failures(make_config(tmp_path, spark={setting: value})).values()
    assert remedy in detail


def test_command_lists_every_failure_and_exits_1(tmp_path, monkeypatch):
    jars = ensure_jars("spark")[0].parent
    for name in ("JAVA_HOME", "PATH", "STREAMTRAIN_CACHE_DIR", "STREAMTRAIN_CONDA_CHANNEL"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "jars").symlink_to(jars)
    kafka = {"bootstrap_servers": f"127.0.0.1:{free_port()}", "topic": "t"}
    said = streamtrain("check", "-c", write_config(tmp_path, kafka=kafka), exit_code=1).stdout
    assert [line.split()[1] for line in said.splitlines() if "FAIL" in line] == ["java", "kafka"]
