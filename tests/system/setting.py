"""The cards, streams, aggregates and clock that the sequences and their checks share."""

from tests.payments import FIRST_HOUR, HOUR

CARDS = [f"4000{number:012}" for number in range(6)]
DEVICE_NAMES, DEVICE_FIELDS = ["device", "gadget"], ["device_id", "fingerprint"]
VERDICTS = {"ok": 0, "fraud": 1, "unsure": "ignore"}
RECENT_HOURS = 7
NO_KILL = 10**6
STREAMS = [
    {"name": "answers", "topic": "answers", "payment": "payment_id", "outcome_observed": "ok > 0"},
    {"name": "logins", "topic": "logins", "id": "login_id", "entities": {"card": "card"}},
]
AGGREGATES = [
    {"name": "approvals", "stream": "answers", "op": "sum", "of": "ok", "over": "2h"},
    {"name": "since_answer", "stream": "answers", "op": "since_last", "over": "4h"},
    {"name": "logins", "stream": "logins", "op": "count", "over": "4h"},
    {"name": "places", "stream": "logins", "op": "distinct", "of": "place", "over": "3h"},
    {"name": "largest", "op": "max", "of": "amount", "over": "2h"},
]


def instant(hour):
    return FIRST_HOUR + round(hour * HOUR)


def hour_of(start):
    return (start - FIRST_HOUR) // HOUR


def device_of(card):
    return f"2001:db8::a{CARDS.index(card)}"


def one_of(choices, pick):
    return choices[pick % len(choices)]
