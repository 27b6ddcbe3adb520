"""What the language adds to plain CEL, and what it refuses."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamtrain.decisions.rule_files import WrittenRule, checked_rules
from streamtrain.decisions.rules import CompiledRules
from streamtrain.expressions import patterns
from streamtrain.records.parser import RecordParser
from streamtrain.records.schema import Schema
from tests.payments import make_config

TEXTS = ["country", "card.country", "mcc", "zip", "ship_zip", "type", "version", "vip", "holder"]
SCHEMA = {
    "id": "payment_id",
    "features": ["amount", "limit", "online", "bin", "signup", "abroad", *TEXTS],
    "categorical": TEXTS,
    "amount": "amount",
    "entities": {"device": ["device.id"], "email": ["email"], "pan": ["pan"]},
    "derived": {
        "abroad": "country != card.country",
        "age": "time - opened",
        "hour": "time.getHours()",
    },
}
RECORD = {
    "time": "2026-03-01T03:00:00Z",
    "amount": 19.99,
    "limit": 30,
    "online": True,
    "bin": 40001230,
    "signup": "2026-03-01T02:30:00Z",
    "opened": "2026-03-01T01:00:00Z",
    "country": "US",
    "card": {"country": "GB"},
    "mcc": "7995",
    "zip": "01234",
    "ship_zip": "1234",
    "type": "sale",
    "version": "1.0",
    "vip": "yes",
    "holder": "José",
    "device": {"id": "unknown"},
    "pan": "4000000000000000001",
    "basket": [{"kind": "gift_card", "price": "25", "at": "2026-03-01T02:00:00Z"}, {"kind": None}],
    "cell": '[{"kind": "book"}]',
    "codes": [7995, 5411],
    "Ship Method": "air",
    "ship.to": "NO",
    "tries": 5,
    "note": "a\0b",
    "huge": 10**30,
    "nothing": None,
    "many": list(range(20_000)),
}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return make_config(tmp_path_factory.mktemp("config"), schema=SCHEMA)


def runner(config, when):
    rules = checked_rules([WrittenRule("r", when, "block")], config)
    compiled = CompiledRules(rules, Schema.of(config))
    request = RecordParser(Schema.of(config).keeping(compiled.fields)).request(RECORD)

    def run():
        outcomes = compiled.ruling(request.kept, request.time, 0.5).outcomes
        return outcomes[0].kind if outcomes else "false"

    return run


MATCHED = [
    'country == "US" && online',
    'country == "US" && amount * 2 > limit',
    "has(card.country) && card.country != country",
    "!has(device.id) && device.id == null",
    'device.id == "unknown"',
    "email == null && null == email",
    'email == ""',
    "abroad == 1 && abroad == true && abroad",
    'age > 3600 && age > duration("1h") && hour == 3 && hour / 2 == 1',
    "online == true && online == 1 && (online ? amount : 0) > 19",
    'zip == "01234" && mcc == 7995 && mcc >= 7000 && mcc == "7995" && mcc + 5 == 8000',
    "zip != ship_zip && zip == 1234",
    "record.tries < mcc && mcc < country && country > card.country",
    'mcc in [5411, 7995] && mcc in ["7995"] && mcc in ["a", 7995] && mcc in record.codes',
    'bin == 40001230 && bin != 40001233 && bin in ["40001230"]',
    'string(bin).startsWith("400012")',
    "amount >= 19.99 && amount == 19.99 && amount < 19.990001",
    "limit % 10 == 0 && limit / 4 == 7.5 && record.tries / 2 == 2.5",
    "pan == 4000000000000000001 && pan != 4000000000000000002",
    'amount > 10 || email.endsWith("x")',
    'email.endsWith("x") || amount > 10',
    'time.getHours("America/New_York") == 22 && time.getHours("+05:30") == 8',
    'time - signup == duration("30m") && signup == 1800 && signup.getMinutes() == 30',
    'size(holder) == 4 && holder.upperAscii() == "JOSé"',
    'type == "sale" && version == "1.0" && vip == true && vip',
    'record.basket.exists(item, item.kind == "gift_card" && item.price * 2 == 50)',
    'record.basket.exists(item, time - item.at == duration("1h"))',
    "size(record.basket) == 2 && record.basket[1].kind == null && !has(record.basket[1].kind)",
    'record.cell[0].kind == "book" && size(record.cell) == 1',
    'record["Ship Method"] == "air" && record.ship_method == "air"',
    'has(record.ship) && record.ship.to == "NO"',
    '"tries" in record && !has(record.nothing) && record.nothing == null',
    'record.note.endsWith("b") && record.huge > 1e29',
    r'holder.matches("^\\pL{1,4}$") && !holder.matches("^\\w{16,64}$")',
]


@pytest.mark.parametrize(
    ("when", "outcome"),
    [
        *((when, "matched") for when in MATCHED),
        ("online != true", "false"),
        ('zip == "01234" && mcc != 7995', "false"),
        ("country == 5", "false"),
        ('amount > 20 && email.endsWith("x")', "false"),
        ('email != "a@example.com"', "missing"),
        ('device.id != "d1"', "missing"),
        ("record.absent > 1 || amount > 20", "missing"),
        ("country > 5", "error"),
        ("record.basket[2].price > 1", "error"),
        ("record.holder", "error"),
        ("record.many.exists(n, n < 0)", "error"),
    ],
)
def test_rule_has_one_outcome(config, when, outcome):
    assert runner(config, when)() == outcome


NINE = "[1,1,1,1,1,1,1,1,1]"


@pytest.mark.parametrize(
    ("when", "said"),
    [
        ("amount > 5 && amout > 5", "character 15: the config has no field amout; did you mean am"),
        ("amount > 5 &&\n  shout(country)", "character 22: CEL has no function shout"),
        ("activity.email.count_5m > 5", "did you mean activity.email.count"),
        ("size(basket) > 1", "write record.basket"),
        ("record.fraud == 1", "no request has fraud"),
        ("size(record) > 1", "name one of its fields"),
        ("amount +", "character 9: it is not CEL"),
        ("amount", "neither true nor false"),
        ('amount == "5"', r"character 8: amount \(a number\) cannot be compared with text"),
        ("amount && online", "character 1: amount .* where true or false is needed"),
        ('age > duration("1d")', "always fails .* as in 24h"),
        ('time.getHours("Mars/Olympus") > 1', "Invalid timezone"),
        ('time > timestamp("yesterday")', "always fails"),
        ("hour / 0 > 1", "divide by zero"),
        ('country.matches("(")', "not RE2"),
        ("country.matches(zip)", "write the pattern in quotes"),
        ("country.matches('(a{99}){99}')", "repeats too much"),
        (r'country.matches("\\pL{200}")', "repeats too much"),
        ("record.a.exists(x, record.b.exists(y, x == y))", "over a millisecond"),
        (f"{NINE}.exists (a, " * 5 + "amount < 0" + ")" * 5, "over a millisecond"),
        ("country" + '.replace("U", "UUU")' * 20 + ' == ""', "over a millisecond"),
        ("[country]" + ".map(a, a + a)" * 20 + '[0] == ""', "over a millisecond"),
        ("(" * 200 + "true" + ")" * 200, "nested too deeply"),
        ("1 + " * 300 + "1 > 1", "over 1,000 characters"),
    ],
)
def test_mistake_is_refused_with_its_place_and_cause(config, when, said):
    with pytest.raises(ValueError, match=said):
        runner(config, when)


@pytest.mark.parametrize(
    "when",
    [
        " || ".join(f"mcc == {code}" for code in range(7930, 7996)),
        " + ".join(["limit"] * 30) + " > 1",
        f"mcc in {list(range(7850, 8000))}",
        "(" * 12 + "amount > 1" + ")" * 12,
        'record.basket.exists(i, i.kind.split("_").exists(word, word == "gift"))',
    ],
)
def test_long_but_cheap_rule_is_taken(config, when):
    assert runner(config, when)() == "matched"


def test_pattern_is_compiled_once(config, monkeypatch):
    run = runner(config, 'holder.matches("^J.*once|^J")')
    monkeypatch.setattr(patterns.re2, "compile", None)
    patterns._compiled.cache_clear()
    assert run() == "matched"


def test_threads_share_a_rule_and_nulls_cost_no_reference(config):
    run = runner(config, 'holder.matches("^J") && record.basket.exists(i, i.price > 1)')
    of_null = runner(config, "record.basket.map(i, null)[0] == 1 || dyn(null)")
    gc.collect()
    before = sys.getrefcount(None)
    with ThreadPoolExecutor(4) as pool:
        outcomes = set(pool.map(lambda _: (run(), of_null()), range(3000)))
    assert outcomes == {("matched", "error")}
    assert sys.getrefcount(None) > before - 1000
