"""Finds the zone of a file's times: in a column beside them, after them, or in their name."""

import re
from dataclasses import dataclass

from connectors.errors import UsageError
from streamtrain.config.types import check_time_zone
from streamtrain.records.zones import ABBREVIATIONS, AMBIGUOUS, ZONE, split_zone
from streamtrain.scaffold.event_time import EventTime
from streamtrain.scaffold.sample import Column, Sample

_ZONE_WORDS = {"zone", "timezone", "tz"}
_FILLERS = {"time", "date", "utc", "offset", "name", "local", "transaction", "payment", "event"}
_KNOWN = {word for own in ABBREVIATIONS.values() for word in own} | AMBIGUOUS
_OFFSET = re.compile(r"\d:\d\d(:[\d.]+)? ?(Z|[+-]\d\d(:?\d\d)?)$")


@dataclass(frozen=True)
class ZoneGuess:
    name: str | None = None
    """For `time_zone`."""
    column: Column | None = None
    is_joined: bool = False
    """Whether the column must be read with each row's time."""

    def time_fields(self, event: EventTime) -> tuple[str, ...]:
        return (*event.names, self.column.name) if self.column and self.is_joined else event.names

    @property
    def note(self) -> str | None:
        if self.column:
            return f"{self.column.name} is taken for the time zone, so it is not a feature"
        return self.name and f"times without a zone are taken to be in {self.name}"


def find_zone(sample: Sample, event: EventTime, given: str | None) -> ZoneGuess:
    parts = [column for column in sample.columns if column.name in event.names]
    texts = [text for text in parts[-1].texts or () if text]
    if written := {split_zone(f"0 {text}", None)[2] for text in texts} - {None}:
        return ZoneGuess(given or _place_of({*filter(None, written)}, parts[-1]))
    is_absolute = event.spelling.unit and not event.spelling.origin
    if is_absolute or any(map(_OFFSET.search, texts[:20])):
        return ZoneGuess(given)
    if in_the_name := [word for word in re.findall(r"[\w/]+", parts[0].name) if _is_known(word)]:
        return ZoneGuess(given or _place_of({in_the_name[0]}, parts[0]))
    if (column := _zone_column(sample, parts)) is None:
        return ZoneGuess(given)
    zones = {text.strip() for text in column.counts}
    is_readable = all(map(ZONE.fullmatch, zones)) and len(zones) > 0
    if not (is_readable or (given and len(zones) == 1)):
        raise UsageError(
            f"{column.name} has zones that cannot be read, such as {min(zones)[:40]}: "
            "if every row has one, name it, as in --time-zone America/Chicago"
        )
    is_one_place = len(zones) == 1 and ("/" in min(zones) or zones <= {"UTC", "Z"})
    is_joined = is_readable and not is_one_place and not event.spelling.unit
    return ZoneGuess(given or _place_of(zones, column), column, is_joined)


def names_zones(column: Column) -> bool:
    """Whether it has another time's zones, which say no more than the season."""
    return bool(_ZONE_WORDS & {*column.words}) and column.counts.keys() <= _KNOWN


def _zone_column(sample: Sample, parts: list[Column]) -> Column | None:
    """Not a device's or a customer's zone, which is a feature."""
    of_the_time = {word for part in parts for word in part.words}
    named = (
        column
        for column in sample.columns
        if column not in parts
        and _ZONE_WORDS & {*column.words}
        and {*column.words} <= _ZONE_WORDS | _FILLERS | of_the_time
        and column.texts is not None
        and column.numbers is None
        # A bare "zone" may be one for parking or delivery.
        and (column.words != ["zone"] or all(map(_is_known, column.counts)))
    )
    return max(named, key=lambda column: len(of_the_time & {*column.words}), default=None)


def _is_known(word: str) -> bool:
    try:
        return word in _KNOWN or ("/" in word and bool(check_time_zone(word)))
    except ValueError:
        return False


def _place_of(written: set[str], column: Column) -> str | None:
    """The one place that has all these, so that the file's other times are read in it too."""
    places = [place for place, own in ABBREVIATIONS.items() if written <= own.keys()]
    unknown = {word for word in written if word.isalpha() and word not in {*_KNOWN, "Z"}}
    doubtful = unknown | (set() if places and len(written) > 1 else written & AMBIGUOUS)
    if doubtful:
        raise UsageError(
            f"{column.name} has times in {min(doubtful)}, which may be one of several zones: "
            "name the place, as in --time-zone America/Chicago"
        )
    if len(written) == 1 and "/" in min(written):
        places = [*filter(_is_known, written)]
    return places[0] if places and places[0] != "UTC" else None
