"""What an aggregate is, as versions and the store keep it. features/aggregates/ computes them."""

from typing import NamedTuple

import msgspec

from streamtrain.config.presets import SHARE
from streamtrain.expressions.definition import Expression, record_fields

KeyFields = tuple[str, ...]

PAYMENTS, LABELS = "payments", "labels"
"""The two sources of events that every store has. `source_of` names the others."""

DECAYED_SUM, SINCE_FIRST_SEEN, SINCE_LAST_SEEN = (
    "decayed sum",
    "since first seen",
    "since last seen",
)
"""The presets' operations. A config has the others."""
ONE, AMOUNT, PRICED = "one", "amount", "priced"
SPENT, SPENDING = "amount unless refund", "priced unless refund"
NEW_PARTNER = "new partner"
"""What the presets sum. `PRICED` is 1 for a payment with an amount, and 0 for one without."""


def source_of(stream: str | None) -> str:
    return f"stream {stream}" if stream else PAYMENTS


class Aggregate(NamedTuple):
    """One number for each key, from a source's events over a span of time."""

    source: str
    key: KeyFields
    """As the source's events have it. Those that follow a payment have the payment's."""
    op: str
    of: str
    """One of the presets' values, or the name of a `Measure`."""
    span: int
    delay: int = 0
    """How long after its time an event begins to count."""
    partner: KeyFields = ()
    """With `NEW_PARTNER`, whose meetings are counted. Otherwise the key is the pair of both."""

    @property
    def is_of_a_pair(self) -> bool:
        return bool(self.partner) and self.of != NEW_PARTNER

    @property
    def is_declared(self) -> bool:
        return self.op not in (DECAYED_SUM, SINCE_FIRST_SEEN, SINCE_LAST_SEEN)

    @property
    def unfiltered(self) -> "Aggregate":
        """Of a declared count, the same with no `where`."""
        return self._replace(of=Measure(self.source, None, None).name)


class Measure(msgspec.Struct, frozen=True):
    """The number that an event gives the aggregates with this `where` and `of`, if it gives one."""

    source: str
    where: Expression | None
    of: Expression | None
    is_hashed: bool = False
    """Its values are only told apart, so they may be of any kind."""

    @property
    def name(self) -> str:
        """By its text, so that no other change of a config loses its history."""
        value = f"hash of {_text(self.of)}" if self.is_hashed else _text(self.of) or "1"
        return f"{self.source}: {value}" + (f" where {_text(self.where)}" if self.where else "")

    @property
    def fields(self) -> tuple[str, ...]:
        expressions = filter(None, (self.where, self.of))
        return record_fields(tuple(each for own in expressions for each in own.all_inputs))


def _text(expression: Expression | None) -> str:
    if expression is None:
        return ""
    derived = (f"{name} = {inner.text}" for name, inner in expression.derived)
    return "; ".join([*derived, expression.text.strip()])


class Timing(NamedTuple):
    lag: int
    """A row sees what happened up to this long before it."""
    label_delay: int
    """When a payment is mature, and when a label with no time of its own counts."""


class Figure(NamedTuple):
    """An activity column by what it is worked out from, which no change of names can alter."""

    key: KeyFields
    """The fields of a row that have the key which is looked up."""
    name: str
    """Of a preset, or `SHARE`. A declared aggregate itself has none."""
    partner: KeyFields = ()
    timing: Timing | None = None
    """None in a version that was stored without one. The store knows what it was."""
    role: KeyFields = ()
    """The fields in which earlier payments had that key, if they are others."""
    aggregate: Aggregate | None = None

    @property
    def keys(self) -> tuple[KeyFields, ...]:
        """Those that a row needs."""
        return (self.key, self.partner) if self.partner else (self.key,)

    @property
    def measures(self) -> tuple[str, ...]:
        """The names of those that it is worked out from."""
        if self.aggregate is None:
            return ()
        is_a_share = self.name == SHARE
        return (self.aggregate.of, *[self.aggregate.unfiltered.of] * is_a_share)

    @property
    def stored_name(self) -> str:
        """Its name in samples and files."""
        name = self.name.format(list(self.partner))
        if own := self.aggregate:
            name = self.name.format(own.op) or own.op
            name += f" by {list(own.key)} over {own.span} of {own.of}"
        role = f" as {list(self.role)}" if self.role else ""
        timing = f"{_TIMED}{list(self.timing)}" if self.timing else ""
        return f"activity {list(self.key)} {name}{role}{timing}"


_TIMED = "\x1f"


def untimed(stored_name: str) -> str:
    """The same for columns that differ only in their lag or label delay."""
    return stored_name.partition(_TIMED)[0]
