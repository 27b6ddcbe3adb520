"""Finds a file's event time and its spelling. A wrong one would train on the future, so it asks."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice, takewhile
from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from connectors.errors import UsageError
from streamtrain.config.types import TimeUnit, check_time_format
from streamtrain.records import periods, times
from streamtrain.records.fields import folded
from streamtrain.records.values import is_blank
from streamtrain.records.zones import split_zone
from streamtrain.scaffold.hints import Hints
from streamtrain.scaffold.sample import Column, Sample

Instants = NDArray[np.float64]

TIME_WORDS = {"time", "timestamp", "datetime", "date", "ts", "dt", "at", "epoch", "created"}
_EVENT_WORDS = {
    "event",
    "trans",
    "transaction",
    "txn",
    "tx",
    "payment",
    "paid",
    "purchase",
    "order",
    "incident",
    "claim",
}
_OTHER_TIME_WORDS = {
    *("birth", "dob", "signup", "registered", "opened", "expiry", "expires", "first", "last"),
    *(
        "updated",
        "modified",
        "settled",
        "settlement",
        "shipped",
        "delivered",
        "refunded",
        "account",
        "card",
        "customer",
        "user",
        "member",
        "joined",
        "since",
    ),
}
REPORT_WORDS = {
    *("reported", "report", "disputed", "dispute", "label", "labelled", "labeled"),
    *("fraud", "chargeback"),
}
_COUNT_UNITS: dict[str, TimeUnit] = {
    **dict.fromkeys(("step", "hours"), "h"),
    **dict.fromkeys(("time", "timestamp", "ts", "dt", "seconds", "elapsed"), "s"),
    "days": "d",
    "minutes": "m",
    "ms": "ms",
}
_CALENDAR_WORDS = {"year", "month", "week", "day", "date"}
_CLOCK_WORDS = {"time", "clock", "hhmmss", "hhmm", "local"}
_EPOCH_UNITS: tuple[TimeUnit, ...] = ("s", "ms", "us", "ns", "d")
_NEARLY_ALL = 0.99
_MOST_STAGE_GAP = 3 * times.DAY
_YEAR_1995 = 788_918_400 * 10**6
_UNKNOWN_ORIGIN = "2000-01-01T00:00:00Z"
_EXAMPLE = '"%d/%m/%Y %H:%M"'
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?", re.IGNORECASE)
_SHORT_DATE = re.compile(
    rf"\d\d?([/.-])\d\d?\1(\d\d|\d{{4}})(?:([ T,]+)({_CLOCK.pattern}))?", re.IGNORECASE
)


@dataclass(frozen=True)
class Spelling:
    unit: TimeUnit | None = None
    pattern: str | None = None
    origin: str | None = None

    def read(self, column: Column) -> Instants | None:
        """None unless nearly every cell is a time."""
        parse = partial(
            times.parse_time,
            unit=self.unit,
            pattern=self.pattern,
            wall_clock=times.NEVER,
            origin=self.origin,
        )

        @cache
        def of_text(text: str) -> int:
            # A zone's name is left off, so that a file's times are all on one clock.
            local, pattern, zone = split_zone(text.strip(), self.pattern)
            return parse(local, pattern=pattern) if zone and zone[-1].isalpha() else parse(text)

        found = column.read(lambda cell: of_text(cell) if isinstance(cell, str) else parse(cell))
        return None if found is None else np.array(found, float)

    def period(self, column: Column) -> int:
        """How long one of its times usually lasts, in microseconds: a day, for dates."""
        lengths = []
        for cell in islice((cell for cell in column.cells if cell is not None), 100):
            with suppress(ValueError):
                lengths.append(periods.length_of(cell, self.unit, self.pattern))
        return median_low(lengths or [1])


@dataclass(frozen=True)
class EventTime:
    names: tuple[str, ...]
    spelling: Spelling
    instants: Instants
    warning: str | None = None


def find_event_time(sample: Sample, hints: Hints) -> EventTime:
    columns = _named(sample, hints.time) if hints.time else _choose(sample)
    columns = _with_date(columns, sample, is_named=bool(hints.time))
    names, column = tuple(column.name for column in columns), _joined(columns)
    pattern, warning = hints.time_format, None
    if pattern and len(columns) > 1 and not pattern.count(" "):
        pattern = None  # it is for one of the columns, whose joined spelling is worked out below
    try:
        given = Spelling(hints.time_unit, pattern and check_time_format(pattern), hints.time_origin)
    except ValueError as error:
        raise UsageError(f"--time-format: {error}") from None
    if not (pattern or given.unit) and len(columns) == 2 and (digits := _clock_digits(columns[1])):
        dates = (each.pattern or "%Y-%m-%d" for each in spellings(columns[0]))
        joined = [Spelling(pattern=f"{date} {digits}") for date in dates]
        given = joined[0] if len(joined) == 1 else given
    fitting = [given] if given.unit or given.pattern else spellings(column)
    if column.numbers is not None and not fitting:
        unit: TimeUnit = next(filter(None, map(_COUNT_UNITS.get, reversed(column.words))), "s")
        fitting = [Spelling(unit)]
        warning = f"{column.name} is taken to count in {unit}: pass --time-unit if it does not"
    if len(fitting) != 1 or (instants := fitting[0].read(column)) is None:
        patterns = " or ".join(f'"{each.pattern}"' for each in fitting if each.pattern)
        raise UsageError(
            f"{column.name} is not a time like 2026-03-01T10:00:00Z "
            f'(it starts "{str(column.cells[0])[:40]}"): give its spelling, as in --time-format '
            f"{patterns if len(fitting) > 1 else _EXAMPLE}, or another column with --time"
        )
    spelling = fitting[0]
    if spelling.unit and not spelling.origin:
        is_relative = np.nanmedian(instants) < _YEAR_1995 / 5
        origin = hints.time_origin or (_UNKNOWN_ORIGIN if is_relative else None)
        spelling, instants = replace(spelling, origin=origin), instants + times.origin_of(origin)
    return EventTime(names, spelling, instants, warning)


def spellings(column: Column) -> list[Spelling]:
    """Those that read the most cells as dates. With more than one, only the user can choose."""
    if column.numbers is not None:
        return _numeric_spellings(column, column.numbers)
    if Spelling().read(column) is not None:
        return [Spelling()]
    texts = [split_zone(text, None)[0] for text in islice(column.counts, 20)]
    if not (parts := next(filter(None, map(_SHORT_DATE.fullmatch, texts)), None)):
        return []
    mark, year, gap, clock, seconds, fraction, half = parts.groups("")
    hours = f"%{'I' if half else 'H'}:%M{seconds and ':%S'}{fraction and '.%f'}"
    tail = clock and gap + hours + re.sub("[A-Za-z]+", "%p", half)
    orders = ["%d %m %Y", "%m %d %Y"] if len(year) == 4 else ["%d %m %y", "%m %d %y", "%y %m %d"]
    tried = (Spelling(pattern=order.replace(" ", mark) + tail) for order in orders)
    failures = {s: np.isnan(read).sum() for s in tried if (read := s.read(column)) is not None}
    return [s for s, count in failures.items() if count == min(failures.values())]


def _numeric_spellings(column: Column, numbers: Instants) -> list[Spelling]:
    if not TIME_WORDS & {*column.words} or np.isnan(numbers).all():
        return []
    least, middle, most = np.nanquantile(numbers, [0.01, 0.5, 0.99]).tolist()
    for pattern, digits in (("%Y%m%d", 8), ("%Y%m%d%H%M%S", 14)):
        if 1900 < least / 10 ** (digits - 4) <= most / 10 ** (digits - 4) < 2100 and (
            Spelling(pattern=pattern).read(column) is not None
        ):
            return [Spelling(pattern=pattern)]
    is_date = "date" in column.words
    first_day, last_day = times.SPREADSHEET_DAYS
    if first_day * 1.5 < least and most < last_day and (is_date or (numbers % 1 > 0).any()):
        return [Spelling("d", origin=times.SPREADSHEET_ORIGIN)]
    units = _EPOCH_UNITS if is_date else _EPOCH_UNITS[:-1]
    return [Spelling(u) for u in units if _YEAR_1995 < times.in_micros(middle, u) < times.now()][:1]


def _named(sample: Sample, given: str) -> list[Column]:
    is_one = any(folded(column.name) == folded(given) for column in sample.columns)
    return [
        sample.named(name.strip(), "--time") for name in ([given] if is_one else given.split(","))
    ]


def _choose(sample: Sample) -> list[Column]:
    def merit(column: Column) -> tuple[bool, ...]:
        words = {*column.words}
        return (
            not words & REPORT_WORDS,
            not words & _OTHER_TIME_WORDS,
            _filled_share(column) >= _NEARLY_ALL,
            bool(words & _EVENT_WORDS),
            bool(words & TIME_WORDS),
            column.numbers is None,
        )

    dated = sorted(filter(spellings, sample.columns), key=merit, reverse=True)
    is_own = bool(dated) and all(merit(dated[0])[:2])
    if not is_own and (parts := _date_parts(sample)):
        return parts
    counts = [c for c in sample.columns if c.numbers is not None and _is_count(c, sample)]
    best = [c for c in dated if merit(c) == merit(dated[0])] if is_own or not counts else counts
    stages = [c for c in dated if all(merit(c)[:3]) and TIME_WORDS & {*c.words}]
    if first := _first_stage(best, stages):
        return [first]
    if len(best) == 1 and (is_own or counts):
        return best
    if best:
        names = " or ".join(column.name for column in best)
        raise UsageError(
            f"say which column has the time at which a record happened, with --time: {names}?"
        )
    # The caller says why a column that is named like a time is none.
    named = [c for c in sample.columns if c.numbers is None and TIME_WORDS & {*c.words}]
    if not named:
        raise UsageError(
            f"{sample.file} has no column of times like 2026-03-01T10:00:00Z: name it, or several "
            "with commas, with --time, and give another spelling with --time-format or --time-unit"
        )
    return [max(named, key=merit)]


def _filled_share(column: Column) -> float:
    return 1 - sum(map(is_blank, column.cells)) / len(column.cells)


def _first_stage(best_named: list[Column], complete: list[Column]) -> Column | None:
    """Of the times of one payment's stages, such as created and paid, the one that comes first."""
    spelled = {column: own[0] for column in complete if len(own := spellings(column)) == 1}
    if len(spelled) < 2 or not best_named or not spelled.keys() >= set(best_named):
        return None
    read = {column: own.read(column) for column, own in spelled.items()}
    instants = {column: own for column, own in read.items() if own is not None}
    lengths = {column: spelled[column].period(column) for column in instants}
    # A date would seem to come first only because it has no clock.
    stages = [c for c in instants if lengths[c] <= max(min(lengths.values()), times.MINUTE)]

    def leads(column: Column) -> bool:
        gaps = [instants[other] + lengths[other] - instants[column] for other in best_named]
        return all(
            (gap <= 0).mean() <= 0.01 and np.nanmedian(gap) < _MOST_STAGE_GAP for gap in gaps
        )

    # One that is named for a place's own clock is the same instant in another zone.
    leading = [c for c in stages if leads(c) and (c in best_named or "local" not in c.words)]
    return min(leading, key=lambda column: np.nanmean(instants[column]), default=None)


