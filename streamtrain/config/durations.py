"""Durations as people write them: 30s, 10m, 1h, 7d."""

import re
from datetime import timedelta

_UNITS = {"ms": "milliseconds", "s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_LONGEST = timedelta(days=3650)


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
