"""A flagged payment with no decision was blocked, but only where servers decide every payment."""

import pytest

from tests.features.story import asking, story
from tests.labels.test_decisions import KAFKA, decide, decision, window_two
from tests.labels.test_outcomes import answer, outcome_rig
from tests.payments import COSTS

PER_HOUR = 24
# Any score is at or above 0, so the model flags every payment.
FLAGS_ALL = {"threshold": 0}
LOST = asking(2.5, payment_id="it", amount=900_000)


def serve(rig, hours, decided=PER_HOUR):
    """The first `decided` payments of each hour were allowed by a server."""
    for hour in hours:
        payments = story([hour], PER_HOUR)["t"]
        decide(rig, [decision("allow", each) for each in payments[:decided]])
        rig.land(0, payments)
        rig.work()


def served_rig(folder, settings=FLAGS_ALL, decided=PER_HOUR):
    rig = outcome_rig(folder, kafka=KAFKA, decision=settings, retention={"versions": "1d"})
    serve(rig, range(3), decided)
    return rig


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("settings", [FLAGS_ALL, {"flag_share": 0.9999}, {"costs": COSTS}])
def test_flagged_payment_whose_decision_was_lost_is_not_good(tmp_path, settings, is_late):
    rig = served_rig(tmp_path, settings)
    serve(rig, [3] * is_late)
    rig.land(0, [LOST])
    serve(rig, range(3 + is_late, 6))
    assert "it" not in rig.learned()
    assert window_two(rig).measured == PER_HOUR


def test_whole_windows_whose_decisions_were_lost_teach_only_their_frauds(tmp_path):
    rig = served_rig(tmp_path)
    serve(rig, range(3, 7), decided=0)
    lost = [label for name, label in rig.learned().items() if name[:2] in ("p3", "p4", "p5")]
    assert set(lost) == {1}


@pytest.mark.parametrize(
    ("settings", "decided"),
    [(FLAGS_ALL, 0), (FLAGS_ALL, 1), (FLAGS_ALL, PER_HOUR * 3 // 4), ({"threshold": 1}, PER_HOUR)],
    ids=["no server", "a trial request", "part of the traffic", "not flagged"],
)
def test_payment_that_no_server_would_have_blocked_is_good(tmp_path, settings, decided):
    rig = served_rig(tmp_path, settings, decided)
    rig.land(0, [LOST])
    serve(rig, range(3, 6), decided)
    assert rig.learned()["it"] == 0
    assert window_two(rig).measured == PER_HOUR + 1


def test_issuers_answer_overrules_the_flag(tmp_path):
    rig = served_rig(tmp_path)
    rig.land(0, [LOST])
    rig.land(0, [answer("approved", 2.6)[1]], "answers")
    serve(rig, range(3, 6))
    assert rig.learned()["it"] == 0
    assert window_two(rig).measured == PER_HOUR + 1
