"""Hours of payments with answers, logins and disputes, which end in a burst of card testing."""

from streamtrain.records.times import MINUTE, SECOND, iso
from tests.features import story
from tests.payments import COSTS, FIRST_HOUR, HOUR
from tests.rig import Rig, overlaid

HOURS = 4
DEVICE, SHOP = "bot-7", "s1"
"""Where the burst is."""
HOSTILE = '<img src=x onerror="document.title=1337">{{7*7}}'
HOSTILE_ID = f"p/1?{HOSTILE}"
REVIEWS = {
    "name": "reviews",
    "topic": "reviews",
    "id": "payment",
    "time": "decided_at",
    "field": "verdict",
    "values": {"stolen": 1, "ok": 0},
}
DISPUTES = {"name": "disputes", "topic": "disputes", "default": 1}
SETTINGS = overlaid(
    story.SETTINGS,
    {
        "schema": {"entities": {name: [name] for name in ("account", "card", "device", "shop")}},
        "labels": [DISPUTES, REVIEWS],
        "decision": {"costs": COSTS},
        "window": {"label_horizon": "12h"},
    },
)


def card(number):
    return f"41111111{number:08}"


def hour_of(hour):
    """By topic. A fraud is disputed as its hour ends."""
    topics = story.story([hour]) | {"disputes": []}
    for payment in topics["t"]:
        number = int(payment["account"][1:])
        payment |= {"card": card(number), "device": f"d{number}"}
        if payment.pop("fraud"):
            paid_at = FIRST_HOUR + hour * HOUR
            dispute = {"payment_id": payment["payment_id"], "reported_at": iso(paid_at + HOUR - 1)}
            topics["disputes"].append(dispute)
    if hour == 2:
        odd = {"payment_id": HOSTILE_ID, "account": "a1", "device": HOSTILE}
        topics["t"].append(topics["t"][-1] | odd)
    return topics


def burst(count=45):
    """One new device tries cards at one shop. The first two are disputed."""
    start = FIRST_HOUR + HOURS * HOUR + 5 * MINUTE
    payments = [
        {"payment_id": f"burst-{at}", "time": iso(start + 2 * at * SECOND), "amount": 1 + at % 3}
        | {"account": f"a{at % 20}", "card": card(900 + at), "device": DEVICE, "shop": SHOP}
        for at in range(count)
    ]
    disputes = [{"payment_id": p["payment_id"], "reported_at": p["time"]} for p in payments[:2]]
    return {"t": payments, "disputes": disputes}


def payments():
    return [p for topics in (*map(hour_of, range(HOURS)), burst()) for p in topics["t"]]


def filled_rig(folder, before_the_last_hour=lambda rig: None, **changes):
    rig = Rig(folder, **overlaid(SETTINGS, changes))
    for hour in range(HOURS):
        if hour == HOURS - 1:
            before_the_last_hour(rig)
        story.tell(rig, hour_of(hour))
    story.tell(rig, burst())
    return rig


def asking(**fields):
    """A payment for a server."""
    payment = {"account": "a3", "card": card(3), "device": "d3", "shop": "s3", "amount": 9}
    return payment | {"time": iso(FIRST_HOUR + HOURS * HOUR + 10 * MINUTE)} | fields
