"""Gives each sampled record its label, from a column of its own or from feeds."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from connectors.errors import UsageError
from streamtrain.records.fields import folded
from streamtrain.records.times import DAY, HOUR
from streamtrain.scaffold.choices import Guess
from streamtrain.scaffold.event_time import (
    REPORT_WORDS,
    EventTime,
    Instants,
    spellings,
)
from streamtrain.scaffold.feeds import FeedGuess, guess_feed
from streamtrain.scaffold.hints import Hints
from streamtrain.scaffold.ids import find_join, is_unique
from streamtrain.scaffold.label import (
    MOST_CLASSES,
    find_dispute_column,
    find_label,
    is_of_disputes,
    label_merit,
    meanings_of,
    report_times,
    through,
)
from streamtrain.scaffold.leaks import as_numbers
from streamtrain.scaffold.names import NamedSamples, names_for
from streamtrain.scaffold.sample import Column, Sample

Labels = NDArray[np.float64]
"""NaN where there is none."""

_LEAST_LABELLED = 0.1


def guess_labels(
    guess: Guess, others: list[Column], event: EventTime, hints: Hints, reports: NamedSamples
) -> tuple[Labels, Instants | None]:
    """With when each became known. It sets all of `guess` that is about labels."""
    if reports:
        label, label_times = _labels_apart(guess, others, event, hints, reports)
    else:
        label, label_times = _labels_in_place(guess, others, event, hints)
    labels = _read_labels(label, guess)
    if hints.unlabelled == "negative" and guess.task != "binary":
        raise UsageError(
            f"--unlabelled: {label.name} is not 1 or 0, so nothing is negative: "
            "say what its values mean with --label-values, or name another with --label"
        )
    guess.unlabelled = hints.unlabelled or guess.unlabelled
    if guess.unlabelled == "negative":
        return np.nan_to_num(labels), label_times
    stride = max((feed.sample.stride for feed in guess.feeds), default=1)
    share = (~np.isnan(labels)).mean() * stride
    if share < _LEAST_LABELLED and not hints.unlabelled:
        raise UsageError(
            f"only {share:.1%} of the records have a label: pass --unlabelled negative if the rest "
            "were never disputed, or --unlabelled drop to learn from those few alone"
        )
    if share < 0.99 and guess.task == "binary" and not hints.unlabelled:
        guess.notes.append(
            f"{1 - share:.0%} of the records have no label, and are not learned from: "
            "if that means that they were never disputed, pass --unlabelled negative"
        )
    return labels, label_times


def _labels_in_place(
    guess: Guess, others: list[Column], event: EventTime, hints: Hints
) -> tuple[Column, Instants | None]:
    label = guess.sample.named(hints.label, "--label") if hints.label else find_label(others)
    label = label or find_dispute_column(others)
    if label is None:
        raise UsageError(
            f"nothing marks a column of {guess.sample.file} as the label: name it with --label, "
            "or if the labels are in another file, pass that with --labels"
        )
    are_disputes = is_of_disputes(label) and label.counts.total() < len(label.cells) / 2
    guess.label, guess.meanings = label.name, meanings_of(label, hints, must_be_binary=are_disputes)
    if guess.meanings and not hints.meanings:
        frauds = ", ".join(word for word, meaning in guess.meanings.items() if meaning == "1")
        guess.notes.append(
            f"these values of {label.name} are taken to mean fraud: {frauds}; "
            "pass --label-values to change that"
        )
    others, label = [c for c in others if c is not label], through(label, guess.meanings)
    if label.binary_labels is not None and (are_disputes or not (label.binary_labels == 0).any()):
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
    guess: Guess, others: list[Column], event: EventTime, hints: Hints, reports: NamedSamples
) -> tuple[Column, Instants | None]:
    given = [column for column in others if hints.id and column.name == guess.id]
    unique = given or [column for column in others if is_unique(column, event.instants)]
    names = names_for(reports) if len(reports) > 1 else [reports[0][0] or ""]
    for name, (_, sample) in zip(names, reports, strict=True):
        ids, refers = find_join(unique, sample, hints.label_id)
        feed = guess_feed(name, sample, ids, refers, replace(event, spelling=guess.spelling), hints)
        if _has_fields_of(feed, guess.sample):
            feed = replace(feed, name=name or "labels")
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


def _has_fields_of(feed: FeedGuess, payments: Sample) -> bool:
    """Written the short way, a feed's `status` would be read from the payments too."""
    fields = {folded(name) for name in (feed.field, feed.time) if name}
    return any(folded(c.name) in fields and not label_merit(c) for c in payments.columns)


def _read_labels(label: Column, guess: Guess) -> NDArray[np.float64]:
    if label.binary_labels is not None:
        return label.binary_labels
    if label.texts is None or (label.numbers is None and not 2 <= label.distinct <= MOST_CLASSES):
        raise UsageError(f"{label.name} holds neither classes nor numbers: choose with --label")
    labels = as_numbers(label)
    is_few = 2 <= label.distinct <= min(MOST_CLASSES, len(labels) // 10)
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