def latest_time(sample: Sample) -> str | None:
    """For a file of events, which must not count from before they were known."""
    dated = [c for c in sample.columns if _filled_share(c) >= _NEARLY_ALL and spellings(c)]
    usual = [c for c in dated if not {*c.words} & {"expiry", "expires", "updated", "modified"}]

    def middle(column: Column) -> float:
        instants = spellings(column)[0].read(column)
        return -np.inf if instants is None else float(np.nanmedian(instants))

    return max(usual or dated, key=middle).name if dated else None


def _is_count(column: Column, sample: Sample) -> bool:
    """Whether it counts time from some start. Beside a day or a month it may start afresh."""
    words = {*column.words} - _EVENT_WORDS - {"in"}
    has_calendar = any(other.words[-1] in _CALENDAR_WORDS for other in sample.columns)
    is_sorted = column.numbers is not None and not (np.diff(column.numbers) < 0).any()
    return bool(words) and words <= _COUNT_UNITS.keys() and (is_sorted or not has_calendar)


def _part(sample: Sample, word: str, of: set[str]) -> Column | None:
    """`of` has the words that the parts of one date share, as in order_year and order_month."""
    named = (c for c in sample.columns if {*c.words} - _EVENT_WORDS == {word} | of - _EVENT_WORDS)
    numeric = (column for column in named if column.numbers is not None)
    return max(numeric, key=lambda column: {*column.words} == {word} | of, default=None)


