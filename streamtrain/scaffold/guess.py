"""Guesses the part that each column plays, and a window size."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from pydantic.alias_generators import to_snake

from connectors.errors import UsageError
from streamtrain.config.settings import Task, TimeUnit
from streamtrain.config.types import parse_duration
from streamtrain.errors import suggestion
from streamtrain.labels.advice import count_delays, propose
from streamtrain.records import times
from streamtrain.records.files.headers import folded
from streamtrain.scaffold.leaks import as_numbers, leak_evidence
from streamtrain.scaffold.sample import Column, Sample

_LABEL_WORDS = {"fraud", "isfraud", "fraudulent", "label", "class", "target", "chargeback", "y"}
_TIME_WORDS = {"time", "timestamp", "datetime", "date", "ts", "at", "created", "event"}
_LABEL_TIME_WORDS = {"reported", "report", "disputed", "labelled", "labeled"} | _LABEL_WORDS
_ID_WORDS = {"id", "uuid", "guid", "key"}
_EPOCH_UNITS: dict[TimeUnit, int] = {"s": 10**6, "ms": 10**3, "us": 1}
_YEAR_1995 = 788_918_400 * 10**6
_MOST_CLASSES = 100
_SIZES = ("1m", "10m", "1h", "6h", "1d", "7d")
_WANTED_ROWS, _WANTED_POSITIVES, _WANTED_WINDOWS = 2000, 10, 20


@dataclass
class Guess:
    sample: Sample
    time: str
    time_unit: TimeUnit | None
    label: str
    task: Task = "binary"
    classes: list[str] = field(default_factory=list)
    id: str | None = None
    label_time: str | None = None
    features: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """The columns that are no features, each with the reason."""
    size: str = "1d"
    warmup: int = 1
    label_delay: str | None = None
    """With `label_horizon`, None unless the file says when its labels became known."""
    label_horizon: str | None = None
    has_only_frauds: bool = False
    warnings: list[str] = field(default_factory=list)


def guess_config(sample: Sample, label_name: str | None, time_name: str | None) -> Guess:
    time = _named(sample, time_name, "--time") if time_name else _find_time(sample)
    instants, unit = _instants(time)
    if np.isnan(instants).any():  # such as a row of totals or of units, which is no record
        return guess_config(sample.keeping(~np.isnan(instants)), label_name, time.name)
    others = [column for column in sample.columns if column is not time]
    label = _named(sample, label_name, "--label") if label_name else _find_label(others)
    guess = Guess(sample, time.name, unit, label.name)
    if not label_name and not _words(label) & _LABEL_WORDS:
        guess.warnings.append(f"{label.name} is only a guess at the label: pass --label if not")
    labels = _read_labels(label, guess)
    others = [column for column in others if column is not label]
    ids = sorted(filter(_is_row_id, others), key=lambda column: not _has_id_name(column))
    guess.id = ids[0].name if ids else None
    label_times = None
    for column in others:
        if column.name == guess.id:
            guess.warnings.append(f"{column.name} looks like an id: it is schema.id, not a feature")
        elif column.times is not None and _words(column) & _LABEL_TIME_WORDS and guess.id:
            guess.label_time, label_times = column.name, column.times
        else:
            _place(column, labels, guess)
    if not guess.features:
        reasons = "".join(f"\n  {warning}" for warning in guess.warnings)
        raise UsageError(f"{sample.file.path} has no column that can be a feature{reasons}")
    _choose_window(instants, labels, guess)
    if label_times is not None:
        _choose_delays(instants, label_times, labels, guess)
    return guess


def _words(column: Column) -> set[str]:
    return set(re.split(r"[\W_]+", to_snake(column.name))) | {column.name.casefold()}


def _named(sample: Sample, name: str, option: str) -> Column:
    by_name = {folded(column.name): column for column in sample.columns}
    if folded(name) not in by_name:
        known = (column.name for column in sample.columns)
        raise UsageError(f"{option}: there is no column {name}; {suggestion(name, known)}")
    return by_name[folded(name)]


def _epoch_unit(column: Column) -> TimeUnit | None:
    if column.numbers is None:
        return None
    middle = np.nanmedian(column.numbers)
    fitting = (u for u, scale in _EPOCH_UNITS.items() if _YEAR_1995 < middle * scale < times.now())
    return next(fitting, None)


def _find_time(sample: Sample) -> Column:
    def merit(column: Column) -> tuple[bool, bool, bool]:
        is_time = column.times is not None and column.numbers is None
        is_named = bool(_words(column) & _TIME_WORDS)
        is_usable = is_time or (is_named and _epoch_unit(column) is not None)
        return is_usable, not _words(column) & _LABEL_TIME_WORDS, is_named

    best = max(sample.columns, key=merit)
    if not merit(best)[0] and not merit(best)[2]:
        raise UsageError(
            f"{sample.file.path} has no column of times like 2026-03-01T10:00:00Z: "
            "name it with --time, and another spelling with --time-format"
        )
    return best


def _instants(column: Column) -> tuple[NDArray[np.float64], TimeUnit | None]:
    if column.times is not None:
        return column.times, None
    if column.numbers is not None and (unit := _epoch_unit(column)):
        return column.numbers * _EPOCH_UNITS[unit], unit
    raise UsageError(
        f'{column.name} is not a time like 2026-03-01T10:00:00Z (it starts "{column.cells[0]}"): '
        'give its spelling, as in --time-format "%d/%m/%Y %H:%M", or another column with --time'
    )


def _find_label(columns: Iterable[Column]) -> Column:
    usable = [column for column in columns if column.texts is not None and column.times is None]
    if not usable:
        raise UsageError("no column can be the label: check the file's header and separator")
    named = [column for column in usable if _words(column) & _LABEL_WORDS]
    return max(named, key=lambda c: (c.binary_labels is not None, -len(c.name)), default=usable[-1])


def _read_labels(label: Column, guess: Guess) -> NDArray[np.float64]:
    if label.binary_labels is not None:
        return label.binary_labels
    if label.texts is None or (label.numbers is None and not 2 <= label.distinct <= _MOST_CLASSES):
        raise UsageError(f"{label.name} holds neither classes nor numbers: choose with --label")
    labels = as_numbers(label)
    is_few = 2 <= label.distinct <= min(_MOST_CLASSES, len(labels) // 10)
    is_class = label.numbers is None or (is_few and not (labels % 1 > 0).any())
    guess.task = "multiclass" if is_class else "regression"
    if is_class:
        guess.classes = sorted(set(filter(None, label.texts)), key=lambda name: (len(name), name))
    if len(guess.classes) == 2:
        guess.warnings.append(
            f"{label.name} is read as multiclass, since either value could be the positive one: "
            "write it as 1 and 0 to get late labels, the label check and flags"
        )
    return labels


def _has_id_name(column: Column) -> bool:
    return re.split(r"[\W_]+", to_snake(column.name))[-1] in _ID_WORDS


def _is_row_id(column: Column) -> bool:
    """An entity's id repeats, and so would make most records look like duplicates."""
    texts, numbers = column.texts, column.numbers
    if texts is None or None in texts or column.times is not None:
        return False
    is_counter = numbers is not None and bool((np.diff(np.sort(numbers)) == 1).all())
    is_unique = column.distinct >= 0.99 * len(texts)
    return is_unique and (numbers is None or is_counter or _has_id_name(column))


