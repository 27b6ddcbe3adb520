"""Reads a file of events as a stream: its time, and the payment or the keys that it is about."""

from dataclasses import dataclass, field, replace

from connectors.errors import UsageError
from streamtrain.records.fields import folded
from streamtrain.scaffold.event_time import EventTime, find_event_time, latest_time
from streamtrain.scaffold.hints import Hints
from streamtrain.scaffold.ids import find_id, may_refer
from streamtrain.scaffold.outcomes import Outcome, find_outcome
from streamtrain.scaffold.sample import Column, Sample, words_of
from streamtrain.scaffold.time_zones import ZoneGuess, find_zone

# Of a stream's events, so many must find their payment or their key, in a file that is read whole.
_LEAST_FOLLOWING, _LEAST_KNOWN_KEYS = 0.3, 0.1
_NO_ANSWERS = {"refund", "refunds", "shipments", "shipping", "deliveries", "payouts", "3ds"}


@dataclass(frozen=True)
class StreamGuess:
    name: str
    sample: Sample
    time: EventTime
    zone: ZoneGuess
    id: str | None
    payment: str | None
    entities: dict[str, str] = field(default_factory=dict)
    """For some of the payments' entities, its field with their keys."""
    outcome: Outcome | None = None

    @property
    def other_columns(self) -> list[Column]:
        used = {*self.time.names, self.id, self.payment, *self.entities.values()}
        return [c for c in self.sample.columns if c.name not in used and c is not self.zone.column]


def guess_stream(
    name: str,
    events: Sample,
    payments: Sample,
    ids: Column | None,
    keys: dict[str, list[Column]],
    hints: Hints,
) -> StreamGuess:
    """`keys` has each entity's columns among the payments, one for each of its roles."""
    time = _time_of(events, hints)
    zone = find_zone(events, time, hints.time_zone)
    others = [column for column in events.columns if column.name not in time.names]
    least_following = _LEAST_FOLLOWING / payments.stride
    refers = ids and _best_match([ids], [c for c in others if _may_be_an_id(c)], least_following)
    others = [column for column in others if column is not refers]
    if ids and refers:
        own_id = find_id(others, time.instants)
        answered = len(ids.counts.keys() & refers.counts.keys()) * events.stride
        # A stream about a few payments has statuses of its own, such as a refund's.
        is_of_answers = answered > ids.distinct / 2 and _NO_ANSWERS.isdisjoint(words_of(name))
        outcome = find_outcome(others) if is_of_answers else None
        own_name = own_id.name if own_id else None
        return StreamGuess(name, events, time, zone, own_name, refers.name, outcome=outcome)
    entities: dict[str, str] = {}
    for entity, columns in keys.items():
        free = [c for c in others if c.name not in entities.values()]
        offered = [c for c in free if c.numbers is None or _is_named_alike(c, entity, columns)]
        if match := _best_match(columns, offered, _LEAST_KNOWN_KEYS / payments.stride):
            entities[entity] = match.name
    if not entities:
        known = ", ".join(column.name for columns in keys.values() for column in columns)
        raise UsageError(
            f"--events: no column of {events.file} holds the payments' ids"
            + (f" or their keys ({known})" if known else "")
            + ": give files of the same period, or name the payments' id with --id"
        )
    own_id = find_id([c for c in others if c.name not in entities.values()], time.instants)
    return StreamGuess(name, events, time, zone, own_id.name if own_id else None, None, entities)


def _time_of(events: Sample, hints: Hints) -> EventTime:
    """The payments' options are tried only where the file's own times are ambiguous."""
    own = Hints(time=latest_time(events), time_origin=hints.time_origin)
    try:
        return find_event_time(events, own)
    except UsageError as error:
        if not (hints.time_format or hints.time_unit):
            raise UsageError(f"--events: in {events.file}, {error}") from None
    spelled = replace(own, time_format=hints.time_format, time_unit=hints.time_unit)
    return find_event_time(events, spelled)


def _may_be_an_id(column: Column) -> bool:
    """Numbers match by chance, so there the name must fit too."""
    return column.numbers is None or may_refer(column)


def _is_named_alike(column: Column, entity: str, keys: list[Column]) -> bool:
    people = {"user", "customer", "account", "client"}
    ours = {entity, *(word for key in keys for word in key.words)} - {"id", "number", "no"}
    ours |= people if ours & people else set()
    return bool(ours & {*column.words}) or any(folded(k.name) == folded(column.name) for k in keys)


def _best_match(ours: list[Column], offered: list[Column], least_share: float) -> Column | None:
    known = {value for column in ours for value in column.counts}

    def share(column: Column) -> float:
        return sum(n for value, n in column.counts.items() if value in known) / len(column.cells)

    names = {folded(column.name) for column in ours}
    matching = [column for column in offered if share(column) >= least_share]
    # An event's own id may be a number as the payment's is.
    return max(
        matching,
        key=lambda c: (c.words != ["id"] and folded(c.name) in names, c.words != ["id"], share(c)),
        default=None,
    )
