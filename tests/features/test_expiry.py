"""The event log expires by itself, and labels and erasures must not depend on what it has lost."""

import pytest

from streamtrain.features.aggregates import parts
from streamtrain.maintenance.erase import erase_records
from streamtrain.records.times import DAY, iso
from tests.features.plain import stored_columns
from tests.payments import FIRST_HOUR, LENIENT
from tests.rig import Rig, overlaid
from tests.traces import Traces

SETTINGS = {
    "kafka": {"label_topic": "labels"},
    "schema": {
        "features": ["amount"],
        "categorical": [],
        "amount": "amount",
        "entities": {"card": ["card"]},
    },
    "window": {"size": "1d", "label_delay": "0s", "label_horizon": "2d"},
    "training": {"cold": {"num_round": 1}, "warm": {"num_round": 1}},
    "gate": LENIENT,
}


@pytest.fixture(autouse=True)
def _any_payment_ends_the_log(monkeypatch):
    monkeypatch.setattr(parts, "_PAYMENTS_THAT_DECIDE", 1)


def payment(card, day):
    time = iso(FIRST_HOUR + round(day * DAY))
    return {"payment_id": f"{card}-{day}", "time": time, "card": card, "amount": 5, "fraud": None}


def pass_days(rig, days):
    for day in days:
        rig.land(0, [payment(f"regular-{number}", day) for number in range(20)])
        rig.work()
    rig.keeper.maintain()


def erase_card(rig, card):
    erase_records(rig.config, [], [f"card={card}"], "")
    rig.work()


@pytest.mark.parametrize("has_left_the_log", [False, True])
def test_erased_key_leaves_the_columns_of_rows_that_are_kept_for_long(
    tmp_path, monkeypatch, has_left_the_log
):
    rig = Rig(tmp_path, **overlaid(SETTINGS, {"retention": {"records": "400d"}}))
    rig.land(0, [payment("ann", 0)])
    with monkeypatch.context() as earlier_release:
        if has_left_the_log:
            earlier_release.setattr(parts, "_kept_for", lambda _: parts.KEPT_FOR)
        pass_days(rig, [0, 1, 2, 200, 201, 202])
    traces = Traces(rig.config.store)
    folders = {path.split("/")[0] for path in traces.with_ids({"ann-0"})}
    assert folders >= {"landed", "activity"}
    assert ("trail" not in folders) == has_left_the_log
    erase_card(rig, "ann")
    assert traces.with_ids({"ann-0"}) == []


def test_erased_key_leaves_the_event_log_after_the_label_delay_is_raised(tmp_path, monkeypatch):
    # A sampled row would give its id away.
    monkeypatch.setattr("streamtrain.learning.sampling.window.TRAFFIC_ROWS", 2)
    rig = Rig(tmp_path, **overlaid(SETTINGS, {"window": {"unlabelled": "drop"}}))
    # One file of the log spans both days, and the key index has a run for each.
    rig.land(0, [payment("ann", 0), payment("bob", 0), payment("bob", 40)])
    pass_days(rig, [40, 41, 200, 201, 202])
    rig.restart(window={"label_delay": "30d", "label_horizon": "30d"})
    pass_days(rig, [203])
    traces = Traces(rig.config.store)
    assert [path.split("/")[0] for path in traces.with_ids({"ann-0"})] == ["trail"]
    erase_card(rig, "ann")
    assert traces.with_ids({"ann-0"}) == []


def test_report_counts_for_its_key_until_the_horizon_however_far_that_is(tmp_path):
    rig = Rig(tmp_path, **overlaid(SETTINGS, {"window": {"label_horizon": "365d"}}))
    rig.land(0, [old := payment("ann", 0)])
    pass_days(rig, [0, 1, 2, 200, 201, 202])
    rig.report([old], 1, hour=202.5 * 24)
    pass_days(rig, [203])
    columns = stored_columns(rig.logs, rig.config, payment("ann", 203.5))
    assert columns["activity.card.reports_30d"] == pytest.approx(1, abs=0.05)
