"""Guesses the part that each column plays. Where a wrong guess would mislead, it asks."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from connectors.errors import UsageError
from streamtrain.records.times import DAY, HOUR
from streamtrain.scaffold.choices import Guess
from streamtrain.scaffold.event_time import (
    REPORT_WORDS,
    EventTime,
    Instants,
    find_event_time,
    spellings,
)
from streamtrain.scaffold.features import FeatureChooser
from streamtrain.scaffold.feeds import guess_feed
from streamtrain.scaffold.hints import Hints
from streamtrain.scaffold.ids import find_id, find_join, is_unique
from streamtrain.scaffold.label import find_label, meanings_of, report_times, through
from streamtrain.scaffold.leaks import as_numbers
from streamtrain.scaffold.money import find_amount, find_currency
from streamtrain.scaffold.sample import Column, Sample
from streamtrain.scaffold.windows import choose_delays, choose_window

_MOST_CLASSES = 100

Reports = Sequence[tuple[str | None, Sample]]
"""Files of labels, each with the name that the user gave its feed."""


def guess_config(sample: Sample, hints: Hints, reports: Reports = ()) -> Guess:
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
    guess = Guess(sample, event.names, event.spelling, notes=[*filter(None, [event.warning])])
    ids = sample.named(hints.id, "--id") if hints.id else find_id(others, event.instants)
    guess.id = ids.name if ids else None
    if reports:
        label, label_times = _labels_apart(guess, others, event, hints, reports)
    else:
        label, label_times = _labels_in_place(guess, others, event, hints)
    labels = _read_labels(label, guess)
    if guess.id:
        guess.notes.append(f"{guess.id} looks like an id: it is schema.id, not a feature")
    others = [c for c in others if c.name not in (guess.id, guess.label, guess.label_time)]
    amount = find_amount(others) if guess.task == "binary" else None
    guess.amount = amount.name if amount else None
    FeatureChooser(guess, event.instants, labels).place(others)
    if not guess.features:
        reasons = "".join(f"\n  {note}" for note in guess.notes)
        raise UsageError(f"{sample.file} has no column that can be a feature{reasons}")
    if currency := find_currency(others, amount, hints, guess.notes):
        guess.currency, guess.rates = currency.name, hints.rates_by_currency
    elif hints.rates_by_currency:
        guess.notes.append("--rates is not used, since no amount was found in several currencies")
    choose_window(event.instants, labels, guess)
    choose_delays(event.instants, label_times, labels, guess, hints.label_delay)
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
    guess.label, guess.meanings = label.name, meanings_of(label, hints, must_be_binary=False)
    others, label = [c for c in others if c is not label], through(label, guess.meanings)
    if label.binary_labels is not None and not (label.binary_labels == 0).any():
        guess.unlabelled = "negative"
    for column in others:
        is_named = REPORT_WORDS & {*column.words} and spellings(column)
        if not (is_named and (read := report_times(column, event.spelling))):
            continue
        known = read[0][~np.isnan(read[0])]
        # One time for all is that of an export, and times that go before are of something else.
        if np.nanmedian(read[0] - event.instants) >= -DAY and (
            np.ptp(known) > HOUR or len(known) < 10
        ):
            guess.label_time, guess.spelling = column.name, read[1]
            return label, read[0]
    return label, None


def _labels_apart(
    guess: Guess, others: list[Column], event: EventTime, hints: Hints, reports: Reports
) -> tuple[Column, Instants | None]:
    given = [column for column in others if hints.id and column.name == guess.id]
    unique = given or [column for column in others if is_unique(column, event.instants)]
    for name, (_, sample) in zip(_feed_names(reports), reports, strict=True):
        ids, refers = find_join(unique, sample, hints.label_id)
        feed = guess_feed(name, sample, ids, refers, replace(event, spelling=guess.spelling), hints)
        guess.id, guess.spelling, unique = ids.name, feed.spelling, [ids]
        guess.feeds.append(feed)
        if feed.field is None:
            guess.notes.append(
                f"every row of {sample.file.name} is taken to report a fraud: "
                "if one of its columns says which do, name that with --label"
            )
    feeds, [first, *_] = guess.feeds, guess.feeds
    own = None if hints.label or first.field else find_label(others)
    guess.label = own.name if own else None
    if not guess.lists_feeds:
        guess.label = first.field or hints.label or guess.label or "fraud"
        guess.label_time, guess.meanings = first.time or "reported_at", first.meanings
    silence = 0 if any(feed.are_exceptions for feed in feeds) else None
    guess.unlabelled = "drop" if silence is None else "negative"
    said = zip(*(feed.said for feed in feeds), strict=True)
    cells = [next((cell for cell in each if cell is not None), silence) for each in said]
    times = np.fmin.reduce([feed.times for feed in feeds])
    return Column(first.field or "fraud", cells), None if np.isnan(times).all() else times


def _feed_names(reports: Reports) -> list[str]:
    if len(reports) == 1:
        return [reports[0][0] or ""]
    names = [given or plain_name(sample) for given, sample in reports]
    return [name if names.count(name) == 1 else f"{name}-{at}" for at, name in enumerate(names, 1)]


def plain_name(sample: Sample) -> str:
    """Its file's, as a model, a feed and a topic may all be called."""
    return (
        re.sub(r"[^A-Za-z0-9_-]+", "-", sample.file.name.split(".")[0]).strip("-")[:60] or "model"
    )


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
        guess.notes.append(
            f"{label.name} is read as multiclass, since either value could be the positive one: "
            "say which is with --label-values, to get late labels, the label check and flags"
        )
    return labels
