"""A real Spark standalone cluster on loopback: a master and two worker processes."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.standalone import standalone_cluster
from tests.commands import COMMAND, streamtrain
from tests.payments import make_config, payments, write_config
from tests.streaming import TWO_WORKERS, commits, send, wait_until


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A config's spark section, and the workers' processes."""
    with standalone_cluster(tmp_path_factory.mktemp("cluster")) as (url, workers):
        yield {"master": url, "memory_overhead": "512m", "executor.memory": "700m"}, workers


@pytest.mark.chaos
def test_killed_executor_costs_only_the_rounds_since_the_last_checkpoint(tmp_path, cluster):
    pq.write_table(pa.Table.from_pylist(payments(range(10), 3000)), tmp_path / "rows.parquet")
    # Steps of 100 rounds can end before the kill lands, which then costs nothing.
    training = {"engine": "xgboost4j", "cold": {"num_round": 1500, "checkpoint_interval": 500}}
    path = write_config(tmp_path, spark=cluster[0], training=training)
    command = [*COMMAND, "fit", tmp_path / "rows.parquet", "-c", path, "--json"]

    def steps_begun():
        log = tmp_path / "state" / "checkpoints" / "spark.log"
        return log.read_text().count("[5]\ttrain-") if log.exists() else 0

    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as fit:
        try:
            wait_until(lambda: fit.poll() is not None or steps_begun() == 2)
            for worker in cluster[1]:  # either executor may hold both tasks
                psutil.Process(worker.pid).children()[0].kill()
            [first] = tmp_path.glob("state/checkpoints/fit/*/500.ubj")
            checkpoint = first.read_bytes()
            printed, said = fit.communicate(timeout=300)
        finally:
            fit.kill()

    assert fit.returncode == 0, said
    assert "runs again" in said
    assert (json.loads(printed)["rounds"], steps_begun()) == (1500, 4)
    assert checkpoint[-5000:-1000] in first.with_name("1500.ubj").read_bytes()


def test_stream_trains_on_the_cluster(tmp_path, kafka, cluster):
    settings = {"kafka": kafka, "spark": cluster[0], "training": TWO_WORKERS}
    config = make_config(tmp_path, **settings)
    send(config, payments(range(3)))
    streamtrain("train", "-c", tmp_path / "config.yaml", "--once")
    assert [commit.version.fit.mode for commit in commits(config)] == ["cold", "warm"]
    folders = [worker.args[worker.args.index("--work-dir") + 1] for worker in cluster[1]]
    logs = [log.read_text() for folder in folders for log in Path(folder).rglob("stderr")]
    assert logs
    assert not any("UninterruptibleThread" in log for log in logs)


@pytest.mark.chaos
def test_check_finds_a_store_that_executors_cannot_reach(tmp_path, cluster):
    # A relative path means another folder to each process, as a local one does to each machine.
    path = write_config(tmp_path, spark=cluster[0])
    program = (
        "import pathlib, sys; from streamtrain.config.loading import load_config;"
        "from streamtrain.trainer.checks import run_checks;"
        "config = load_config(pathlib.Path(sys.argv[1]));"
        "object.__setattr__(config, 'store', pathlib.Path('state'));"
        "print(*run_checks(config), sep='\\n')"
    )
    said = subprocess.check_output([sys.executable, "-c", program, path], cwd=tmp_path, text=True)
    assert "an executor cannot reach the store" in said.splitlines()[-1]


@pytest.mark.chaos
def test_fit_waits_for_slots_only_until_its_deadline(tmp_path, cluster):
    pq.write_table(pa.Table.from_pylist(payments([0])), tmp_path / "rows.parquet")
    params = {"num_workers": 5, "timeout_request_workers": 500}
    path = write_config(
        tmp_path, spark=cluster[0], training={"engine": "pyspark", "params": params}
    )
    said = streamtrain("fit", tmp_path / "rows.parquet", "-c", path, exit_code=1).stderr
    assert "lower it, or add executors" in said
