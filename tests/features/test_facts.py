"""Activity follows the facts: holds, exclusions, erasures, damage and changes of config."""

import shutil
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import count

import numpy as np
import pytest

from streamtrain import load_model
from streamtrain.batch.explain import explain_record
from streamtrain.maintenance.erase import erase_records
from streamtrain.maintenance.repair import repair_store
from streamtrain.maintenance.verify import examine
from streamtrain.records.schema import Schema
from streamtrain.records.tables import feature_columns
from streamtrain.records.times import iso
from streamtrain.registry import operations
from streamtrain.store.commits import actions
from streamtrain.trainer.status import read_status
from tests.features.plain import Following, Paid, plain_columns, stored_columns
from tests.features.shops import SHOPS, at_shops
from tests.kills import killed_after
from tests.payments import FIRST_HOUR, HOUR, LENIENT
from tests.replays import register
from tests.rig import Rig, frauds, goods, overlaid
from tests.servers import serving

SETTINGS = {
    "kafka": {"label_topic": "labels"},
    "schema": SHOPS,
    "window": {"label_delay": "0s", "label_horizon": "12h"},
    "training": {"reservoir_rows": "all", "cold": {"num_round": 20}},
    "gate": LENIENT,
    "decision": {"threshold": 0.08},
}


def shop_rig(folder, hours=(), **changes):
    rig = Rig(folder, **overlaid(SETTINGS, changes))
    for hour in hours:
        rig.feed(at_shops([hour]))
    return rig


def seconds(record):
    return datetime.fromisoformat(record["time"]).timestamp()


def assert_counts(rig, records, hour, reported_later=()):
    """A server and `score` agree with a count from scratch."""
    server, later = Following(rig.store, rig.config), dict(reported_later)
    history = [
        Paid(
            seconds(r),
            {"shop": r["shop"]},
            r["amount"],
            later.get(r["payment_id"], []),
            [r["fraud"]],
        )
        for r in records
    ]
    time = FIRST_HOUR + hour * HOUR
    for shop in (f"shop-{number}" for number in range(0, 60, 6)):
        expected = plain_columns(Paid(time / 1e6, {"shop": shop}, 9), history, 5, 0)
        asked = {"shop": shop, "amount": 9, "time": iso(time)}
        for found in (server.columns(asked, time, 9), stored_columns(rig.logs, rig.config, asked)):
            assert found == pytest.approx(expected, rel=1e-4, abs=1e-3, nan_ok=True)


def assert_close(ours, theirs):
    assert ours.keys() == theirs.keys()
    both = (np.array([*each.values()], float) for each in (ours, theirs))
    np.testing.assert_allclose(*both, rtol=1e-5, atol=1e-6)


def reports(client, records):
    answers = client.post("/predict?columns=true", records)[1]
    return sum(answer["columns"]["activity.shop.reports_7d"] for answer in answers)


def flagged(client, records):
    client.follower.poll()
    return np.mean([answer["flagged"] for answer in client.post("/predict", records)[1]])


@pytest.mark.parametrize("action", [actions.Released, actions.Discarded])
@pytest.mark.parametrize("is_late", [False, True])
def test_flood_of_labels_turns_no_key_bad_and_counts_only_once_released(tmp_path, action, is_late):
    rig, hour = shop_rig(tmp_path, range(10)), 7 if is_late else 9
    flood, asked = (
        goods(at_shops([hour])),
        [r | {"time": iso(FIRST_HOUR + 10 * HOUR)} for r in at_shops([10])],
    )
    with serving(rig.config) as client:
        before, reported = flagged(client, asked), reports(client, asked)
        rig.report(flood, 1, 9.99)
        rig.publisher.publish()
        assert before > 0.03
        assert flagged(client, asked) < 1.2 * before
        assert reports(client, asked) < 1.001 * reported
        rig.feed(at_shops([10]))
        [held] = rig.state.held.waiting
        assert (held.start, held.is_late) == (FIRST_HOUR + hour * HOUR, is_late)
        assert flagged(client, at_shops([11])) < 2 * before

    # Neither a repair, nor a rollback, nor an erasure may lose or double what is held.
    shutil.rmtree(rig.config.store / "activity")
    repair_store(rig.config, examine(rig.store))
    rig.act(partial(operations.rollback, 5, True))
    erase_records(rig.config, [gone := flood[0]["payment_id"]], [], "")
    rig.work()
    rig.act(action((held.start,)))
    rig.feed(at_shops([11]))
    records = [r for r in at_shops(range(12)) if r["payment_id"] != gone]
    told = {r["payment_id"]: [((FIRST_HOUR + round(9.99 * HOUR)) / 1e6, 1)] for r in flood}
    if action is actions.Discarded and not is_late:
        records = [r | {"fraud": 0} if r["payment_id"].startswith("p9-") else r for r in records]
    assert_counts(rig, records, 12, told if action is actions.Released else {})


