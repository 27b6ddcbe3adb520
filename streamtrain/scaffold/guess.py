"""Guesses the part that each column plays, and a window size."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from connectors.errors import UsageError
from streamtrain.config.settings import Task
from streamtrain.config.types import parse_duration
from streamtrain.labels.advice import count_delays, propose
from streamtrain.records import times
from streamtrain.scaffold.event_time import (
    REPORT_WORDS,
    EventTime,
    Instants,
    Spelling,
    find_event_time,
    spellings,
)
from streamtrain.scaffold.hints import Hints
from streamtrain.scaffold.ids import (
    find_entities,
    find_id,
    find_join,
    has_id_name,
    is_unique,
    names_an_entity,
)
from streamtrain.scaffold.label import find_label, join_labels, label_merit, report_times
from streamtrain.scaffold.leaks import as_numbers, leak_evidence
from streamtrain.scaffold.sample import Column, Sample

_CODE_WORDS = {
    *("mcc", "code", "zip", "zipcode", "postal", "postcode", "bin", "type", "category", "name"),
    *("country", "currency", "state", "region", "channel", "mode", "method", "status"),
}
# The surer first.
_AMOUNT_WORDS = ({"amount", "amt"}, {"price", "value", "total"})
_MOST_CLASSES = 100
_DAY = 86_400 * 10**6
_SIZES = ("1m", "10m", "1h", "6h", "1d", "7d", "30d")
_WANTED_ROWS, _WANTED_POSITIVES, _WANTED_WINDOWS = 2000, 10, 20


@dataclass
class Guess:
    sample: Sample
    time: tuple[str, ...]
    spelling: Spelling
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
    unlabelled: str | None = None
    amount: str | None = None
    entities: dict[str, str] = field(default_factory=dict)
    reports: Sample | None = None
    """The file of labels, if they come apart."""
    label_id: str | None = None
    label_default: int | None = None
    warnings: list[str] = field(default_factory=list)


def guess_config(sample: Sample, hints: Hints, reports: Sample | None = None) -> Guess:
    event = find_event_time(sample, hints)
    if np.isnan(event.instants).any():  # such as a row of totals or of units, which is no record
        kept, spelling = sample.keeping(~np.isnan(event.instants)), event.spelling
        hints = replace(hints, time=",".join(event.names), time_format=spelling.pattern)
        return guess_config(kept, hints, reports)
    if not np.ptp(event.instants):
        raise UsageError(
            f"every row has the same {event.names[0]}: give a file that spans more time"
        )
    others = [column for column in sample.columns if column.name not in event.names]
    guess = Guess(
        sample, event.names, event.spelling, "", warnings=list(filter(None, [event.warning]))
    )
    ids = sample.named(hints.id, "--id") if hints.id else find_id(others, event.instants)
    guess.id = ids.name if ids else None
    if reports:
        label, label_times = _labels_apart(guess, others, event, hints, reports)
    else:
        label, label_times = _labels_in_place(guess, others, event, hints)
    labels = _read_labels(label, guess)
    for column in others:
        if column.name == guess.id:
            guess.warnings.append(f"{column.name} looks like an id: it is schema.id, not a feature")
        elif column.name not in (guess.label, guess.label_time):
            _place(column, labels, guess)
    if not guess.features:
        reasons = "".join(f"\n  {warning}" for warning in guess.warnings)
        raise UsageError(f"{sample.file} has no column that can be a feature{reasons}")
    _choose_amount(others, guess)
    if guess.task == "binary":
        guess.entities = find_entities(
            [c for c in others if c.name not in (guess.id, guess.label, guess.amount)]
        )
    _choose_window(event.instants, labels, guess)
    if label_times is None:
        guess.warnings.append(
            "nothing says when labels became known, so window.label_delay is 0s: "
            "set it to how long yours take, or a backtest will learn from them too soon"
        )
    else:
        _choose_delays(event.instants, label_times, labels, guess)
    return guess


def _labels_in_place(
    guess: Guess, others: list[Column], event: EventTime, hints: Hints
) -> tuple[Column, Instants | None]:
    label = guess.sample.named(hints.label, "--label") if hints.label else find_label(others)
    if label is None:
        raise UsageError(
            f"nothing marks a column of {guess.sample.file} as the label: name it with --label, "
            "or if the labels are in another file, pass that with --labels"
        )
    guess.label = label.name
    if label.binary_labels is not None and not (label.binary_labels == 0).any():
        guess.unlabelled = "negative"
    for column in others:
        is_named = column is not label and REPORT_WORDS & {*column.words} and spellings(column)
        if not (is_named and (read := report_times(column, event.spelling))):
            continue
        known = read[0][~np.isnan(read[0])]
        # One time for all is that of an export, and times that go before are of something else.
        if np.nanmedian(read[0] - event.instants) >= -_DAY and (
            np.ptp(known) > _DAY / 24 or len(known) < 10
        ):
            guess.label_time, guess.spelling = column.name, read[1]
            return label, read[0]
    return label, None


def _labels_apart(
    guess: Guess, others: list[Column], event: EventTime, hints: Hints, reports: Sample
) -> tuple[Column, Instants | None]:
    given = [column for column in others if hints.id and column.name == guess.id]
    unique = given or [column for column in others if is_unique(column, event.instants)]
    ids, refers = find_join(unique, reports, hints.label_id)
    joined = join_labels(ids, refers, reports, event, hints.label)
    guess.reports, guess.id, guess.spelling = reports, ids.name, joined.spelling
    guess.label_id = None if refers.name == ids.name else refers.name
    own = None if hints.label or joined.name else find_label(others)
    guess.label = joined.name or hints.label or (own.name if own else "fraud")
    guess.label_time = joined.time_name or "reported_at"
    guess.unlabelled = "negative" if joined.are_exceptions else "drop"
    if joined.name is None:
        guess.label_default = 1
        guess.warnings.append(
            f"every row of {reports.file.name} is taken to report a fraud: "
            "if one of its columns says which do, name that with --label"
        )
    return joined.column, joined.times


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


def _place(column: Column, labels: NDArray[np.float64], guess: Guess) -> None:
    numbers, rows = column.numbers, len(column.cells)
    is_whole = numbers is not None and not (numbers % 1 > 0).any() and column.binary_labels is None
    is_category = numbers is None or (is_whole and column.words[-1] in _CODE_WORDS)
    is_counter = numbers is not None and bool((np.diff(np.sort(numbers)) == 1).all())
    is_entity = is_whole and len(column.words) == 1 and names_an_entity(column)
    if column.is_empty or (column.texts is None and numbers is None):
        reason = "is empty" if column.is_empty else "holds neither numbers nor text"
    elif spellings(column):
        reason = "holds times, which a model cannot carry into the future"
    elif leak := leak_evidence(column, labels, guess.task):
        reason = f"may leak the label: it {leak}"
    elif guess.task == "binary" and column.binary_labels is not None and label_merit(column):
        reason = "may leak the label: it is named like one"
    elif is_counter or (is_category and column.distinct > max(20, rows / 2)):
        reason = "looks like an id: few of its values repeat"
    elif (has_id_name(column) and (is_whole or is_category)) or is_entity:
        reason = "looks like an id; if it helps a backtest, list it under categorical too"
    else:
        guess.features.append(column.name)
        guess.categorical += [column.name] * is_category
        return
    guess.left_out[column.name] = reason
    guess.warnings.append(f"{column.name} is left out, as it {reason}")


def _choose_amount(columns: list[Column], guess: Guess) -> None:
    taken = {*guess.categorical, guess.id, guess.label, guess.label_time}
    numeric = [c for c in columns if c.numbers is not None and c.name not in taken]
    for words in _AMOUNT_WORDS if guess.task == "binary" else ():
        if named := [column for column in numeric if words & {*column.words}]:
            guess.amount = min(named, key=lambda column: len(column.words)).name
            return


def _choose_window(
    instants: NDArray[np.float64], labels: NDArray[np.float64], guess: Guess
) -> None:
    """The shortest with enough rows and frauds to measure, if the file has enough of those."""
    span = float(np.subtract(*np.nanquantile(instants, [0.99, 0.01]))) or 1
    positive_rate = np.nanmean(labels) if guess.task == "binary" else 1
    # A window shorter than the times' own steps would hold the same rows.
    step = np.diff(np.unique(instants)).min()
    sizes = [size for size in _SIZES[:-1] if times.micros(parse_duration(size)) >= step]
    for size in (sizes := [*sizes, _SIZES[-1]]):
        windows = span / times.micros(parse_duration(size))
        if windows < _WANTED_WINDOWS and size != sizes[0]:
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
    # Only a binary task with ids learns late labels, so any other must wait for them all.
    guess.label_delay = delay if is_binary and guess.id else horizon
    guess.label_horizon = horizon if horizon != guess.label_delay else None
