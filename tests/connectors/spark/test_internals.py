"""A test for each private name of pyspark, so that a new pyspark says which one has changed."""

import ast
from pathlib import Path

import pyarrow as pa
from pyspark import SparkConf
from pyspark.ml.feature import Binarizer
from pyspark.ml.param import Params

from connectors.spark import internals
from connectors.spark.session import end_idle_task_threads
from connectors.spark.sweeper import PLUGIN, add_sweeper
from tests.streaming import wait_until

ROOT = Path(__file__).parents[3]


def test_no_other_module_uses_a_private_name(spark):
    owners = (spark, spark.sparkContext, spark.range(1), Binarizer())
    private = {n for owner in owners for n in dir(owner) if n[0] == "_" and n[1] != "_"}
    for path in [*ROOT.glob("streamtrain/**/*.py"), *ROOT.glob("connectors/**/*.py")]:
        text = path.read_text()
        if "pyspark" in text and path != Path(internals.__file__):
            used = {n.attr for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Attribute)}
            assert not used & private, path


def test_jvm_and_its_process_are_reached(spark):
    pid = internals.jvm(spark).java.lang.ProcessHandle.current().pid()
    assert pid == internals.jvm_process(spark).pid
    assert internals.gateway(None, {}).proc.pid == pid


def test_context_settings_and_frames_are_reached(spark):
    assert internals.scala_context(spark).appName() == "streamtrain"
    assert internals.live_conf(spark).get("spark.ui.enabled") == "false"
    assert internals.java_frame(spark.range(3)).count() == 3


def test_task_threads_are_reached_and_end_when_idle(spark):
    pool, units = internals.local_task_threads(spark), spark._jvm.java.util.concurrent.TimeUnit
    usual, tasks = pool.getKeepAliveTime(units.SECONDS), pool.getTaskCount()
    end_idle_task_threads(spark)
    try:
        spark.range(3).count()
        assert pool.getKeepAliveTime(units.SECONDS) == 0 < usual
        wait_until(lambda: pool.getPoolSize() == 0)
        assert pool.getTaskCount() > tasks
    finally:
        pool.setKeepAliveTime(usual, units.SECONDS)


def test_sweeper_joins_the_users_plugins_and_frees_what_a_fit_leaves(spark, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMTRAIN_CACHE_DIR", str(tmp_path))
    jvm, conf = internals.jvm(spark), SparkConf(False).set("spark.plugins", "Mine")
    add_sweeper(conf, jvm)
    [jar] = tmp_path.rglob("*.jar")
    assert conf.get("spark.plugins") == f"Mine,{PLUGIN}"
    assert conf.get("spark.jars").endswith(jar.as_uri())
    assert conf.get("spark.executorEnv.MALLOC_ARENA_MAX") == "2"

    pool, units = internals.local_task_threads(spark), jvm.java.util.concurrent.TimeUnit
    usual = pool.getKeepAliveTime(units.SECONDS)
    unreachable = jvm.java.lang.ref.WeakReference("text, since Py4J holds on to any object")
    sweeper = jvm.streamtrain.BoosterSweeper().executorPlugin()
    try:
        sweeper.endIdleThreads()
        assert pool.getKeepAliveTime(units.SECONDS) == 0 < usual
    finally:
        pool.setKeepAliveTime(usual, units.SECONDS)
    sweeper.sweep()
    assert unreachable.get() is None


def test_accumulator_errors_are_silenced(spark, capsys):
    internals.silence_accumulator_errors(spark.sparkContext)
    spark.sparkContext._accumulatorServer.handle_error(None, None)
    assert capsys.readouterr().err == ""


def test_batches_become_partitions_and_come_back(spark):
    batches = [pa.record_batch({"x": [1, 2, 3]}), pa.record_batch({"x": [4]})]
    frame = internals.frame_of_batches(spark, batches)
    assert [batch["x"].to_pylist() for batch in internals.collect_batches(frame)] == [
        [1, 2, 3],
        [4],
    ]


def test_params_are_declared_defaulted_copied_and_renamed():
    class Stage(Params):
        depth = internals.class_param("depth", "", int)

    first, second = Stage(), Stage()
    internals.set_defaults(first, depth=6)
    assert (first.getOrDefault("depth"), second.isDefined("depth")) == (6, False)
    first.set(first.depth, "3")
    internals.copy_params(first, second)
    internals.reset_uid(second, "saved")
    assert (second.getOrDefault("depth"), second.depth.parent) == (3, "saved")
