"""Changing the config under a store that has rows."""

import pytest

from streamtrain.demo.simulator import SCHEMA
from streamtrain.registry.models import read_model
from streamtrain.store.backends import open_store
from streamtrain.trainer.status import read_status
from tests.commands import streamtrain, streamtrain_json
from tests.payments import LENIENT, PER_HOUR, make_config, payments
from tests.streaming import commits, send, train

FEATURES = SCHEMA["features"]


@pytest.mark.parametrize(
    "after",
    [
        {"features": [*FEATURES, "risk"]},
        {"features": FEATURES[1:]},
        {"categorical": ["merchant", "recent_payments"]},
    ],
    ids=["added", "removed", "made a category"],
)
def test_changed_features_force_one_cold_fit(tmp_path, kafka, spark, after):
    settings = {"kafka": kafka, "gate": LENIENT}
    unchanged = make_config(tmp_path / "unchanged", **settings)
    send(unchanged, payments(range(2)))
    train(make_config(tmp_path, **settings), spark)

    config = make_config(tmp_path, schema=after, **settings)
    send(config, [record | {"risk": record["fraud"]} for record in payments(range(2, 5))])
    train(config, spark)
    train(unchanged, spark)

    _, refit, later, _ = commits(config)
    assert (refit.version.fit.cause, later.version.fit.mode) == ("change", "warm")
    assert read_model(open_store(config.store), refit.version).encoding.schema.features == (
        config.schema.features
    )
    assert refit.version.comparison.live_loss == commits(unchanged)[1].version.comparison.live_loss


def test_removed_feature_may_go_bad(tmp_path, kafka, spark):
    send(make_config(tmp_path, kafka=kafka), payments(range(2)))
    train(make_config(tmp_path, kafka=kafka), spark)
    config = make_config(tmp_path, kafka=kafka, schema={"features": FEATURES[1:]})
    send(config, [record | {"amount": "broken"} for record in payments([2])])
    train(config, spark)
    assert read_status(config).records["dead_letter"] == 0


def test_dead_letters_are_listed_by_reason_and_replayed_once(tmp_path, kafka, spark):
    config, path = make_config(tmp_path, kafka=kafka), tmp_path / "config.yaml"
    in_seconds = [r | {"time": 1_740_787_200 + 6 * at} for at, r in enumerate(payments(range(3)))]
    send(config, [*in_seconds, b"junk", b"\x00\x00\x00\x00\x01avro"], partitions=2)
    train(config, spark)

    reasons = streamtrain_json("dead-letters", "-c", path)
    assert [found["count"] for found in reasons] == [3 * PER_HOUR, 1, 1]
    assert (
        reasons[0]["reason"]
        == "time is a number; set schema.time_unit to one of d, h, m, s, ms, us, ns"
    )
    assert "set kafka.schema_registry" in streamtrain("dead-letters", "-c", path).stdout

    config = make_config(tmp_path, kafka=kafka, schema={"time_unit": "s"})
    for landed in (3 * PER_HOUR, 0):
        replayed = streamtrain_json("dead-letters", "-c", path, "--replay")
        assert replayed == {"landed": landed, "dead_letter": 2}
    train(config, spark)
    counts = read_status(config).records
    assert (counts["landed"], counts["dead_letter"]) == (3 * PER_HOUR, 2)
    assert [commit.counts.rows for commit in commits(config)] == [PER_HOUR] * 2
