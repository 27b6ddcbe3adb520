"""The slow faults, which `make chaos` runs."""

import os
import random
import signal
import subprocess
import time
from contextlib import ExitStack

import psutil
import pytest
from msgspec.structs import asdict

from benchmarks.controls import apply_rules
from connectors.kafka.broker import embedded_broker
from connectors.ports import free_port
from streamtrain.maintenance.erase import erase_records
from streamtrain.store.backends import open_store
from streamtrain.store.logs import StoreLogs
from streamtrain.trainer.rules import rules_in_force
from streamtrain.trainer.status import read_status
from tests.chaos.processes import outcome, trainer, wait_for_windows
from tests.features.shops import SHOPS, at_shops
from tests.features.story import ANSWERS, DECLINES
from tests.payments import PER_HOUR, make_config, payments
from tests.services import fetched, minio, s3_environment
from tests.streaming import commits, send, train, wait_until

pytestmark = pytest.mark.chaos

# Each with the most visits, and the most seconds after the last, at which the kill may come.
PLACES = [
    ("before landing", 2, 1.0),
    ("before landing", 3, 0.3),
    ("before ingest", 3, 0),
    ("after ingest", 3, 0),
    ("before fitting", 2, 1.0),
    ("after fitting", 1, 0),
    ("after samples", 5, 0),
    ("after versions", 3, 0),
    ("before commits", 5, 0),
    ("after commits", 5, 0),
]


def undisturbed(tmp_path, spark, **settings):
    config = make_config(tmp_path / "undisturbed", **settings)
    train(config, spark)
    return outcome(config)


def with_everything(kafka):
    """Activity, a stream with an aggregate, decisions, and two label feeds."""
    topic = kafka["topic"]
    reviews = {"field": "verdict", "values": {"cleared": 0}}
    return {
        "kafka": kafka | {"max_batch_records": 250, "decision_topic": f"{topic}-decisions"},
        "streams": [ANSWERS | {"topic": f"{topic}-answers"}],
        "activity": {"aggregates": [DECLINES | {"by": ["shop"]}]},
        "training": {"engine": "xgboost4j", "params": {"num_workers": 2}},
        "schema": SHOPS,
        "window": {"label_horizon": "6h", "unlabelled": "negative"},
        "labels": [
            {"name": "reviews", "topic": f"{topic}-reviews", "time": "time", **reviews},
            {"name": "disputes", "topic": f"{topic}-disputes", "time": "time", "default": 1},
        ],
    }


def answers_to(records):
    """The issuer declines one in seven."""
    return [
        {
            "payment": record["payment_id"],
            "at": record["time"],
            "status": "approved" if at % 7 else "declined",
        }
        for at, record in enumerate(records)
    ]


def decisions_on(records):
    """As servers write them. One in fifty was blocked."""
    served = {"version": 1, "score": 0.1, "decided_by": "model", "rules": [], "lacked": []}
    allowed = served | {"action": "allow", "pass_chance": 1.0}
    blocked = served | {"action": "block", "pass_chance": 0.0}
    blocked |= {"decided_by": "rule:busy", "rules": ["busy"]}
    return [
        {"id": record["payment_id"], "time": record["time"]} | (allowed if at % 50 else blocked)
        for at, record in enumerate(records)
    ]


def test_twenty_kills_change_no_count_and_no_model(tmp_path, kafka, spark):
    calm, config = (make_config(tmp_path / n, **with_everything(kafka)) for n in ("calm", "killed"))
    path, chance = tmp_path / "killed" / "config.yaml", random.Random(0)
    rule = {"name": "busy", "when": "activity.shop.count_1h > 9.0", "then": "block"}
    send(config, [])
    for each in (calm, config):
        train(each, spark)
        apply_rules(each, tmp_path, [rule])

    for turn, (place, visits, seconds) in enumerate(chance.sample(PLACES * 2, 20)):
        records = at_shops([2 * turn, 2 * turn + 1], PER_HOUR)
        words = [{name: each[name] for name in ("payment_id", "time")} for each in records]
        cleared = [word | {"verdict": "cleared"} for word in words[::90]]
        send(config, cleared, topic=config.labels[0].topic)
        send(config, words[::60], topic=config.labels[1].topic)
        send(config, answers_to(records), topic=config.streams[0].topic)
        send(config, decisions_on(records[::2]), topic=config.decision_topic)
        send(config, [b"junk", None, records[0], *records])
        doom = f"{place}:{chance.randint(1, visits)}:{chance.uniform(0, seconds)}"
        with trainer(path, module="tests.chaos.doomed", DOOM=doom) as process:
            assert process.wait(180) == -signal.SIGKILL, doom
        if turn == 9:
            # From the same point in both stores, so that the later kills fall on one erasure.
            for each in (calm, config):
                train(each, spark)
                erase_records(each, [records[5]["payment_id"]], [], "")
    with trainer(path, "--once") as process:
        assert process.wait(300) == 0
    train(calm, spark)

    counts, _, models = found = outcome(config)
    assert (counts["dead_letter"], counts["duplicate"], len(models)) == (20, 20, 39)
    assert counts["event"] == 1.5 * 40 * PER_HOUR
    assert found == outcome(calm)
    [busy] = rules_in_force(config)
    [undisturbed_busy] = rules_in_force(calm)
    # More than the servers reported, since the trainer judges the payments that lack a decision.
    assert busy.matched > 40 * PER_HOUR // 2 // 50
    assert asdict(busy) == pytest.approx(asdict(undisturbed_busy))


