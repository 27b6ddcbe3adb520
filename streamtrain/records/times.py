"""Event times, held as whole microseconds since the Unix epoch."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import get_args

from streamtrain.config.types import TimeUnit
from streamtrain.records.values import NUMBER
from streamtrain.records.zones import in_zone, split_zone

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
_MICROS_PER_UNIT = {
    "d": DAY,
    "h": HOUR,
    "m": MINUTE,
    "s": SECOND,
    "ms": 1000,
    "us": 1,
}
_UNITS = ", ".join(get_args(TimeUnit))
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR, _DAY, _NAME = r"(?P<year>\d{4})", r"(?P<day>\d\d?)", f"(?P<month>{'|'.join(_MONTHS)})[a-z]*"
_UNAMBIGUOUS = [
    re.compile(
        date + r"(?:[ T,]+(?P<hour>\d\d?)(?P<rest>:.*?|(?: \d\d?){,2}))? *(?:UTC)?",
        re.IGNORECASE | re.ASCII,
    )
    for date in (
        rf"{_YEAR}[-/. ](?P<month>\d\d?)[-/. ]{_DAY}",
        f"{_DAY}[- ]{_NAME}[-, ]+{_YEAR}",
        f"{_NAME} {_DAY},? {_YEAR}",
    )
]
SPREADSHEET_DAYS, SPREADSHEET_ORIGIN = (20_000, 80_000), "1899-12-30"


def micros(duration: timedelta) -> int:
    return duration // _MICROSECOND


def now() -> int:
    return time.time_ns() // 1000


def iso(instant: int) -> str:
    return (_EPOCH + instant * _MICROSECOND).isoformat().replace("+00:00", "Z")


# Anything earlier is a program's stand-in for "no time", such as 0001-01-01.
EARLIEST = micros(datetime(1900, 1, 1, tzinfo=UTC) - _EPOCH)
_YEAR_9000 = micros(datetime(9000, 1, 1, tzinfo=UTC) - _EPOCH)
NEVER = 2**62
"""Later than any time, and safe to add a duration to."""
CLOCK_SKEW = micros(timedelta(days=1))


def parse_time(
    value: object,
    unit: TimeUnit | None,
    pattern: str | None,
    wall_clock: int,
    origin: str | None = None,
    zone: str | None = None,
) -> int:
    """Raises ValueError with the end of a sentence that starts with the value."""
    instant: float
    if isinstance(value, str) or (pattern and not unit and type(value) is int):
        instant = _from_text(str(value).strip(), unit, pattern, origin, zone)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        instant = _from_number(value, unit, origin, zone)
    else:
        raise ValueError("is not a time")
    if not EARLIEST <= instant <= wall_clock + CLOCK_SKEW:
        advice = f"; check schema.time_unit, which is one of {_UNITS}" if unit else ""
        raise ValueError(f"is not a time between 1900 and a day from now{advice}")
    return round(instant)


def in_micros(number: float, unit: TimeUnit) -> float:
    return number // 1000 if unit == "ns" else number * _MICROS_PER_UNIT[unit]


@cache
def origin_of(text: str | None) -> int:
    return _instant(datetime.fromisoformat(text)) if text else 0


def _from_number(
    number: float, unit: TimeUnit | None, origin: str | None, zone: str | None
) -> float:
    if unit is None:
        advice = f"set schema.time_unit to one of {_UNITS}"
        if SPREADSHEET_DAYS[0] < number < SPREADSHEET_DAYS[1]:
            advice += (
                "; for a spreadsheet's count of days that is d, "
                f"with schema.time_origin {SPREADSHEET_ORIGIN}"
            )
        raise ValueError(f"is a number; {advice}")
    instant = origin_of(origin) + in_micros(number, unit)
    if unit == "d":  # a fraction of a day is good to about a millisecond
        instant = round(instant, -3)
    # A spreadsheet counts its days on the local clock.
    if zone and origin and EARLIEST <= instant < _YEAR_9000 and _is_local(origin):
        clock = (_EPOCH + instant * _MICROSECOND).replace(tzinfo=None)
        return _instant(in_zone(clock, None, zone))
    return instant


@cache
def _is_local(origin: str) -> bool:
    return datetime.fromisoformat(origin).tzinfo is None


def _from_text(
    text: str, unit: TimeUnit | None, pattern: str | None, origin: str | None, zone: str | None
) -> float:
    text, pattern, written_zone = split_zone(text, pattern)
    if pattern and (moment := by_pattern(text, pattern)):
        return _instant(in_zone(moment, written_zone, zone))
    if NUMBER.fullmatch(text):
        # A float would round away the last digits of a time in nanoseconds.
        is_whole = text.isdecimal() and len(text) < 30
        return _from_number(int(text) if is_whole else float(text), unit, origin, zone)
    return _instant(in_zone(as_iso(text)[1], written_zone, zone))


def by_pattern(text: str, pattern: str) -> datetime | None:
    try:
        return datetime.strptime(_padded(text, pattern), pattern)  # noqa: DTZ007
    except (ValueError, re.error):
        return None


def as_iso(text: str) -> tuple[str, datetime]:
    """A time in any spelling that needs no pattern: its ISO 8601 text, no finer, and its value."""
    with suppress(ValueError):
        return text, datetime.fromisoformat(text)
    for parts in filter(None, (spelling.fullmatch(text) for spelling in _UNAMBIGUOUS)):
        year, month, day, hour, rest = parts.group("year", "month", "day", "hour", "rest")
        month = month if month.isdecimal() else _MONTHS.index(month.lower()) + 1
        # A clock's parts may have come from fields of their own.
        rest = rest if not rest or rest[0] == ":" else "".join(f":{n:0>2}" for n in rest.split())
        clock = f"T{hour:0>2}{rest.upper()}" if hour else ""
        spelled = f"{year}-{month:0>2}-{day:0>2}{clock}"
        with suppress(ValueError):
            return spelled, datetime.fromisoformat(spelled)
    raise ValueError(
        "is not a time like 2026-03-01T10:00:00Z; for another spelling, "
        'set schema.time_format, such as "%d/%m/%Y %H:%M"'
    )


def _padded(text: str, pattern: str) -> str:
    """A clock that is kept as a number has lost its first zeros: 222 is 00:02:22, not 02:02:02."""
    widths = _digit_widths(pattern)
    if not any(widths) or len(words := text.split()) != len(widths):
        return text
    pairs = zip(words, widths, strict=True)
    return " ".join(word.zfill(width) if word.isdecimal() else word for word, width in pairs)


@cache
def _digit_widths(pattern: str) -> tuple[int, ...]:
    """For each word of a pattern, its digits if it is several numbers run together, or else 0."""
    return tuple(
        len(word) + 2 * word.count("Y") if re.fullmatch(r"(%[YymdHIMS]){2,}", word) else 0
        for word in pattern.split()
    )


def _instant(moment: datetime) -> int:
    return micros((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH)
