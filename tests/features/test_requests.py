"""What a request's time, id and roles do to its columns."""

import pytest

from streamtrain.batch.chosen_keys import ChosenKeys
from streamtrain.batch.listing import change_list
from streamtrain.decisions.rule_files import WrittenRule, checked_rules
from streamtrain.maintenance.erase import erase_records
from streamtrain.records.times import MINUTE, SECOND, iso, now
from streamtrain.store.commits import actions
from tests.features.plain import stored_columns
from tests.features.story import asking, story_rig, tell
from tests.payments import FIRST_HOUR, HOUR
from tests.rig import Rig
from tests.servers import serving

RECENT = {"name": "recent", "by": "shop", "op": "count", "over": "10m"}


@pytest.mark.parametrize("column", ["count_10m", "recent"])
@pytest.mark.parametrize("records_ahead", [0, 30 * MINUTE])
def test_request_that_is_dated_ahead_does_not_outrun_a_count(tmp_path, column, records_ahead):
    rig = story_rig(tmp_path, range(3), activity={"aggregates": [RECENT]})
    rule = WrittenRule("burst", f"activity.shop.{column} >= 8", "block")
    rig.act(actions.RulesApplied(checked_rules([rule], rig.config)))
    start = now() - MINUTE
    times = [start + records_ahead + at * SECOND for at in range(20)]
    burst = [asking(0, shop="hit", payment_id=f"b{t}", time=iso(t)) for t in times]
    others = [asking(0, payment_id=f"o{at}", time=iso(start + at * SECOND)) for at in range(50)]
    rig.land(0, burst + others)
    rig.publisher.publish()
    with serving(rig.config) as client:
        for ahead in (31 * MINUTE, 5 * HOUR):
            asked = asking(0, shop="hit", time=iso(now() + ahead))
            assert client.post("/predict", asked)[1]["action"] == "block"


def test_retry_gets_the_columns_of_its_first_attempt(tmp_path):
    rig = story_rig(tmp_path, range(3), activity={"aggregates": [RECENT]})
    first = asking(3.1, "new", "new", payment_id="retried")
    rig.land(0, [first])
    rig.publisher.publish()
    retry = first | {"time": iso(FIRST_HOUR + round(3.1 * HOUR) + 20 * SECOND)}
    others = [retry | {"payment_id": "another"}, retry | {"account": "another"}]
    with serving(rig.config) as client:
        answers = client.post("/predict?columns=true", [first, retry, *others])[1]
    assert [answer["columns"]["activity.shop.recent"] for answer in answers] == [0, 0, 1, 1]
    assert answers[0] == answers[1]
    assert stored_columns(rig.logs, rig.config, retry)["activity.shop.count_1h"] == 0


@pytest.mark.parametrize("refund", [-95, -100])
def test_refund_stays_out_of_the_usual_amount(tmp_path, refund):
    rig = story_rig(tmp_path)
    paid = [asking(hour, payment_id=str(hour), amount=n) for hour, n in enumerate([100, refund])]
    tell(rig, {"t": paid})
    columns = stored_columns(rig.logs, rig.config, asking(9, amount=100))
    for name in ("amount_over_usual", "amount_over_recent"):
        assert columns[f"activity.account.{name}"] == 1


def transfer(hour, sender, receiver, amount=10):
    keys = {"payment_id": f"{hour}{sender}{receiver}", "from_id": sender, "to_id": receiver}
    return keys | {
        "time": iso(FIRST_HOUR + round(hour * HOUR)),
        "amount": amount,
        "fraud": int(amount > 50),
    }


@pytest.fixture
def transfers(tmp_path):
    rig = Rig(
        tmp_path,
        schema={
            "features": ["amount"],
            "categorical": [],
            "amount": "amount",
            "entities": {"party": {"sender": ["from_id"], "receiver": ["to_id"]}},
        },
        streams=[{"name": "logins", "topic": "logins", "entities": {"party": "user"}}],
        activity={
            "aggregates": [
                {"name": "total", "by": "party", "op": "sum", "of": "amount", "over": "1d"},
                {"name": "logins", "stream": "logins", "by": "party", "op": "count", "over": "1d"},
            ]
        },
    )
    rig.land(0, [{"user": "mule", "time": iso(FIRST_HOUR)}] * 2, "logins")
    rig.feed([transfer(hour / 2, f"victim{hour}", "mule", 20 * hour) for hour in range(6)])
    rig.feed([transfer(3, "mule", "boss", 7)])
    rig.feed([transfer(at / 30, f"a{at}", f"b{at}", at % 60) for at in range(100)])
    return rig


def test_key_has_its_columns_in_its_own_role_and_in_the_other(transfers):
    asked = transfer(3.5, "mule", "victim1")
    with serving(transfers.config) as client:
        served = client.post("/predict?columns=true", asked)[1]["columns"]
    expected = {
        "sender.total": 7,
        "sender.as_receiver.total": 300,
        "receiver.total": 0,
        "receiver.as_sender.total": 20,
        "sender.count_30d": 1,
        "sender.as_receiver.count_30d": 6,
        "sender.as_receiver.reports_30d": 3,
        "sender.logins": 2,
        "receiver.logins": 0,
        "receiver.with_sender": 0,
        "receiver.with_sender_reversed": 1,
    }
    for columns in (served, stored_columns(transfers.logs, transfers.config, asked)):
        assert {name: round(columns[f"activity.{name}"]) for name in expected} == expected


def test_entity_is_listed_and_erased_in_all_of_its_roles(transfers):
    config, asked = transfers.config, [transfer(3.5, "mule", "x"), transfer(3.5, "x", "mule")]
    with serving(config) as client:

        def answers():
            client.follower.poll()
            return client.post("/predict?columns=true", asked)[1]

        change_list(config, ChosenKeys("party=mule"), "block", force=True)
        assert [answer["decided_by"] for answer in answers()] == ["list:sender", "list:receiver"]
        change_list(config, ChosenKeys("receiver=mule"), None)
        assert [answer["action"] for answer in answers()] == ["block", "allow"]
        erase_records(config, [], ["sender=mule"], "")
        transfers.work()
        columns = answers()[0]["columns"]
    assert [columns[f"activity.sender.{n}"] for n in ("total", "as_receiver.total", "logins")] == [
        0,
        0,
        0,
    ]