def _place(column: Column, labels: NDArray[np.float64], guess: Guess) -> None:
    is_text = column.numbers is None
    if column.is_empty or column.texts is None:
        reason = "is empty" if column.is_empty else "holds neither numbers nor text"
    elif column.times is not None:
        reason = "holds times, which a model cannot carry into the future"
    elif leak := leak_evidence(column, labels, guess.task):
        reason = f"may leak the label: it {leak}"
    elif _is_row_id(column) or (is_text and column.distinct > max(20, len(column.cells) / 2)):
        reason = "looks like an id: few of its values repeat"
    elif _has_id_name(column):
        reason = "looks like an id; if it helps a backtest, list it under categorical too"
    else:
        guess.features.append(column.name)
        guess.categorical += [column.name] * is_text
        return
    guess.left_out[column.name] = reason
    guess.warnings.append(f"{column.name} is left out, as it {reason}")


def _choose_window(
    instants: NDArray[np.float64], labels: NDArray[np.float64], guess: Guess
) -> None:
    """The shortest with enough rows and frauds to measure, if the file has enough of those."""
    span = float(np.subtract(*np.nanquantile(instants, [0.99, 0.01]))) or 1
    positive_rate = np.nanmean(labels) if guess.task == "binary" else 1
    for size in _SIZES:
        windows = span / times.micros(parse_duration(size))
        if windows < _WANTED_WINDOWS and size != _SIZES[0]:
            break
        guess.size, guess.warmup = size, min(14, max(1, int(windows / 10)))
        rows = guess.sample.rows / windows
        if rows >= _WANTED_ROWS and rows * positive_rate >= _WANTED_POSITIVES:
            break


def _choose_delays(
    instants: NDArray[np.float64],
    label_times: NDArray[np.float64],
    labels: NDArray[np.float64],
    guess: Guess,
) -> None:
    size, is_binary = times.micros(parse_duration(guess.size)), guess.task == "binary"
    delays = np.where(np.isnan(label_times), instants, label_times) - (instants // size + 1) * size
    # A longer wait would leave a backtest of this file little to learn from.
    longest = np.ptp(np.quantile(instants, [0.01, 0.99])) / 1e6 / 4
    delay, horizon = propose(
        count_delays(delays[labels == 1 if is_binary else ~np.isnan(labels)]), longest
    )
    # Only a binary task learns late labels, so any other must wait for them all.
    guess.label_delay = delay if is_binary else horizon
    guess.label_horizon = horizon if is_binary and horizon != delay else None
    guess.has_only_frauds = is_binary and not (labels == 0).any()
