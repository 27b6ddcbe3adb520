"""Definitions change in a running system, while the old ones go on serving."""

from functools import partial
from itertools import count

import numpy as np
import pytest

from streamtrain import load_model
from streamtrain.features.aggregates.checkpointing import Checkpointer
from streamtrain.maintenance.erase import erase_records
from streamtrain.maintenance.verify import examine
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times, feature_columns
from streamtrain.registry import operations
from streamtrain.registry.models import read_version
from streamtrain.trainer.status import read_status
from tests.commands import streamtrain, streamtrain_json
from tests.features.plain import stored_columns
from tests.features.story import DECLINES, FAILURES, asking, story, story_rig, tell
from tests.kills import killed_after
from tests.payments import FIRST_HOUR, HOUR, write_config, write_lines
from tests.rig import overlaid
from tests.servers import serving

LARGEST = {"name": "largest", "by": "account", "op": "max", "of": "amount", "over": "1d"}
ANSWERED = {"name": "answered", "stream": "answers", "by": "shop", "op": "count", "over": "3h"}
ADDRESSES = {
    "name": "ips",
    "stream": "logins",
    "by": "account",
    "op": "distinct",
    "of": "ip",
    "over": "1d",
}
AT_TILLS = {
    "name": "tills",
    "by": "shop",
    "where": 'record.channel == "till"',
    "op": "count",
    "over": "1d",
}
FROM_KEPT_FIELDS, FROM_OTHER_FIELDS = [LARGEST, ANSWERED], [ADDRESSES, AT_TILLS]


def having(more):
    return {"activity": {"aggregates": [DECLINES, FAILURES, *more]}}


def sampled_columns(rig):
    columns = feature_columns(rig.sampled().sort_by("id"))
    own = Schema.of(rig.config).activity.items()
    return {name: np.asarray(columns[column.figure.stored_name]) for name, column in own}


def assert_alike(rig, always, hour):
    """As if it had always had its definitions."""
    for ours, theirs in (
        map(sampled_columns, (rig, always)),
        (stored_columns(r.logs, r.config, asking(hour)) for r in (rig, always)),
    ):
        for name in theirs:
            np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-4, atol=1e-4, err_msg=name)
    assert examine(rig.store).faults() == []


@pytest.fixture(scope="module")
def always(tmp_path_factory):
    return story_rig(
        tmp_path_factory.mktemp("always"), range(5), **having(FROM_KEPT_FIELDS + FROM_OTHER_FIELDS)
    )


def test_new_aggregate_is_filled_from_what_is_kept_however_often_that_is_killed(tmp_path):
    rig = story_rig(tmp_path / "a", range(3))
    presets = dict(rig.logs.ingest.state.catalog.activity.checkpoint.runs)
    for puts in count():
        rig.restart(**having(FROM_KEPT_FIELDS))
        with killed_after(3 * puts, ("trail", "activity", "ingest")):
            rig.publisher.checkpoint(FIRST_HOUR)
            break
    assert puts > 2
    assert rig.logs.ingest.state.catalog.activity.checkpoint.runs.items() > presets.items()
    for hour in (3, 4):
        tell(rig, story([hour]))
    assert_alike(rig, story_rig(tmp_path / "b", range(5), **having(FROM_KEPT_FIELDS)), 5)
    assert "the definitions of activity have changed" in str([c.reason for c in rig.commits])
    assert "activity.account.largest" in read_version(rig.store, None)[1].encoding.schema.features


def test_old_state_serves_and_follows_the_stream_while_the_new_is_filled(tmp_path, monkeypatch):
    rig, advance, seen = story_rig(tmp_path, range(3)), Checkpointer.advance, []
    with serving(rig.config) as client:

        def columns():
            client.follower.poll()
            return client.post("/predict?columns=true", asking(3.3, "new"))[1]["columns"]

        def meanwhile(*given):
            if not seen:
                rig.land(0, [asking(3.05, "new", payment_id="meanwhile", amount=70)])
                rig.publisher.publish()
                seen.append(columns())
            advance(*given)

        monkeypatch.setattr(Checkpointer, "advance", meanwhile)
        rig.restart(activity={"lag": "2s", "aggregates": [DECLINES, FAILURES, LARGEST]})
        rig.work()
        seen.append(columns())
    assert [own["activity.account.seconds_since_last"] for own in seen] == [899, 898]
    assert [own.get("activity.account.largest") for own in seen] == [None, 70]


def test_aggregate_that_leaves_and_comes_back_still_lacks_what_was_not_kept(tmp_path):
    rig = story_rig(tmp_path, range(3))
    for more in (FROM_OTHER_FIELDS, [], FROM_OTHER_FIELDS):
        rig.restart(**having(more))
        rig.work()
    summary = read_status(rig.config).activity.aggregates["activity.account.ips"]
    assert summary.history_from.startswith("2025-03-01T02:5")


def test_aggregate_of_a_field_that_was_not_kept_is_missing_until_it_is(tmp_path):
    rig = story_rig(tmp_path, range(3))
    rig.restart(**having(FROM_OTHER_FIELDS))
    for hour in (3, 4):
        tell(rig, story([hour]))
    is_older = event_times(rig.sampled().sort_by("id")) < FIRST_HOUR + 2.9 * HOUR
    for name in ("activity.account.ips", "activity.shop.tills"):
        assert np.isnan(sampled_columns(rig)[name][is_older]).all()
        assert stored_columns(rig.logs, rig.config, asking(5))[name] > 0
        assert (
            read_status(rig.config)
            .activity.aggregates[name]
            .history_from.startswith("2025-03-01T02:5")
        )
    said = streamtrain("status", "-c", tmp_path / "config.yaml").stdout
    assert "complete from 2025-03-02T02:5" in said