def test_report_reaches_the_next_score_with_no_new_version_and_a_reversal_takes_it_out(tmp_path):
    rig = shop_rig(tmp_path, range(10))
    with serving(rig.config) as client:

        def answer(shop, hour):
            rig.publisher.publish()
            client.follower.poll()
            asked = {"shop": shop, "amount": 20, "time": iso(FIRST_HOUR + round(hour * HOUR))}
            return client.post("/predict?columns=true", asked)[1]

        rig.land(
            0,
            paid := [
                r | {"shop": "new", "payment_id": f"n{at}", "fraud": None}
                for at, r in enumerate(at_shops([9])[-6:])
            ],
        )
        before = answer("new", 10.01)
        rig.report(paid, 1, 10.02)
        reported = answer("new", 10.03)
        rig.report(paid, 0, 10.04)
        assert [
            round(a["columns"]["activity.shop.reports_7d"])
            for a in (before, reported, answer("new", 10.05))
        ] == [0, 6, 0]
        assert reported["score"] > 0.5 > 0.1 > before["score"]
        assert reported["version"] == before["version"]


@pytest.mark.parametrize("hours_before", [3, 8])
def test_excluded_span_leaves_activity_or_never_enters(tmp_path, hours_before):
    rig = shop_rig(tmp_path, range(hours_before))
    rig.act(actions.Excluded(FIRST_HOUR + 4 * HOUR, FIRST_HOUR + 5 * HOUR))
    rig.work()
    rig.feed(at_shops(range(hours_before, 8)))
    assert_counts(rig, at_shops([0, 1, 2, 3, 5, 6, 7]), 8)


def test_erased_payments_leave_once_and_for_good_and_a_key_that_returns_is_spared(
    tmp_path, monkeypatch
):
    rig, records = shop_rig(tmp_path, range(6)), at_shops(range(9))
    gone = [r for r in frauds(records[:1500]) if r["shop"] == "shop-0"][:5]
    rig.land(0, [r | {"fraud": None} for r in gone])
    monkeypatch.setattr("streamtrain.maintenance.erase.now", lambda: FIRST_HOUR + 6 * HOUR - 1)
    for puts in count():
        erase_records(rig.config, [r["payment_id"] for r in gone], ["shop=shop-12"], "")
        with killed_after(5 * puts):
            rig.work()
            break
        rig.restart()
    rig.act(partial(operations.rollback, 2, True))
    rig.feed(records[1800:])
    erase_records(rig.config, ["nobody's"], ["shop=shop-1"], "")
    rig.work()
    kept = [
        r
        for at, r in enumerate(records)
        if r not in gone and (r["shop"] != "shop-12" or at >= 1800)
    ]
    assert puts > 2
    assert_counts(rig, kept, 9)


def test_derived_files_come_back_with_the_same_columns_and_no_server_scores_blind(tmp_path):
    rig, asked = shop_rig(tmp_path, range(10)), at_shops([10])[:50]

    def answers(client):
        client.follower.poll()
        return client.post("/predict?columns=true", asked)

    explained = explain_record(rig.config, "p8-7")
    with serving(rig.config) as running:
        before = answers(running)
        for folder in ("activity", "index"):
            shutil.rmtree(rig.config.store / folder)
        with serving(rig.config) as with_copies_on_its_disk:
            assert answers(with_copies_on_its_disk) == before
        elsewhere = replace(rig.config.serving, cache_dir=tmp_path / "empty")
        with serving(replace(rig.config, serving=elsewhere)) as starting:
            assert (answers(starting)[0], starting.call("GET", "/v2/health/ready")[0]) == (503, 503)
            assert answers(running) == before
            assert "activity is built again from its event log" in repair_store(
                rig.config, examine(rig.store)
            )
            for client in (running, starting):
                for ours, theirs in zip(answers(client)[1], before[1], strict=True):
                    assert_close(ours["columns"], theirs["columns"])
                    assert ours["score"] == pytest.approx(theirs["score"], abs=1e-6)
    again = explain_record(rig.config, "p8-7")
    assert_close(again.features, explained.features)
    assert (again.score, examine(rig.store).faults()) == (pytest.approx(explained.score), [])


