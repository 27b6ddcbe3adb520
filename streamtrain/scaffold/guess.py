"""Guesses the part that each column plays. Where a wrong guess would mislead, it asks."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from connectors.errors import UsageError
from streamtrain.scaffold.aggregates import propose_aggregates
from streamtrain.scaffold.choices import Guess
from streamtrain.scaffold.event_time import (
    EventTime,
    find_event_time,
)
from streamtrain.scaffold.features import FeatureChooser
from streamtrain.scaffold.hints import Hints
from streamtrain.scaffold.ids import find_id, find_order_number
from streamtrain.scaffold.labelling import guess_labels
from streamtrain.scaffold.leaks import follows_from_the_outcome
from streamtrain.scaffold.money import find_amount, find_currency, is_in_minor_units, only_currency
from streamtrain.scaffold.names import NamedSamples, names_for
from streamtrain.scaffold.outcomes import find_outcome, find_refunds
from streamtrain.scaffold.sample import Column, Sample
from streamtrain.scaffold.streams import guess_stream
from streamtrain.scaffold.time_zones import find_zone
from streamtrain.scaffold.windows import choose_delays, choose_window


def guess_config(
    sample: Sample, hints: Hints, reports: NamedSamples = (), events: NamedSamples = ()
) -> Guess:
    sample, event, hints = _timed_rows(sample, hints)
    others = [column for column in sample.columns if column.name not in event.names]
    ids = sample.named(hints.id, "--id") if hints.id else find_id(others, event.instants)
    if ids is None and (number := find_order_number(others, event.instants)):
        first_lines = sample.keeping(_is_first(number))
        return guess_config(first_lines, replace(hints, id=number.name), reports, events)
    zone = find_zone(sample, event, hints.time_zone)
    others = [column for column in others if column is not zone.column]
    guess = Guess(sample, zone.time_fields(event), event.spelling, time_zone=zone.name)
    guess.id = ids.name if ids else None
    guess.notes += filter(None, [event.warning, zone.note])

    labels, label_times = guess_labels(guess, others, event, hints, reports)
    if guess.id:
        guess.notes.append(f"{guess.id} is taken for each payment's id, so it is not a feature")
    others = [c for c in others if c.name not in (guess.id, guess.label, guess.label_time)]

    declines = find_outcome(others, labels == 1) if guess.task == "binary" else None
    went_through = declines.went_through if declines else None
    if declines:
        others = [column for column in others if column.name not in declines.columns]
        for name in declines.columns:
            guess.leave_out(name, "says whether the payment went through, for outcome_observed")
    amount = _choose_money(guess, others, went_through, hints)
    refunds = find_refunds(amount, labels == 1) if amount else None
    guess.outcome = declines & refunds if declines and refunds else declines or refunds
    if guess.outcome:
        labels = np.where(guess.outcome.went_through | (labels == 1), labels, np.nan)
        guess.notes.append(
            f"{1 - guess.outcome.went_through.mean():.1%} of the rows seem to be declined payments "
            "or refunds, so they are not learned as good: check schema.outcome_observed"
        )

    FeatureChooser(guess, event.instants, labels, went_through).place(others)
    if not guess.features:
        reasons = "".join(f"\n  {note}" for note in guess.notes)
        raise UsageError(f"{sample.file} has no column that can be a feature{reasons}")
    _add_streams(guess, events, hints)
    guess.aggregates = propose_aggregates(list(guess.entity_roles), declines, guess.streams)
    choose_window(event.instants, labels, guess)
    choose_delays(event.instants, label_times, labels, guess, hints.label_delay)
    return guess


def _timed_rows(sample: Sample, hints: Hints) -> tuple[Sample, EventTime, Hints]:
    """Without rows such as totals or units, which are no records."""
    event = find_event_time(sample, hints)
    if np.isnan(event.instants).any():
        hints = replace(hints, time=",".join(event.names), time_format=event.spelling.pattern)
        return _timed_rows(sample.keeping(~np.isnan(event.instants)), hints)
    if not np.ptp(event.instants):
        raise UsageError(
            f"every row has the same {event.names[0]}: give a file that spans more time"
        )
    return sample, event, hints


def _is_first(column: Column) -> NDArray[np.bool_]:
    texts = np.array([text or "" for text in column.texts or ()])
    return np.isin(np.arange(len(texts)), np.unique(texts, return_index=True)[1])


def _choose_money(
    guess: Guess, columns: list[Column], went_through: NDArray[np.bool_] | None, hints: Hints
) -> Column | None:
    """The amount's column. It sets the currency and its rates too."""
    known_before = [
        column
        for column in columns
        if went_through is None or not follows_from_the_outcome(column, went_through)
    ]
    amount = find_amount(known_before) if guess.task == "binary" else None
    guess.amount = amount.name if amount else None
    currency, rates = (
        find_currency(known_before, amount, hints, guess.notes),
        hints.rates_by_currency,
    )
    if currency:
        guess.currency, guess.rates = currency.name, rates
    elif rates:
        guess.notes.append("--rates is not used, since no amount was found in several currencies")
    if currency is None and (only := only_currency(known_before)):
        currency, rates = only[0], {only[1]: 1.0}
    if amount and currency and is_in_minor_units(amount, currency, rates, hints):
        guess.currency, guess.rates, guess.minor_units = currency.name, rates, True
        guess.notes.append(
            f"{amount.name} is read in minor units, so that 1250 is 12.50 dollars but 1,250 yen: "
            "if it is not, pass --major-units"
        )
    elif hints.minor_units:
        raise UsageError(
            "--minor-units: their size depends on the currency, so add a column with its code"
        )
    return amount


def _add_streams(guess: Guess, events: NamedSamples, hints: Hints) -> None:
    if events and guess.task != "binary":
        raise UsageError(f"--events: only a binary task has streams, and {guess.label} is not one")
    sample = guess.sample
    ids = sample.named(guess.id, "--id") if guess.id else None
    keys = {
        name: [sample.named(guess.entities[role], "--events") for role in roles]
        for name, roles in guess.entity_roles.items()
    }
    for name, (_, own) in zip(names_for(events), events, strict=True):
        stream = guess_stream(name, own, sample, ids, keys, hints)
        guess.streams.append(stream)
        about = stream.payment or ", ".join(stream.entities.values())
        tells = ", and says whether each payment went through" * bool(stream.outcome)
        guess.notes.append(f"the stream {name} is joined to the payments by {about}{tells}")
