"""The kinds of value that a config holds, each with its rule."""

import re
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    PositiveInt,
    ValidationInfo,
)

_UNITS = {"ms": "milliseconds", "s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_LONGEST = timedelta(days=3650)

ALL_ROWS = 2**62
STRICT = ConfigDict(extra="forbid")


def parse_duration(value: object) -> timedelta:
    if isinstance(value, timedelta):  # a section is checked again when it is copied
        return value
    text = str(value).strip()
    if text == "0":
        return timedelta()
    exact = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)(ms|s|m|h|d)", text)
    if exact is None:
        worded = re.fullmatch(r"(\d+) *(ms|s|m(?=$|in)|h|d)[a-z]*", text.lower())
        example = worded[1] + worded[2] if worded else "one like 30s, 10m, 1h or 7d"
        raise ValueError(f'"{text}" is not a duration; write {example}')
    duration = timedelta(**{_UNITS[exact[2]]: float(exact[1])})
    if duration > _LONGEST:
        raise ValueError(f'"{text}" is too long; write at most {_LONGEST.days}d')
    return duration


def written(duration: timedelta) -> str:
    """As a config has it."""
    lengths = {unit: timedelta(**{name: 1}) for unit, name in reversed(_UNITS.items())}
    unit = next((unit for unit, length in lengths.items() if not duration % length), "ms")
    return f"{duration // lengths[unit]}{unit}" if duration else "0s"


def _above_zero(duration: timedelta) -> timedelta:
    if duration < timedelta(milliseconds=1):
        raise ValueError("must be 1ms or more")
    return duration


def _local_path(value: object, info: ValidationInfo) -> Path:
    """A path relative to the config file, whose folder is the validation's context."""
    if not isinstance(value, str | Path) or "://" in str(value):
        raise ValueError("must be a path on this machine or a mounted volume")
    return Path(info.context or ".", Path(value).expanduser()).resolve()


def _store(value: object, info: ValidationInfo) -> Path | str:
    if "://" not in str(value):
        return _local_path(value, info)
    if not re.fullmatch(r"(s3|gs|az)://[\w.-]+(/[^?#]*)?", str(value)):
        raise ValueError(
            "write a folder, or s3://bucket/prefix, gs://bucket/prefix or az://container/prefix"
        )
    return str(value).rstrip("/")


def _servers(value: object) -> str:
    entries = [str(entry) for entry in value] if isinstance(value, list) else str(value).split(",")
    for entry in entries:
        address = re.fullmatch(r"\s*(?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5})\s*", entry)
        if address is None or int(address[1]) > 65535:
            raise ValueError("write host:port, or several with commas between")
    return ",".join(entry.strip() for entry in entries)


def _topic(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
        raise ValueError("a topic's name has only letters, digits, dots, hyphens and underscores")
    return name


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{repeated[0]} is listed twice; list it once")
    return names


def _row_count(value: object) -> object:
    if str(value).lower() == "all":
        return ALL_ROWS
    if not str(value).replace("_", "").isdecimal():
        raise ValueError("write a number of rows, or all")
    return value


def _http_url(url: str) -> str:
    if not url.startswith(("http://", "https://")) or "@" in url:
        raise ValueError("write https://host:port with no login in it")
    return url


def _name_or_names(value: object) -> str | tuple[str, ...]:
    if isinstance(value, str):
        return value
    if not (isinstance(value, list | tuple) and value and all(isinstance(n, str) for n in value)):
        raise ValueError("write a field's name, or a list such as [Date, Time]")
    return tuple(value) if len(value) > 1 else str(value[0])


def check_instant(text: str) -> str:
    try:
        datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f'"{text}" is not a time like 2026-01-01T00:00:00Z') from None
    return text


def check_time_format(pattern: str) -> str:
    """Without the year, rows of different dates share a window, and a model learns its future."""
    if not re.search("%[YyGcx]", pattern.replace("%%", "")):
        raise ValueError(
            f'"{pattern}" has no date with a year; if that is in other fields, '
            "list them all as the time, as in [Year, Month, Day, Time]"
        )
    return pattern


def check_time_origin(origin: str | None, unit: str | None) -> None:
    if origin and not unit:
        raise ValueError("time_origin is for times that are numbers; set time_unit too")


def check_time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, OSError, ValueError):
        raise ValueError(f'"{name}" is not a zone like America/Los_Angeles') from None
    return name


Envelope = Literal["none", "connect", "debezium"]
TimeUnit = Literal["d", "h", "m", "s", "ms", "us", "ns"]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
Instant = Annotated[str, AfterValidator(check_instant)]
TimeFormat = Annotated[str, AfterValidator(check_time_format)]
TimeZone = Annotated[str, AfterValidator(check_time_zone)]
NameOrNames = Annotated[str | tuple[str, ...], PlainValidator(_name_or_names)]
Duration = Annotated[timedelta, BeforeValidator(parse_duration)]
PositiveDuration = Annotated[Duration, AfterValidator(_above_zero)]
LocalPath = Annotated[Path, BeforeValidator(_local_path)]
StorePlace = Annotated[Path | str, PlainValidator(_store)]
Servers = Annotated[str, BeforeValidator(_servers)]
Names = Annotated[tuple[str, ...], AfterValidator(_distinct)]
KeyFields = Annotated[
    Names, Field(min_length=1), BeforeValidator(lambda v: [v] if isinstance(v, str) else v)
]
TopicName = Annotated[str, AfterValidator(_topic)]
RowCount = Annotated[PositiveInt, BeforeValidator(_row_count)]
Share = Annotated[float, Field(gt=0, lt=1)]
Port = Annotated[int, Field(ge=0, le=65535)]
