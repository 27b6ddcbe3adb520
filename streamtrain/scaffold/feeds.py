"""Reads a file of labels as a feed: which record each row is of, what it says, and when."""

from dataclasses import dataclass

import numpy as np

from connectors.errors import UsageError
from streamtrain.records.fields import folded
from streamtrain.scaffold.event_time import (
    REPORT_WORDS,
    TIME_WORDS,
    EventTime,
    Instants,
    Spelling,
    spellings,
)
from streamtrain.scaffold.hints import Hints
from streamtrain.scaffold.ids import has_id_name, names_an_entity
from streamtrain.scaffold.label import find_label, meanings_of, report_times, through
from streamtrain.scaffold.sample import Column, Sample

_OPENING_WORDS = {"created", "opened", "received", "filed", "decided"}
_STATUS_WORDS = {
    "status",
    "state",
    "verdict",
    "outcome",
    "result",
    "decision",
    "resolution",
    "disposition",
}
_MOST_STATUSES = 20


@dataclass(frozen=True)
class FeedGuess:
    name: str
    sample: Sample
    id: str
    field: str | None
    """None if each row reports a fraud."""
    meanings: dict[str, str]
    time: str | None
    key: str | None
    spelling: Spelling
    """The config's, which may have gained a unit or a pattern for it."""
    own_spelling: Spelling | None
    """If that cannot read its times."""
    said: list[object]
    """With `times`, for each sampled record: its last label, and when it got its first."""
    times: Instants
    are_exceptions: bool
    """Whether it lists frauds, and not each record that was looked at."""


def guess_feed(
    name: str, reports: Sample, ids: Column, refers: Column, event: EventTime, hints: Hints
) -> FeedGuess:
    others = [column for column in reports.columns if column is not refers]
    places = {text: at for at, text in enumerate(ids.texts or ()) if text}
    records = np.array([places.get(text or "", -1) for text in refers.texts or ()])
    lists_most = len(np.unique(records[records >= 0])) > len(ids.cells) / 2
    label = _label_column(reports, others, hints)
    if label is None and lists_most:
        raise UsageError(
            f"{reports.file} lists most of the records, so they cannot all be frauds: "
            "name its column of labels with --label"
        )
    is_a_status = label is not None and (not lists_most or _is_named_a_status(label))
    meanings = _meanings(label, others, hints, is_a_status) if label else {}
    words = through(label, meanings) if label else Column("", [1] * len(records))
    time, instants, spelling, is_its_own = _time_column(others, records, event)
    said: list[object] = [None] * len(ids.cells)
    times = np.full(len(said), np.nan)
    for at in np.argsort(instants, kind="stable").tolist():
        if records[at] >= 0 and words.cells[at] is not None:
            said[records[at]] = words.cells[at]
            times[records[at]] = np.fmin(times[records[at]], instants[at])
    known = words.binary_labels
    return FeedGuess(
        name=name,
        sample=reports,
        id=refers.name,
        field=label.name if label else None,
        meanings=meanings,
        time=time,
        key=_key(others, refers) if reports.is_flattened else None,
        spelling=event.spelling if is_its_own else spelling,
        own_spelling=spelling if is_its_own else None,
        said=said,
        times=times,
        are_exceptions=known is not None and not lists_most and _are_exceptions(known, label),
    )


def _meanings(
    label: Column, others: list[Column], hints: Hints, is_a_status: bool
) -> dict[str, str]:
    """A dispute's status says who won it, and its reason whether it was about fraud."""
    try:
        return meanings_of(label, hints, must_be_binary=is_a_status)
    except UsageError as error:
        reasons = [column for column in others if "reason" in column.words]
        if not reasons or label in reasons:
            raise
        raise UsageError(
            f'{error}; or if only some reasons are fraud, pass --label "{reasons[0].name}"'
        ) from None


def _are_exceptions(labels: Instants, column: Column | None) -> bool:
    """A dispute that was withdrawn is an exception too, however many are."""
    return bool(np.nanmean(labels) > 0.5 or (column and {"status", "state"} & {*column.words}))


def _label_column(reports: Sample, others: list[Column], hints: Hints) -> Column | None:
    if hints.label and any(folded(hints.label) == folded(column.name) for column in others):
        return reports.named(hints.label, "--label")
    if found := find_label(others):
        return found
    few = [column for column in others if 2 <= column.distinct <= _MOST_STATUSES]
    listed = (c for c in few if any(text.casefold() in hints.meanings for text in c.counts))
    return next(listed, None) or next(filter(_is_named_a_status, few), None)


def _is_named_a_status(column: Column) -> bool:
    return column.words[-1] in _STATUS_WORDS and not {"billing", "shipping"} & {*column.words}


def _time_column(
    others: list[Column], records: Instants, event: EventTime
) -> tuple[str | None, Instants, Spelling, bool]:
    paid_at = np.where(records >= 0, event.instants[records.astype(int)], np.nan)
    timed = {}
    for column in others:
        is_plain = column.numbers is None or not event.spelling.origin
        is_named = {*column.words} & (TIME_WORDS | {"step"})
        if (is_plain or is_named) and (read := _times_of(column, event.spelling)):
            delays = (read[0] - paid_at)[~np.isnan(read[0] - paid_at)]
            if len(delays) and delays.max() > 0:
                is_telling = bool({*column.words} & (REPORT_WORDS | _OPENING_WORDS))
                timed[column.name] = (is_telling, np.median(delays), *read)
    if not timed:
        return None, np.full(len(records), np.nan), event.spelling, False
    # Failing a name, the latest, which cannot let a backtest see a label early.
    chosen = max(timed, key=lambda name: timed[name][:2])
    return chosen, *timed[chosen][2:]


def _times_of(column: Column, usual: Spelling) -> tuple[Instants, Spelling, bool] | None:
    """With their spelling, and whether the records' times cannot share it."""
    try:
        read = report_times(column, usual)
    except UsageError:
        own = spellings(column)
        # Dates such as 03/04/2026 are in the order that the records' own are.
        alike = [
            each for each in own if each.pattern and each.pattern[:8] == (usual.pattern or "")[:8]
        ]
        if len(fitting := alike or own) != 1 or (instants := fitting[0].read(column)) is None:
            raise
        return instants, fitting[0], True
    return read and (*read, False)


def _key(others: list[Column], refers: Column) -> str | None:
    named = (c for c in others if has_id_name(c) and not names_an_entity(c))
    return next((c.name for c in named if c.distinct >= 0.9 * refers.distinct), None)
