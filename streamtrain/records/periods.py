"""A time that is written without seconds names a period: a minute, an hour, a day or more.

A label with such a time may have become known at any moment of it. So it counts from the period's
last microsecond, and no payment of that period sees it. Seconds are taken as exact.
"""

import calendar
import re
from datetime import datetime
from functools import cache
from typing import Literal

from streamtrain.config.types import TimeUnit
from streamtrain.records import times
from streamtrain.records.values import NUMBER
from streamtrain.records.zones import split_zone

Period = Literal["instant", "minute", "hour", "day", "week", "month", "year"]

COARSE_UNITS = {"m": times.MINUTE, "h": times.HOUR, "d": times.DAY}
COARSE_LENGTHS = sorted(COARSE_UNITS.values(), reverse=True)

_LENGTHS: dict[Period, int] = {
    "instant": 1,
    "minute": times.MINUTE,
    "hour": times.HOUR,
    "day": times.DAY,
    "week": 7 * times.DAY,
}
_DIRECTIVES: dict[Period, str] = {
    "instant": "SfcX",
    "minute": "M",
    "hour": "HI",
    "day": "djx",
    "month": "mbB",
}
# A sign after the date starts its zone, as in XML's 2026-03-01+02:00.
_ISO_PARTS = re.compile(
    r"\d{4}-?(?:\d\d-?\d\d|(?P<week>W\d\d)(?P<weekday>-?\d)?)"
    r"(?:[^+-](?P<hour>\d\d)(?P<minute>:?\d\d)?(?P<second>:?\d\d)?)?"
)


def parse_label_time(
    value: object,
    unit: TimeUnit | None,
    pattern: str | None,
    wall_clock: int,
    origin: str | None = None,
    zone: str | None = None,
) -> int:
    """As `times.parse_time`, but the last microsecond of the period that the value names."""
    start = times.parse_time(value, unit, pattern, wall_clock, origin, zone)
    return start + length_of(value, unit, pattern) - 1


def length_of(value: object, unit: TimeUnit | None, pattern: str | None) -> int:
    """In microseconds, for a value that `times.parse_time` has accepted."""
    text, pattern, _ = split_zone(str(value).strip(), pattern)
    is_text = isinstance(value, str) or not unit
    if pattern and is_text and (start := times.by_pattern(text, pattern)):
        return _length(_period_of_pattern(pattern), start)
    if NUMBER.fullmatch(text):
        return COARSE_UNITS.get(unit or "", 1) if float(text).is_integer() else 1
    spelled, start = times.as_iso(text)
    return _length(_period_of_iso(spelled), start)


def _length(period: Period, start: datetime) -> int:
    if period == "year":
        return (365 + calendar.isleap(start.year)) * times.DAY
    if period == "month":
        return calendar.monthrange(start.year, start.month)[1] * times.DAY
    return _LENGTHS[period]


@cache
def _period_of_pattern(pattern: str) -> Period:
    used = set(re.findall("%(.)", pattern))
    # strptime ignores a week's number unless a weekday goes with it.
    if used & set("UWV") and used & set("aAuw"):
        used.add("d")
    return next((period for period, own in _DIRECTIVES.items() if used & set(own)), "year")


def _period_of_iso(text: str) -> Period:
    parts = _ISO_PARTS.match(text)
    if parts is None or parts["second"]:
        return "instant"
    if parts["hour"]:
        return "minute" if parts["minute"] else "hour"
    return "week" if parts["week"] and not parts["weekday"] else "day"