def test_plain_count_and_a_share_have_all_of_the_event_log_though_its_rows_are_gone(tmp_path):
    large = {"by": "shop", "where": "amount > 50", "over": "1d"}
    at_first = [large | {"name": "since_large", "op": "since_last"}]
    added = [
        large | {"name": "large", "op": "count"},
        {"name": "all", "by": "shop", "op": "count", "over": "1d"},
    ]
    rig = story_rig(tmp_path, range(9), **having(at_first))
    assert rig.logs.ingest.state.catalog.next_window(None) > FIRST_HOUR
    rig.restart(**having(at_first + added))
    rig.work()
    amounts = np.array([paid["amount"] for paid in story(range(9))["t"] if paid["shop"] == "s1"])
    columns = stored_columns(rig.logs, rig.config, asking(9.5))
    assert columns["activity.shop.all"] == len(amounts)
    share = (amounts > 50).sum() / (len(amounts) + 5)
    assert columns["activity.shop.large_share"] == pytest.approx(share)


def files_of(topics, folder):
    events = (
        f"{name}={write_lines(folder / f'{name}.jsonl', topics[name])}"
        for name in ("answers", "logins")
    )
    payments = write_lines(folder / "payments.jsonl", topics["t"])
    return [payments, *(word for each in events for word in ("--events", each))]


@pytest.mark.parametrize("trainer_is_first", [True, False])
def test_backfill_gives_aggregates_their_history_and_changes_no_version(
    tmp_path, always, trainer_is_first
):
    rig, new = story_rig(tmp_path, range(3)), having(FROM_KEPT_FIELDS + FROM_OTHER_FIELDS)
    if trainer_is_first:
        rig.restart(**new)
        tell(rig, story([3]))
    else:
        write_config(tmp_path, **overlaid(rig.settings, new))
    versions = rig.state.versions
    for _ in range(2):
        done = streamtrain_json(
            "backfill", *files_of(story(range(3)), tmp_path), "-c", tmp_path / "config.yaml"
        )
    assert (done["payments"], done["events"]["answers"]) == (360, 360)
    assert {own["history_from"] for own in done["aggregates"].values()} == {"2025-03-01T00:00:00Z"}
    assert rig.state.versions == versions
    if not trainer_is_first:
        # The trainer that has the older config goes on for a while, and then has the new one.
        tell(rig, {"answers": story([3])["answers"]})
        rig.restart(**new)
        tell(rig, story([3]))
    tell(rig, story([4]))
    assert_alike(rig, always, 5)


def test_backfill_gives_a_new_feature_to_sampled_and_landed_rows(tmp_path):
    rig = story_rig(tmp_path, range(4))
    rig.restart(schema={"features": ["amount", "channel"], "categorical": ["channel"]})
    streamtrain("backfill", *files_of(story(range(4)), tmp_path), "-c", tmp_path / "config.yaml")
    tell(rig, story([4, 5]))
    sent = {payment["payment_id"]: payment["channel"] for payment in story(range(6))["t"]}
    rows = rig.sampled()
    assert feature_columns(rows)["channel"].to_pylist() == [sent[n] for n in rows["id"].to_pylist()]
    assert examine(rig.store).faults() == []


@pytest.mark.parametrize(
    "change",
    [
        {"activity": {"lag": "5m"}},
        {"activity": {"lag": "2h"}},
        {"window": {"label_delay": "1h"}},
        {"activity": {"aggregates": [DECLINES, FAILURES | {"over": "3h"}]}},
        {"activity": {"aggregates": []}},
    ],
    ids=str,
)
def test_version_keeps_its_own_definitions_and_the_next_fit_is_cold(tmp_path, change):
    rig, same = (story_rig(tmp_path / name, range(5)) for name in "ab")
    number, before = rig.state.live.number, len(rig.commits)
    rig.restart(**change)
    for each in (rig, same):
        for hour in (5, 6):
            tell(each, story([hour]))
    assert "cold refit: the definitions of activity have changed" in rig.commits[before].reason
    rig.act(partial(operations.rollback, number, False))
    asked = [payment | {"payment_id": "asked"} for payment in story([6])["t"][-24:]]
    expected = load_model(same.config, number).score(asked)
    with serving(rig.config) as client:
        served = [answer["score"] for answer in client.post("/predict", asked)[1]]
    assert expected.max() > 0.5
    for scores in (served, load_model(rig.config, number).score(asked)):
        assert scores == pytest.approx(expected, abs=1e-5)


def test_key_of_an_aggregate_that_was_added_later_is_built_again_after_an_erasure(tmp_path):
    rig = story_rig(tmp_path, range(3))
    rig.restart(**having([LARGEST]))
    tell(rig, story([3]))
    own = sorted(
        (p for p in story(range(4))["t"] if p["account"] == "a1"), key=lambda p: -p["amount"]
    )
    erase_records(rig.config, [own[0]["payment_id"]], [], "")
    rig.work()
    with serving(rig.config) as client:
        columns = client.post("/predict?columns=true", asking(4))[1]["columns"]
    assert columns["activity.account.largest"] == own[1]["amount"] < own[0]["amount"]
