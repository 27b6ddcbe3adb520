"""Time zones: the one that a config names, and one that is written after a time."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

ABBREVIATIONS: dict[str, dict[str, float]] = {
    "UTC": {"UTC": 0, "GMT": 0},
    "Europe/London": {"GMT": 0, "BST": 1},
    "Europe/Lisbon": {"WET": 0, "WEST": 1},
    "Europe/Paris": {"CET": 1, "CEST": 2},
    "Europe/Athens": {"EET": 2, "EEST": 3},
    "America/New_York": {"EST": -5, "EDT": -4},
    "America/Chicago": {"CST": -6, "CDT": -5},
    "America/Denver": {"MST": -7, "MDT": -6},
    "America/Los_Angeles": {"PST": -8, "PDT": -7},
    "America/Sao_Paulo": {"BRT": -3},
    "Africa/Johannesburg": {"SAST": 2},
    "Asia/Hong_Kong": {"HKT": 8},
    "Asia/Singapore": {"SGT": 8},
    "Asia/Seoul": {"KST": 9},
    "Asia/Tokyo": {"JST": 9},
    "Australia/Perth": {"AWST": 8},
    "Australia/Sydney": {"AEST": 10, "AEDT": 11},
    "Pacific/Auckland": {"NZST": 12, "NZDT": 13},
}
"""Their usual meanings, in hours ahead of UTC. A config's own zone comes before these."""
AMBIGUOUS = frozenset({"CST", "IST"})
"""Chicago and China share the first, and India, Ireland and Israel the second."""

_HOURS = {word: hours for own in ABBREVIATIONS.values() for word, hours in own.items()}
_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(\d\d?):?([0-5]\d)?")
ZONE = re.compile(rf"[A-Z]{{3,5}}|Z|[A-Z][A-Za-z]+(?:/[\w+-]+){{1,2}}|{_OFFSET.pattern}")
_ENDS_IN_WORDS = re.compile(r"%[bBaA]$")


def split_zone(text: str, pattern: str | None) -> tuple[str, str | None, str | None]:
    """The time and its pattern, each without a zone at its end, and that zone."""
    time, _, last = text.rpartition(" ")
    if pattern and (pattern.endswith(f" {last}") or _ENDS_IN_WORDS.search(pattern)):
        return text, pattern, None
    if time and ZONE.fullmatch(last):
        return time.rstrip(), pattern and re.sub(" %[zZ]$", "", pattern), last
    return text, pattern, None


def in_zone(moment: datetime, written: str | None, zone: str | None) -> datetime:
    """A time with no offset of its own is in the `written` zone, the config's, or else UTC.

    Of an hour that comes twice as clocks go back, only a written zone can name the second.
    """
    if moment.tzinfo:
        return moment
    local = moment.replace(tzinfo=ZoneInfo(zone) if zone else UTC)
    if written is None:
        return local
    for own in (local, local.replace(fold=1)):
        if own.tzname() == written:
            return own
    return moment.replace(tzinfo=_zone_of(written))


def _zone_of(written: str) -> tzinfo:
    if offset := _OFFSET.fullmatch(written):
        sign, hours, minutes = offset.groups("0")
        if int(hours) < 24:
            return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
    elif written == "Z":
        return UTC
    elif written in _HOURS and written not in AMBIGUOUS:
        return timezone(timedelta(hours=_HOURS[written]))
    elif "/" in written:
        try:
            return ZoneInfo(written)
        except (KeyError, OSError, ValueError):
            pass
    raise ValueError(
        "ends in a zone that is unknown or has several meanings; "
        "set schema.time_zone to the place, such as America/Chicago"
    )
