"""Event times, held as whole microseconds since the Unix epoch."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from streamtrain.config.settings import TimeUnit
from streamtrain.records.values import NUMBER

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MICROS_PER_UNIT = {"s": 1_000_000, "ms": 1_000, "us": 1}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR, _DAY, _NAME = r"(?P<year>\d{4})", r"(?P<day>\d\d?)", f"(?P<month>{'|'.join(_MONTHS)})[a-z]*"
_UNAMBIGUOUS = [
    re.compile(
        date + r"(?:[ T,]+(?P<hour>\d\d?)(?P<rest>:.*?))? *(?:UTC)?", re.IGNORECASE | re.ASCII
    )
    for date in (
        rf"{_YEAR}[-/.](?P<month>\d\d?)[-/.]{_DAY}",
        f"{_DAY}[- ]{_NAME}[-, ]+{_YEAR}",
        f"{_NAME} {_DAY},? {_YEAR}",
    )
]
_SPREADSHEET_DAYS = (20_000, 80_000)


def micros(duration: timedelta) -> int:
    return duration // _MICROSECOND


def now() -> int:
    return time.time_ns() // 1000


def iso(instant: int) -> str:
    return (_EPOCH + instant * _MICROSECOND).isoformat().replace("+00:00", "Z")


# Anything earlier is a program's stand-in for "no time", such as 0001-01-01.
EARLIEST = micros(datetime(1900, 1, 1, tzinfo=UTC) - _EPOCH)
CLOCK_SKEW = micros(timedelta(days=1))


def parse_time(value: object, unit: TimeUnit | None, pattern: str | None, wall_clock: int) -> int:
    """Raises ValueError with the end of a sentence that starts with the value."""
    instant: float
    if isinstance(value, str):
        instant = _from_text(value.strip(), unit, pattern)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        instant = _from_number(value, unit)
    else:
        raise ValueError("is not a time")
    if not EARLIEST <= instant <= wall_clock + CLOCK_SKEW:
        advice = "; check schema.time_unit" if unit else ""
        raise ValueError(f"is not a time between 1900 and a day from now{advice}")
    return round(instant)


def _from_number(number: float, unit: TimeUnit | None) -> float:
    if unit is None:
        advice = "set schema.time_unit to s, ms or us"
        if _SPREADSHEET_DAYS[0] < number < _SPREADSHEET_DAYS[1]:
            advice += ", or if it is a spreadsheet's count of days, save the column as dates"
        raise ValueError(f"is a number; {advice}")
    return number * _MICROS_PER_UNIT[unit]


def _from_text(text: str, unit: TimeUnit | None, pattern: str | None) -> float:
    if pattern:
        with suppress(ValueError, re.error):
            return _instant(datetime.strptime(text, pattern))  # noqa: DTZ007
    if NUMBER.fullmatch(text):
        return _from_number(float(text), unit)
    with suppress(ValueError):
        return _instant(datetime.fromisoformat(text))
    for parts in filter(None, (spelling.fullmatch(text) for spelling in _UNAMBIGUOUS)):
        year, month, day, hour, rest = parts.group("year", "month", "day", "hour", "rest")
        month = month if month.isdecimal() else _MONTHS.index(month.lower()) + 1
        clock = f"{hour:0>2}{rest.upper()}" if hour else "00:00"
        with suppress(ValueError):
            return _instant(datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{clock}"))
    raise ValueError(
        "is not a time like 2026-03-01T10:00:00Z; for another spelling, "
        'set schema.time_format, such as "%d/%m/%Y %H:%M"'
    )


def _instant(moment: datetime) -> int:
    return micros((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH)