def test_broker_restarts(tmp_path, spark):
    port = free_port()
    kafka = {"bootstrap_servers": f"127.0.0.1:{port}", "topic": "payments"}
    config = make_config(tmp_path, kafka=kafka)
    with ExitStack() as stack:
        with embedded_broker(tmp_path / "kafka", port):
            process = stack.enter_context(trainer(tmp_path / "config.yaml"))
            send(config, payments(range(3)))
            wait_for_windows(config, 2, process)
        time.sleep(20)
        with embedded_broker(tmp_path / "kafka", port):
            send(config, payments([3, 4]))
            wait_for_windows(config, 4, process)
            assert outcome(config) == undisturbed(tmp_path, spark, kafka=kafka)


def test_store_is_unreachable_for_a_minute(tmp_path, kafka, spark, monkeypatch):
    port, probes = free_port(), free_port()
    for name, value in s3_environment(port).items():
        monkeypatch.setenv(name, value)
    settings = {"store": "s3://streamtrain", "checkpoint_dir": "./scratch"}
    metrics = {"port": probes, "stall_after": "40s"}
    config = make_config(tmp_path, kafka=kafka, metrics=metrics, **settings)
    send(config, payments(range(3)))
    with minio(tmp_path, port) as first, trainer(tmp_path / "config.yaml") as process:
        wait_for_windows(config, 2, process)
        first.kill()
        send(config, payments([3, 4]))
        time.sleep(60)
        assert fetched(f"http://127.0.0.1:{probes}/v2/health/live")
        with minio(tmp_path, port):
            wait_for_windows(config, 4, process)
            assert outcome(config) == undisturbed(tmp_path, spark, kafka=kafka)


@pytest.fixture
def small_disk(tmp_path):
    """Mounting needs root. `unshare -rm make chaos` gives any user that."""
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_disk_fills(tmp_path, kafka, spark, small_disk):
    config = make_config(tmp_path, kafka=kafka, store="./disk/state")
    send(config, payments(range(3)))
    with trainer(tmp_path / "config.yaml") as process:
        wait_for_windows(config, 2, process)
        # The trainer may still be writing, so the room cannot be measured beforehand.
        filler = small_disk / "filler"
        with pytest.raises(OSError, match="No space left"):
            filler.write_bytes(bytes(30_000_000))
        os.truncate(filler, filler.stat().st_size - 30_000)
        send(config, payments([3, 4]))
        time.sleep(25)
        assert "No space left" in (tmp_path / "train.log").read_text()
        filler.unlink()
        wait_for_windows(config, 4, process)
    assert outcome(config) == undisturbed(tmp_path, spark, kafka=kafka)


def test_paused_trainer_wakes_fenced_and_the_second_drains_on_sigterm(tmp_path, kafka, spark):
    config, path = make_config(tmp_path, kafka=kafka), tmp_path / "config.yaml"
    send(config, payments(range(3)))
    with trainer(path) as first:
        wait_for_windows(config, 2, first)
        first.send_signal(signal.SIGSTOP)
        send(config, payments([3]))
        with trainer(path) as second:
            wait_for_windows(config, 3, second)
            second.terminate()
            assert second.wait(60) == 0
        before = StoreLogs(open_store(config.store))
        expected = undisturbed(tmp_path, spark, kafka=kafka)
        send(config, payments([4]))
        first.send_signal(signal.SIGCONT)
        assert first.wait(60) == 1

    after = StoreLogs(open_store(config.store))
    assert (after.ingest.state, after.commits.state) == (
        before.ingest.state,
        before.commits.state,
    )
    assert outcome(config) == expected
    assert "a later trainer has taken over" in (tmp_path / "train.log").read_text()


def test_dead_jvm_ends_the_trainer_with_an_error(tmp_path, kafka):
    config = make_config(tmp_path, kafka=kafka)
    send(config, payments(range(2)))
    with trainer(tmp_path / "config.yaml") as process:
        wait_for_windows(config, 1, process)
        wait_until(lambda: read_status(config).lag == 0)
        psutil.Process(process.pid).children()[0].kill()
        assert process.wait(60) == 1
    said = (tmp_path / "train.log").read_text()
    assert "Spark has stopped" in said
    assert "Traceback" not in said
    assert len(commits(config)) == 1
