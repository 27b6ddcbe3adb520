"""Awkward records, each with its right result, whichever way it arrives."""

import math
from typing import NamedTuple

from streamtrain.records.json_text import MAX_RECORD_BYTES

SCHEMA = {
    "id": "id",
    "time": "at",
    "label": "fraud",
    "features": ["amount", "shop"],
    "categorical": ["shop"],
}
TEN_O_CLOCK = 1_740_823_200_000_000

_GOOD = {"id": '"a"', "at": '"2025-03-01T10:00:00Z"', "fraud": "0", "amount": "1", "shop": '"x"'}
_DEEP = "[" * 1000 + "]" * 1000


class Case(NamedTuple):
    payload: bytes
    result: tuple | str
    """The time, id, label, amount and shop, or a pattern of the reason."""
    fails_a_request: bool = False


def payload(**texts):
    """Each field as its JSON text. None leaves it out."""
    fields = (f'"{name}":{text}' for name, text in (_GOOD | texts).items() if text is not None)
    return f"{{{','.join(fields)}}}".encode(errors="surrogateescape")


def gives(field, texts, value):
    plain = {"at": TEN_O_CLOCK, "id": "a", "fraud": 0.0, "amount": 1.0, "shop": "x"}
    result = tuple((plain | {field: value}).values())[:5]
    return [Case(payload(**{field: text}), result) for text in texts]


def rejects(field, texts, reason):
    return [Case(payload(**{field: text}), reason, field in SCHEMA["features"]) for text in texts]


CASES = [
    *gives("amount", ["1.5", '"1.5"', "1.5e0", '"$1.50"', '"1.5 €"'], 1.5),
    *gives("amount", ["true"], 1.0),
    *gives("amount", ["false"], 0.0),
    *gives("amount", [None, "null", '""', "NaN"], math.nan),
    *rejects("amount", ['"abc"', '"yes"', "{}", "Infinity", "1e39"], "amount: "),
    *rejects("amount", ['"1,500"'], "amount: .* decimal mark"),
    *rejects("amount", ['"BNI="'], "amount: .* decimal.handling.mode"),
    *gives("extra", ['{"nested": [1]}', "7"], None),
    *gives("fraud", ["1", "1.0", '"1"', "true", '"TRUE"', '"Yes"', '"y"'], 1.0),
    *gives("fraud", ["0", '"No"', '" N "'], 0.0),
    *gives("fraud", [None, "null"], math.nan),
    *rejects("fraud", ["2", "-1", '"maybe"'], "fraud: .* write 0 or 1"),
    *gives("shop", ["7", '"7"', "7.0", '"7.0"', '" 7"'], "7"),
    *gives("shop", ['"café 🛒"', '"cafe\\u0301\\u00a0🛒 "'], "café 🛒"),
    *gives("shop", [None, "null", '""', "NaN"], None),
    *rejects("shop", ["[]", f'"{"x" * 1025}"'], "shop: "),
    *gives("id", ["9007199254740993"], "9007199254740993"),
    *gives("id", ["99999999999999999999"], "99999999999999999999"),
    *gives("id", ['"007"'], "007"),
    *rejects("id", [None, '""'], "id: missing"),
    *gives("at", ['"2025-03-01T12:00:00+02:00"', '"2025-03-01 10:00:00"'], TEN_O_CLOCK),
    *gives("at", ['"2025-03-01T10:00:00.250000999Z"'], TEN_O_CLOCK + 250_000),
    *rejects("at", ["1740823200"], "at: .* set schema.time_unit"),
    *rejects("at", ["45717"], "at: .* a spreadsheet's count of days"),
    *rejects("at", ['"03/04/2025"'], "at: .* set schema.time_format"),
    *rejects("at", [None, '"10:00:00"', '"2025-02-30"', '"2999-01-01T00:00:00Z"'], "at: "),
    Case(
        b'{"shop":"x","amount":1,"fraud":0,"at":"2025-03-01T10:00:00Z","id":"a"}',
        (TEN_O_CLOCK, "a", 0.0, 1.0, "x"),
    ),
    Case(payload(amount="null", shop="null"), (TEN_O_CLOCK, "a", 0.0, math.nan, None)),
    Case(b"{}", "none of the features", True),
    Case(payload(amount=None, shop=None, amuont="1"), '"amuont" for amount', True),
    Case(payload(amount=None, AMOUNT="1.5"), (TEN_O_CLOCK, "a", 0.0, 1.5, "x")),
    Case(payload(shop=None, **{"S-h op_": '"7"'}), (TEN_O_CLOCK, "a", 0.0, 1.0, "7")),
    Case(payload(AMOUNT="1.5"), (TEN_O_CLOCK, "a", 0.0, 1.0, "x")),
    Case(payload(amount="null", AMOUNT="1.5"), (TEN_O_CLOCK, "a", 0.0, math.nan, "x")),
    Case(payload(fraud=None, FRAUD="1"), (TEN_O_CLOCK, "a", math.nan, 1.0, "x")),
    Case(payload(amount=None, AMOUNT="1", Amount="2"), "amount: two keys spell it", True),
    Case(b'{"schema":null,"payload":%b}' % payload(), "set kafka.envelope to connect", True),
    Case(b'{"op":"c","after":%b}' % payload(), "set kafka.envelope to debezium", True),
    Case(b'{"data":%b}' % payload(), 'paths in schema.features, such as "data.amount"', True),
    Case(b'{"amount": 1', "not valid JSON", True),
    Case(payload() + b" junk", "not valid JSON", True),
    Case(b"plain text", "not valid JSON", True),
    Case(b"5", "a JSON object", True),
    Case(b"[5]", "a JSON object", True),
    Case(_DEEP.encode(), "not valid JSON", True),
    Case(payload(extra="[" * 300 + "]" * 300), "not valid JSON", True),
    Case(payload(extra=f'"{"x" * MAX_RECORD_BYTES}"'), "over the limit", True),
]
PLAIN = gives("id", ['"a"'], "a")[0]
