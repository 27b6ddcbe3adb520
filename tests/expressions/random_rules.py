"""Random rules and records, and what the CEL library itself makes of them."""

from datetime import datetime
from functools import cache

from cel_expr_python import cel
from cel_expr_python.ext import ext_strings

from streamtrain.records.times import iso
from tests.payments import FIRST_HOUR, HOUR

SCHEMA = {
    "id": "payment_id",
    "features": ["amount", "limit", "iin", "online", "country", "card.country"],
    "categorical": ["country", "card.country"],
    "amount": "amount",
    "entities": {"email": ["email"]},
}
AMOUNTS = [0.1, 5, 19.99, 20.0, 100000.04, 100000]
IINS = [40001230, 40001233, 55556667]
COUNTRIES = ["US", "GB", "NA", "01234", "1234"]
EMAILS = ["a@x.com", "B@Y.org", "zoë@x.com", "+4477@x.com"]
KINDS = ["gift_card", "book", "7"]
ZONES = ["America/New_York", "Asia/Kolkata", "-05:00"]


def random_record(chance, hour, at, count):
    pick = chance.choice
    item = lambda: {"kind": pick(KINDS), "price": pick([2.5, 19.99, 500.0])}  # noqa: E731
    whole = {
        "amount": pick(AMOUNTS),
        "limit": pick(AMOUNTS),
        "iin": pick(IINS),
        "online": pick([True, False]),
        "country": pick(COUNTRIES),
        "email": pick(EMAILS),
        "coupon": pick(["SPRING", "spring", "José"]),
        "tries": pick([0, 1, 3]),
        "is_new": pick([True, False]),
        "basket": [item() for _ in range(chance.randrange(3))],
    }
    record = {name: value for name, value in whole.items() if chance.random() < 0.8}
    return record | {
        "payment_id": f"p{hour}-{at}",
        "time": iso(FIRST_HOUR + hour * HOUR + at * HOUR // count),
        "card": {"country": pick(COUNTRIES)} if chance.random() < 0.8 else {"brand": "visa"},
        "limit": record.get("limit", 7.5) if "iin" not in record else whole["limit"],
        "fraud": int(chance.random() < 0.2),
    }


class RandomRules:
    """Each method gives an expression of its type, in CEL that needs no conversion."""

    def __init__(self, chance):
        self._pick = chance.choice

    def test(self, depth=3):
        pick = self._pick
        plain = [
            lambda: f"{self.number(depth - 1)} {self._order()} {self.number(depth - 1)}",
            lambda: f"{pick(['amount', 'limit', 'record.tries'])} {self._order()} {pick(AMOUNTS)}",
            lambda: f"iin {pick(['==', '!=', '>'])} {pick(IINS)}",
            lambda: f"iin in {IINS[1:]}",
            lambda: f"{self.text(depth - 1)} {pick(['==', '!='])} {self.text(depth - 1)}",
            lambda: f"{self.text(depth - 1)} in {COUNTRIES[::2]}",
            lambda: (
                f"{self.text(depth - 1)}.{pick(['startsWith', 'endsWith', 'contains'])}("
                f"{pick(['U', '1', '@x', '.com', 'é'])!r})"
            ),
            lambda: f"{self.text(depth - 1)}.matches({pick(['^[A-Z]+$', '@x', '^.{4}$'])!r})",
            lambda: f"size({self.text(depth - 1)}) {self._order()} {pick([2, 4, 7])}",
            lambda: f"time.getHours({pick(ZONES)!r}) {self._order()} {pick([9, 18, 22])}",
            lambda: pick(["online", "online != true", "record.is_new", "online == record.is_new"]),
            lambda: f"has({pick(['card.country', 'record.coupon', 'record.basket'])})",
            lambda: f"size(record.basket) {self._order()} 1",
            lambda: f"record.basket[1].kind == {pick(KINDS)!r}",
            lambda: (
                f"record.basket.{pick(['exists', 'all', 'exists_one'])}(item, "
                f"item.kind == {pick(KINDS)!r} {pick(['&&', '||'])} item.price > {self.number(0)})"
            ),
            lambda: f"{pick(KINDS)!r} in record.basket.map(item, item.kind)",
            lambda: "10 / int(record.tries) > 4",
        ]
        joined = [
            lambda: f"({self.test(depth - 1)}) {pick(['&&', '||'])} ({self.test(depth - 1)})",
            lambda: f"({self.test(depth - 1)}) {pick(['&&', '||'])} ({self.test(depth - 1)})",
            lambda: f"!({self.test(depth - 1)})",
        ]
        return pick(pick([plain, joined]) if depth > 0 else plain)()

    def number(self, depth):
        pick = self._pick
        plain = ["double(amount)", "double(limit)", "19.99", "100000.0", "double(record.tries)"]
        if depth <= 0 or pick([True, False]):
            return pick(plain)
        if pick([True, False]):
            return f"({self.number(depth - 1)} {pick('+-*')} {self.number(depth - 1)})"
        return f"({self.test(0)} ? {self.number(depth - 1)} : {self.number(depth - 1)})"

    def text(self, depth):
        pick = self._pick
        plain = ["country", "card.country", "email", "record.coupon", repr(pick(COUNTRIES))]
        if depth <= 0 or pick([True, False]):
            return pick(plain)
        return pick(
            [
                lambda: f"{self.text(depth - 1)}.{pick(['lowerAscii', 'upperAscii', 'trim'])}()",
                lambda: f"({self.text(depth - 1)} + {pick(KINDS)!r})",
                lambda: f"{self.text(depth - 1)}.split('@')[0]",
            ]
        )()

    def ill_typed(self):
        """A well-typed rule with one mistake somewhere in it."""
        pick, number, text = self._pick, self.number(1), f"({self.text(0)} + 'x').trim()"
        mistake = pick(
            [
                f"{number} {self._order()} {text}",
                f"{pick(['amount', 'limit', 'score'])} {self._order()} 'many'",
                f"{number} && {self.test(0)}",
                f"!{text}",
                f"{pick([number, 'amount', 'limit'])}.{pick(['startsWith', 'matches'])}('1')",
                f"{pick([text, 'country'])}.startsWith({number})",
                f"size({pick([number, 'amount', 'time'])}) > 1",
                f"time {self._order()} {pick([number, text])}",
                f"{text} * 2 > 1",
                f"(!({self.test(0)})) + 1 > 1",
                f"(!({self.test(0)})) == {pick([number, text])}",
                f"{number} in ['a', 'b']",
                f"{pick([number, 'amount'])}.exists(x, true)",
                f"({self.test(0)} ? {number} : {text}) == 1",
                f"record.basket.exists(item, {number})",
                f"{pick(['amout', 'coupon', 'card.brand', 'fraud', 'record.fraud'])} == 1",
                f"{pick(['amount', number])}.getHours() > 1",
                f"{text}.shout()",
            ]
        )
        return pick([mistake, f"({self.test(1)}) {pick(['&&', '||'])} ({mistake})"])

    def _order(self):
        return self._pick(["<", "<=", ">", ">=", "==", "!="])


def library_result(when, record):
    """True, False, or None for an error."""
    time = datetime.fromisoformat(record["time"])
    value = _compiled(when).eval(data=record | {"record": record, "time": time})
    return value.value() if value.type() == cel.Type.BOOL else None


@cache
def _compiled(when):
    extensions = [ext_strings.ExtStrings()]
    environment = cel.NewEnv(variables={"time": cel.Type.TIMESTAMP}, extensions=extensions)
    return environment.compile(when, disable_check=True)
