import numpy as np
import pytest

from tests.payments import COSTS, make_config
from tests.rig import Rig
from tests.servers import published, serving


def test_server_flags_by_the_amount_and_lets_a_steady_share_through(tmp_path):
    decision = {"costs": COSTS, "let_through": 0.25, "let_through_below": 5000}
    config = make_config(
        tmp_path,
        schema={"amount": "amount", "features": ["km_from_home"], "categorical": []},
        decision=decision,
    )
    Rig(tmp_path)
    published(config)

    def answers(client, amount, ids):
        found = client.post(
            "/predict", [{"km_from_home": 300, "amount": amount, "payment_id": i} for i in ids]
        )[1]
        return [answer["flagged"] for answer in found], {answer["pass_chance"] for answer in found}

    with serving(config) as client, serving(config) as replica:
        flags, chances = answers(client, 5000, range(2000))
        assert (np.mean(flags), chances) == (pytest.approx(0.75, abs=0.03), {0.25})
        assert answers(replica, 4000, map(str, range(50)))[0] == flags[:50]
        assert (
            answers(client, 5001, range(50))
            == answers(client, 5000, [None] * 50)
            == ([True] * 50, {0})
        )
        small = client.post("/predict", {"km_from_home": 1, "amount": 1})[1]
        assert (small["flagged"], small["pass_chance"]) == (False, 1)
