"""What the user has told `init`, which no guess overrules."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from connectors.errors import UsageError
from streamtrain.config.types import TimeUnit, check_instant, check_time_zone, parse_duration
from streamtrain.records.values import as_kind, tidied


@dataclass(frozen=True)
class Hints:
    label: str | None = None
    time: str | None = None
    time_format: str | None = None
    time_unit: TimeUnit | None = None
    time_origin: str | None = None
    id: str | None = None
    label_id: str | None = None
    label_delay: str | None = None
    label_values: str | None = None
    rates: str | None = None
    time_zone: str | None = None
    minor_units: bool | None = None
    unlabelled: Literal["negative", "drop"] | None = None

    def __post_init__(self) -> None:
        checks = {
            "--time-origin": (self.time_origin, check_instant),
            "--time-zone": (self.time_zone, check_time_zone),
            "--label-delay": (self.label_delay, parse_duration),
        }
        for option, (given, check) in checks.items():
            try:
                if given:
                    check(given)
            except ValueError as error:
                raise UsageError(f"{option}: {error}") from None

    @cached_property
    def meanings(self) -> dict[str, str]:
        pairs = _pairs(self.label_values, "--label-values", "lost=1,won=0")
        found = {word.casefold(): meaning for word, meaning in pairs}
        if not set(found.values()) <= {"0", "1", "ignore"}:
            raise UsageError("--label-values: write each as 1, 0 or ignore, as in lost=1,won=0")
        return found

    @cached_property
    def rates_by_currency(self) -> dict[str, float]:
        found = {}
        for code, text in _pairs(self.rates, "--rates", "USD=1,EUR=1.08"):
            if not (isinstance(rate := as_kind(text, False), float) and 0 < rate < math.inf):
                raise UsageError("--rates: write what one of each is worth, as in USD=1,JPY=0.0067")
            found[code.upper()] = rate
        return found


def _pairs(given: str | None, option: str, example: str) -> list[tuple[str, str]]:
    found: dict[str, tuple[str, str]] = {}
    for part in filter(str.strip, (given or "").split(",")):
        name, _, value = part.partition("=")
        # Such as what follows a decimal comma.
        if not (name := tidied(name)) or not value or "=" in value:
            raise UsageError(f'{option}: "{part.strip()}" is no NAME=VALUE; write as in {example}')
        if name.casefold() in found:
            raise UsageError(f"{option}: {name} is given twice; keep one")
        found[name.casefold()] = name, value.strip().lower()
    return list(found.values())