def _date_parts(sample: Sample) -> list[Column]:
    """The year, month and day of the event, and not of a birth or a card's expiry."""
    dates = []
    for year in (c for c in sample.columns if "year" in c.words and c.numbers is not None):
        of = {*year.words} - {"year"}
        month, day = _part(sample, "month", of), _part(sample, "day", of)
        if month and day and not of & (_OTHER_TIME_WORDS | REPORT_WORDS):
            dates.append([year, month, day])
    own = [parts for parts in dates if {*parts[0].words} <= _EVENT_WORDS | {"year"}]
    if len(best := own or dates) > 1:
        names = " or ".join(",".join(column.name for column in parts) for parts in best)
        raise UsageError(f"say which date a record happened on, with --time: {names}?")
    return best[0] if best else []


def _is_clock(column: Column) -> bool:
    texts = [text for text in (column.texts or ())[:20] if text]
    return sum(bool(_CLOCK.fullmatch(text)) for text in texts) > len(texts) / 2


def _numbered_clocks(date: Column, sample: Sample) -> list[Column]:
    """Beside a column of dates alone, the numbers that are named as its time of day."""
    read = [each.read(date) for each in spellings(date)]
    if not read or read[0] is None or np.nanmax(read[0] % times.DAY):
        return []
    others = (c for c in sample.columns if c is not date and c.is_whole)
    return [c for c in others if (words := {*c.words} - _EVENT_WORDS) and words <= _CLOCK_WORDS]


