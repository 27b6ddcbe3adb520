"""Payments with their issuer's answers and their accounts' logins.

A few accounts an hour are taken over, which only the failed logins before show.
"""

import numpy as np

from streamtrain.records.times import SECOND, iso
from tests.payments import FIRST_HOUR, HOUR, LENIENT
from tests.rig import Rig, overlaid

ACCOUNTS = 40
ANSWERS = {
    "name": "answers",
    "topic": "answers",
    "time": "at",
    "payment": "payment",
    "outcome_observed": 'status == "approved"',
}
LOGINS = {
    "name": "logins",
    "topic": "logins",
    "time": "at",
    "id": "id",
    "entities": {"account": "user"},
}
DECLINES = {
    "name": "declines_2h",
    "stream": "answers",
    "by": ["account", "shop"],
    "where": 'status == "declined"',
    "op": "count",
    "over": "2h",
}
FAILURES = {
    "name": "failures_10m",
    "stream": "logins",
    "by": "account",
    "where": 'kind == "failed"',
    "op": "count",
    "over": "10m",
}
SETTINGS = {
    "schema": {
        "features": ["amount"],
        "categorical": [],
        "amount": "amount",
        "entities": {"account": ["account"], "shop": ["shop"]},
    },
    "streams": [ANSWERS, LOGINS],
    "activity": {"lag": "1s", "aggregates": [DECLINES, FAILURES]},
    "window": {"label_delay": "10m", "label_horizon": "3h", "unlabelled": "negative"},
    "training": {"reservoir_rows": "all", "cold": {"num_round": 40}},
    "gate": LENIENT | {"label_check": False},
}


def story(hours, count=120):
    """By topic. The payments' is `t`."""
    topics = {"t": [], "answers": [], "logins": []}
    for hour in hours:
        random = np.random.default_rng(hour)
        for at in range(count):
            time = FIRST_HOUR + hour * HOUR + (60 + at * 3400 // count) * SECOND
            name, account = f"p{hour}-{at}", f"a{random.integers(ACCOUNTS)}"
            is_fraud = at % 12 == 5
            is_declined = not is_fraud and random.random() < 0.2
            topics["t"].append(
                {
                    "payment_id": name,
                    "time": iso(time),
                    "account": account,
                    "shop": f"s{random.integers(5)}",
                    "amount": int(random.integers(5, 90)),
                    "channel": "web" if at % 3 else "till",
                    "fraud": 1 if is_fraud else None,
                }
            )
            status = "declined" if is_declined else "approved"
            topics["answers"].append({"payment": name, "at": iso(time + SECOND), "status": status})
            for turn, kind in enumerate(["failed"] * 3 * is_fraud + ["good"]):
                login = {"id": f"{name}-{turn}", "user": account, "kind": kind, "ip": f"ip{at % 7}"}
                topics["logins"].append(login | {"at": iso(time - (9 - turn) * SECOND)})
    return topics


def tell(rig, topics):
    for topic in sorted(topics):
        rig.land(0, topics[topic], topic)
    rig.work()


def story_rig(folder, hours=(), kind=Rig, **changes):
    rig = kind(folder, **overlaid(SETTINGS, changes))
    for hour in hours:
        tell(rig, story([hour]))
    return rig


def asking(hour, account="a1", shop="s1", **more):
    time = iso(FIRST_HOUR + round(hour * HOUR))
    return {"account": account, "shop": shop, "amount": 9, "time": time} | more
