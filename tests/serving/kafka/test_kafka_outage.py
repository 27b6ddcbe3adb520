"""A server while its broker is away, and one that has never had a way to it."""

import json

import pytest
from structlog.testing import capture_logs

from connectors.kafka.admin import ensure_topics
from connectors.kafka.broker import embedded_broker
from connectors.ports import free_port
from streamtrain.serving.kafka import decision_log
from tests.features.story import asking, story, story_rig, tell
from tests.labels.test_outcomes import apply_rule
from tests.servers import serving
from tests.serving.kafka.test_newest_events import await_reading, count, decisions_in, paid_now
from tests.streaming import send, wait_until


def test_server_answers_through_an_outage_and_keeps_the_decisions_that_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(decision_log, "MOST_WAITING", 5)
    port = free_port()
    kafka = {"bootstrap_servers": f"127.0.0.1:{port}", "decision_topic": "decisions"}
    rig = story_rig(tmp_path, range(3), kafka=kafka)
    apply_rule(rig, "amount > 80")
    config = rig.config
    with embedded_broker(tmp_path / "kafka", port) as broker:
        ensure_topics(config.kafka.access(), config.topics)
        for topic, records in story(range(3)).items():
            send(config, records, topic=topic)
        with serving(config, with_kafka=True) as client:
            send(config, [paid_now(f"before-{n}", "new") for n in range(5)])
            await_reading(client)
            broker.process.kill()
            broker.process.wait()
            wait_until(lambda: client.metric("kafka_behind_seconds") > 4)
            answer = client.post("/predict?columns=true", paid_now("asked", "new"))[1]
            assert answer["columns"]["activity.account.count_30d"] == pytest.approx(5, abs=0.01)
            assert "activity_as_of" in answer

            payments = story([2])["t"]
            answers = client.post("/predict", payments)[1]
            blocks = [p for p, a in zip(payments, answers, strict=True) if a["action"] == "block"]
            waiting = client.metric("decisions_waiting")
            assert 0 < len(blocks) < waiting <= 5 + len(blocks)
            assert waiting + client.metric("decisions_dropped_total", "buffer_full") == 121

            broker.process.wait()
            with embedded_broker(same_data(tmp_path), port):
                send(config, [paid_now("after", "new")])
                wait_until(lambda: count(client, "new") == 6)
                wait_until(lambda: client.metric("decisions_waiting") == 0)
                written = {json.loads(record.value)["id"] for record in decisions_in(config)}
                assert client.metric("decisions_written_total") == len(written) == waiting
                assert written >= {each["payment_id"] for each in blocks}


def same_data(folder):
    """Under another name, since the first broker's block still holds its folder."""
    (folder / "again").mkdir()
    (folder / "kafka" / "data").rename(folder / "again" / "data")
    return folder / "again"


@pytest.mark.parametrize("has_a_password", [False, True])
def test_server_with_no_way_to_kafka_follows_the_store_and_says_so(tmp_path, has_a_password):
    sasl = {"mechanism": "PLAIN", "username": "trainer", "password": {"env": "ONLY_THE_TRAINERS"}}
    rig = story_rig(tmp_path, range(3), kafka={"sasl": sasl if has_a_password else None})
    with capture_logs() as logs, serving(rig.config, with_kafka=True) as client:
        cause = "ONLY_THE_TRAINERS is empty or unset" if has_a_password else "does not answer"
        wait_until(lambda: cause in str(logs))
        before = client.columns(asking(3.9))["activity.shop.count_30d"]
        tell(rig, story([3]))
        client.follower.poll()
        assert client.columns(asking(3.9))["activity.shop.count_30d"] > before + 10
        assert client.metric("kafka_behind_seconds") > 0
    assert str(logs).count("only through the trainer") == 1