def _clock_digits(column: Column) -> str | None:
    """The pattern of a clock that is kept as a number, such as 958 for 00:09:58 or for 09:58."""
    if column.numbers is None or not column.is_whole:
        return None
    numbers = column.numbers[~np.isnan(column.numbers)]
    if numbers.min() < 0 or (numbers % 100 >= 60).any() or not 100 <= numbers.max() < 240_000:
        return None
    if numbers.max() < 2400:
        return "%H%M"
    return None if (numbers // 100 % 100 >= 60).any() else "%H%M%S"


def _with_date(columns: list[Column], sample: Sample, is_named: bool) -> list[Column]:
    """A clock is joined to its date, and a date to its clock."""
    if len(columns) == 1 and _is_clock(clock := columns[0]):
        others = replace(sample, columns=[c for c in sample.columns if c is not clock])
        if not (_date_parts(others) or any(map(spellings, others.columns))):
            raise UsageError(
                f"{clock.name} has times of day but no date, so every day would fold into one: "
                f"name the date's columns too, as in --time Date,{clock.name}"
            )
        return [*_choose(others), clock]
    clocks = [c for c in sample.columns if c not in columns and _is_clock(c)]
    if len(clocks) == 1 and spellings(_joined([*columns, *clocks])):
        return [*columns, *clocks]
    if len(columns) == 1 and (numbered := _numbered_clocks(columns[0], sample)):
        if len(numbered) > 1 or not _clock_digits(numbered[0]):
            if is_named:
                return columns
            raise UsageError(
                f"{columns[0].name} has only dates, and {numbered[0].name} is no clock like "
                f"102958: write both as one time, or take the date with --time {columns[0].name}"
            )
        return [*columns, *numbered]
    if len(columns) == 3 and "year" in columns[0].words and "day" in columns[2].words:
        of = {*columns[0].words} - {"year"}
        clock_parts = (_part(sample, word, of) for word in ("hour", "minute", "second"))
        return [*columns, *filter(None, takewhile(bool, clock_parts))]
    return columns


def _joined(columns: Sequence[Column]) -> Column:
    if len(columns) == 1:
        return columns[0]
    rows = zip(*(column.texts or [None] * len(column.cells) for column in columns), strict=True)
    cells: list[object] = [" ".join(row) if all(row) else None for row in rows]
    return Column(" ".join(column.name for column in columns), cells)
