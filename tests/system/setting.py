"""The cards, streams, aggregates, clock and random choices that the sequences share."""

from hypothesis import strategies as st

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

picks = st.integers(0, 10**6)
labels = st.sampled_from([0, 1])
cards = st.sampled_from(CARDS)
kills = st.just(NO_KILL) | st.integers(0, 12) | st.integers(0, 60)


def instant(hour):
    return FIRST_HOUR + round(hour * HOUR)


def hour_of(start):
    return (start - FIRST_HOUR) // HOUR


def device_of(card):
    return f"2001:db8::a{CARDS.index(card)}"


def one_of(choices, pick):
    return choices[pick % len(choices)]