@pytest.mark.parametrize("entities", [{"shop": ["shop", "till"]}, {}])
def test_version_keeps_its_entity_whatever_the_config_now_says(tmp_path, entities):
    rig, always = shop_rig(tmp_path / "a", range(10)), shop_rig(tmp_path / "b", range(10))
    number = rig.state.live.number
    rig.restart(schema={"entities": entities})
    for each in (rig, always):
        each.feed([record | {"till": 1} for record in at_shops(range(10, 14))])
    assert "the entities have changed" in rig.commits[9].reason
    rig.act(partial(operations.rollback, number, False))
    rig.restart()
    for each in (rig, always):
        each.feed(at_shops([14])[:100])
    asked = at_shops([14])[100]
    [expected] = load_model(always.config, number).score([asked])
    with serving(rig.config) as client:
        answer = client.post("/predict?explain=true", asked)[1]
    assert answer["score"] == pytest.approx(expected, abs=1e-6)
    assert any(share for name, share in answer["contributions"].items() if "reports" in name)
    rig.restart(schema={"served_version": "version"})
    rig.feed([asked | {"version": number}])
    assert explain_record(rig.config, asked["payment_id"]).score == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("other", [{}, {"kind": ["kind"]}])
def test_new_entity_is_filled_from_landed_rows_that_have_its_key(tmp_path, has_ids, other):
    schema = SHOPS | {"segments": ["shop"], "id": "payment_id" if has_ids else None}
    rig = shop_rig(tmp_path, kafka={"label_topic": None}, schema=schema | {"entities": other})
    rig.feed(at_shops(range(6)))
    rig.restart(schema={"entities": other | SHOPS["entities"]})
    rig.feed(at_shops([6, 7]))
    assert rig.state.live.entities[-1] == "shop"
    asked = {"shop": "shop-0", "amount": 9, "time": iso(FIRST_HOUR + 8 * HOUR)}
    history = [
        Paid(seconds(r), {"shop": r["shop"]}, r["amount"], [], [r["fraud"]])
        for r in at_shops(range(8))
    ]
    expected = plain_columns(Paid(seconds(asked), {"shop": "shop-0"}, 9), history, 5, 0)
    found = stored_columns(rig.logs, rig.config, asked)
    assert {name: found[name] for name in expected} == pytest.approx(
        expected, rel=1e-4, nan_ok=True
    )
    if has_ids:
        name = Schema.of(rig.config).activity["activity.shop.count_1h"].figure.stored_name
        assert not np.isnan(feature_columns(rig.sampled())[name]).any()
    assert "reports" in read_status(rig.config).activity.entities["shop"].in_use


def test_late_label_for_a_registered_row_reaches_activity(tmp_path):
    rig, records = shop_rig(tmp_path), at_shops(range(8))
    register(records[:1800], rig.config)
    rig.restart()
    rig.feed(records[1500:])
    rig.report(late := goods(records[:1800])[::200], 1, 7.5)
    rig.work()
    told = {r["payment_id"]: [((FIRST_HOUR + 7.5 * HOUR) / 1e6, 1)] for r in late}
    assert_counts(rig, records, 8, told)


def test_clock_that_jumps_years_ahead_and_comes_back_forgets_nothing(tmp_path):
    rig = shop_rig(tmp_path, range(4))
    for days in (300, 301):
        stray = {"time": iso(FIRST_HOUR + days * 24 * HOUR), "shop": "stray", "fraud": 0}
        rig.feed(
            [r | stray | {"payment_id": f"{days}-{at}"} for at, r in enumerate(at_shops([0])[:5])]
        )
    for hour in range(4, 8):
        rig.feed(at_shops([hour]))
    assert_counts(rig, at_shops(range(8)), 8)
