"""Puts a column's value, and a span of time, into plain words."""

from datetime import timedelta

from streamtrain.config.presets import MET, MET_REVERSED, NEW_PARTNERS, SHARE
from streamtrain.config.settings import Config
from streamtrain.config.types import parse_duration
from streamtrain.records.entities import ActivityColumn
from streamtrain.records.times import DAY, SECOND, micros

_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))
# By a preset's name, less its span. Their sums decay, so a span is only "about" so long.
_PRESETS = {
    "count": "payments of this {entity} in about {span}",
    "amount": "amount paid with this {entity} in about {span}",
    "reports": "frauds reported on this {entity} in about {span}",
    "report_rate": "share of this {entity}'s payments reported as fraud in about {span}",
    "amount_over_recent": "this amount, as a multiple of the {entity}'s recent mean",
    "amount_over_usual": "this amount, as a multiple of the {entity}'s usual",
    "seconds_since_last": "time since this {entity}'s last payment",
    "seconds_since_first": "time since this {entity} was first seen",
    "seconds_since_report": "time since this {entity}'s last fraud report",
    "report_age_days": "mean age of this {entity}'s fraud reports",
    NEW_PARTNERS: "new {partner} keys seen with this {entity} in about 1 day",
    MET: "recent payments of this {entity} with this {partner}",
    MET_REVERSED: "recent payments between this {entity} and this {partner} the other way round",
}
_OPERATIONS = {
    "count": "{events}",
    "sum": "sum of {of} over {events}",
    "mean": "mean {of} of {events}",
    "min": "least {of} of {events}",
    "max": "greatest {of} of {events}",
    "distinct": "different values of {of} in {events}",
    "last": "latest {of} of {events}",
    "since_last": "time since the last of the {events}",
}


def span_text(span: float) -> str:
    """Of microseconds, in the largest unit that they have one of."""
    seconds = abs(span) / SECOND
    unit, length = next((each for each in _UNITS if seconds >= each[1]), _UNITS[-1])
    count = f"{round(seconds / length, 1):,g}"
    return f"{count} {unit}" + "s" * (count != "1")


def meaning_of(name: str, column: ActivityColumn | None, config: Config) -> str:
    """What a column holds. A record's own field has only its name."""
    if column is None:
        return name
    figure, entity = column.figure, column.entities[0]
    own_name = name.rpartition(".")[2]
    role = f", {name.split('.')[-2].replace('_', ' ', 1)}" if name.count(".") > 2 else ""
    if figure.aggregate:
        return _declared(own_name, entity, config) + role
    stem, _, span = figure.name.rpartition("_")
    if figure.name in _PRESETS:
        return _PRESETS[figure.name].format(entity=entity, partner=column.entities[-1]) + role
    return _PRESETS[stem].format(entity=entity, span=_duration_text(parse_duration(span))) + role


def _declared(name: str, entity: str, config: Config) -> str:
    for each in config.activity.aggregates:
        if name in each.columns:
            events = f"{each.stream or 'payments'} of this {entity}"
            events += f" where {each.where}" if each.where else ""
            text = _OPERATIONS[each.op].format(events=events, of=each.of)
            share = "share of " if name == SHARE.format(each.name) else ""
            return f"{share}{text}, within {_duration_text(each.over)}"
    return f"{name} of this {entity}"


def value_text(value: float | str | None, column: ActivityColumn | None = None) -> str:
    if value is None:
        return "none" if column else "missing"
    if isinstance(value, str):
        return value
    name = column.figure.name if column else ""
    aggregate = column.figure.aggregate if column else None
    if name.startswith("seconds_since") or (aggregate and aggregate.op == "since_last"):
        return span_text(value * SECOND)
    if name == "report_age_days":
        return span_text(value * DAY)
    if name == SHARE or name.startswith("report_rate"):
        return f"{value:.1%}"
    if column:
        return f"{value:,.0f}" if abs(value) >= 10 else f"{round(value, 1):g}"
    return f"{value:,.7g}"


def _duration_text(duration: timedelta) -> str:
    return span_text(micros(duration))
