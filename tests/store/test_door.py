"""Which rejected records the door takes for an erased one's."""

import json

import pytest

from streamtrain.records.hashing import KeyHasher
from streamtrain.records.schema import Schema
from streamtrain.store.commits.actions import ErasedKey
from streamtrain.store.commits.erasures import Erasures
from streamtrain.store.door import Door, keys_of_ids
from tests.payments import FIRST_HOUR, HOUR

SECRET, CARD, LONG_ID = b"secret", "4000123412341234", "0f8fad5b-d9cb-469f-a165-70867728950e"
SCHEMA = Schema("binary", "time", "fraud", ("amount",), id="id")
KEYS = {("card.number",): [CARD], ("bin", "zip"): ["4000", "SW1A"]}
DOOR = Door(
    SECRET,
    Erasures(
        frozenset(Door(SECRET).hashes(keys_of_ids(["1", "pay-1041", LONG_ID]))),
        tuple(
            ErasedKey(f[0], f, KeyHasher(SECRET).of_values(v), FIRST_HOUR) for f, v in KEYS.items()
        ),
        frozenset({len(CARD), len(LONG_ID)}),
    ),
)


def is_erased(record, sent_at=FIRST_HOUR + HOUR):
    payload = record if isinstance(record, bytes) else json.dumps(record).encode()
    return DOOR.match_rejected([b"junk", payload], [0, sent_at], SCHEMA).is_erased.tolist()[1]


@pytest.mark.parametrize(
    "record",
    [
        {"id": 1},
        {"ID": 1.0},
        [{"id": 2}, {"id": 1}],
        {"schema": {}, "payload": {"op": "u", "before": {"id": 1}, "after": {"id": 2}}},
        {"op": "c", "after": '{"id": "1"}'},
        {"reference": "pay-1041"},
        b'{"buyer": {"id": 2}, "id": "1", "amount": 1',
        b'{{"id": 1}',
        b"{'id': '1'}",
        b"pay-1041,12.5",
        b"\x00\x00\x00\x00\x07H" + LONG_ID.encode() + b"8more",
        {"id": 2, "card": {"number": int(CARD)}},
        {"id": 2, "card.number": f" {CARD} ", "time": "2025-02-28"},
        {"id": 2, "pan": CARD, "time": "never"},
        {"id": 2, "bin": 4000, "zip": "SW1A"},
        b"\x00\x00\x00\x00\x07\x00\x12\x10" + CARD.encode() + b"0x",
    ],
    ids=str,
)
def test_record_of_an_erased_id_or_key_is_known_however_it_is_broken(record):
    assert is_erased(record)


@pytest.mark.parametrize(
    "record",
    [
        {"id": 2, "fraud": 1},
        {"fraud": 1, "buyer": {"id": 1}},
        {"id": 11},
        {"id": 2, "refund_of": "pay-1041"},
        {"id": 2, "payload": {"id": 1}},
        b'{"buyer": {"id": 1}, "id": "2", "amount": 1',
        b"2,1,12.5",
        b"pay-10412,12.5",
        {"id": 2, "card": {"number": CARD}, "time": "2025-03-02"},
        {"id": 2, "bin": 4000, "zip": "E1"},
        b"[" * 10_000,
        b"",
    ],
    ids=lambda record: str(record)[:60],
)
def test_any_other_record_stays(record):
    assert not is_erased(record)


def test_record_that_was_sent_before_the_erasure_goes_whatever_time_it_claims():
    assert is_erased({"id": 2, "card": {"number": CARD}, "time": "2025-03-02"}, sent_at=FIRST_HOUR)
