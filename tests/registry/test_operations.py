from functools import partial

import pytest

from connectors.errors import StreamtrainError
from streamtrain.boosting.engines.local import LocalEngine
from streamtrain.registry import operations
from streamtrain.store.backends import open_store
from streamtrain.store.commits.actions import Paused
from streamtrain.store.commits.log import CommitLog
from tests.commands import streamtrain, streamtrain_json
from tests.payments import LENIENT, PER_HOUR, make_config, payments, write_config
from tests.replays import with_frauds
from tests.streaming import commits, send, train


def live(config):
    return CommitLog(open_store(config.store)).refresh().live.number


def act(config, choose):
    operations.act(open_store(config.store), choose, note="")


def rows_learned(config):
    version = commits(config)[-1].version
    return version.fit.rows + version.comparison.rows


def test_rollback_pins_until_resume_and_training_goes_on_from_there(tmp_path, kafka, spark):
    config, path = (
        make(tmp_path, kafka=kafka, gate=LENIENT) for make in (make_config, write_config)
    )
    send(config, payments(range(5)))
    train(config, spark)
    assert "Version 3 is live and pinned" in streamtrain("rollback", "-c", path).stdout
    streamtrain("rollback", "-c", path, "--discard-since", "--note", "bad deploy")
    send(config, payments([5]))
    train(config, spark)
    fifth = commits(config)[-1].version
    assert (live(config), fifth.parent, fifth.promoted) == (2, 2, False)
    assert rows_learned(config) == 3 * PER_HOUR

    streamtrain("resume", "-c", path)
    send(config, payments([6]))
    train(config, spark)
    assert (live(config), commits(config)[-1].scored_by) == (6, (2,))
    events = streamtrain_json("history", "-c", path, "--events")
    assert [event["event"] for event in events[4:]] == ["rollback"] * 2 + [
        "version",
        "resume",
        "version",
    ]
    assert "bad deploy" in streamtrain("history", "-c", path, "--events").stdout


def test_pause_in_the_middle_of_a_fit_stops_that_promotion(tmp_path, kafka, spark, monkeypatch):
    config, real_fit, fits = make_config(tmp_path, kafka=kafka, gate=LENIENT), LocalEngine.fit, []

    def fit(*arguments):
        fits.append(arguments)
        if len(fits) == 2:
            act(config, lambda _: Paused())
        return real_fit(*arguments)

    monkeypatch.setattr(LocalEngine, "fit", fit)
    send(config, payments(range(4)))
    train(config, spark)
    assert [commit.version.promoted for commit in commits(config)] == [True, False, False]
    act(config, partial(operations.promote, 3, False))
    assert live(config) == 3


def test_rejected_version_needs_force(tmp_path, kafka, spark):
    wild = {"warm": {"num_round": 30, "eta": 1, "lambda": 0, "min_child_weight": 0}}
    config = make_config(tmp_path, kafka=kafka, training=wild, gate={"standard_errors": 0})
    send(config, with_frauds(payments(range(3)), 0.1))
    train(config, spark)
    for refused in (partial(operations.promote, 2, False), partial(operations.rollback, 2, False)):
        with pytest.raises(StreamtrainError, match="--force"):
            act(config, refused)
    streamtrain("promote", 2, "-c", tmp_path / "config.yaml", "--force")
    second = streamtrain_json("history", "-c", tmp_path / "config.yaml")[1]
    assert (live(config), second["promoted"]) == (2, True)
    assert "gate rejected it" in second["reason"]


def test_exclusion_removes_rows_matured_or_not_and_refits_cold(tmp_path, kafka, spark):
    config = make_config(tmp_path, kafka=kafka, gate=LENIENT)
    send(config, payments(range(4)))
    train(config, spark)
    span = ("--from", "2025-03-01 02:00", "--to", "2025-03-01T04:00:00Z")
    streamtrain("exclude", "-c", tmp_path / "config.yaml", *span)
    send(config, payments([4, 5]))
    train(config, spark)
    excluded, after = commits(config)[3:]
    assert (excluded.counts.excluded, excluded.version.fit.cause) == (PER_HOUR, "exclusion")
    assert (after.version.fit.mode, rows_learned(config)) == ("warm", 3 * PER_HOUR)


def test_held_window_is_released_or_discarded(tmp_path, kafka, spark):
    config, path = make_config(tmp_path, kafka=kafka, gate=LENIENT), tmp_path / "config.yaml"
    send(config, [*payments([0, 1]), *with_frauds(payments([2, 3]), 0.5), *payments([4])])
    train(config, spark)
    first, second = streamtrain_json("status", "-c", path)["held_windows"]
    assert second in streamtrain("release", "-c", path, exit_code=2).stderr
    streamtrain("release", first, "-c", path)
    streamtrain("discard", "--all", "-c", path)
    send(config, payments([5]))
    train(config, spark)
    assert rows_learned(config) == 4 * PER_HOUR
    assert CommitLog(open_store(config.store)).refresh().held.waiting == ()


def test_candidate_that_moves_the_flag_rate_is_rejected_until_forced(tmp_path, kafka, spark):
    gate = LENIENT | {"label_check": False}
    decision = {"threshold": 0.03, "max_flag_rate_change": 0.05}
    config = make_config(tmp_path, kafka=kafka, gate=gate, decision=decision)
    send(config, [*payments([0, 1], 2000), *with_frauds(payments([2, 3]), 0.5)])
    metrics = train(config, spark).metrics.registry

    assert [commit.version.objection for commit in commits(config)] == [None, None, "flag_rate"]
    assert "past decision.max_flag_rate_change" in commits(config)[-1].reason
    assert metrics.get_sample_value("streamtrain_flag_rate_rejected", {"model": "payments"}) == 1
    act(config, partial(operations.promote, 3, True))
    assert live(config) == 3
