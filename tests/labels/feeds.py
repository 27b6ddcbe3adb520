"""Payments with no labels, and the reviews and disputes that tell of them."""

from streamtrain.records.times import iso
from tests.payments import FIRST_HOUR, HOUR, payments

FEEDS = [
    {
        "name": "reviews",
        "topic": "reviews",
        "id": "payment",
        "time": "decided",
        "time_unit": "s",
        "field": "verdict",
        "values": {"fraud": 1, "ok": 0, "unsure": "ignore"},
    },
    {"name": "disputes", "topic": "disputes", "default": 1},
]
RECORDS = [record | {"fraud": None} for record in payments(range(4), 50)]
IDS = [record["payment_id"] for record in RECORDS]


def review(at, verdict, hour):
    return {"payment": IDS[at], "verdict": verdict, "decided": FIRST_HOUR // 10**6 + hour * 3600}


def dispute(at, hour):
    return {"payment_id": IDS[at], "reported_at": iso(FIRST_HOUR + hour * HOUR)}
