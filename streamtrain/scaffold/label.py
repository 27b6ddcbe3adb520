"""Finds the label, in the records' file or in another, and when it became known."""

from dataclasses import astuple, dataclass, replace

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
from streamtrain.scaffold.sample import Column, Sample

_FRAUD_WORDS = {"fraud", "isfraud", "fraudulent", "chargeback", "chargedback", "disputed"}
_LABEL_WORDS = {"label", "class", "target"}
_FILLERS = {"is", "was", "has", "flag", "bool", "ind", "tx", "txn", "transaction", "event", "found"}
_OPENING_WORDS = {"created", "opened", "received", "filed"}


@dataclass(frozen=True)
class JoinedLabels:
    """What a file of labels says of each sampled record."""

    name: str | None
    """Its column of labels. None if each row reports a fraud."""
    column: Column
    times: Instants | None
    time_name: str | None
    spelling: Spelling
    are_exceptions: bool
    """Whether it lists frauds, and not each record that was looked at."""


def label_merit(column: Column) -> int:
    """How clearly its name or its values mark it as the label. 0 is not at all."""
    words, is_binary = {*column.words[-3:]} - _FILLERS, column.binary_labels is not None
    if "." in column.name:
        words = {*Column(column.name.rpartition(".")[2], []).words} - _FILLERS
    if is_binary and words and words <= _FRAUD_WORDS | _LABEL_WORDS:
        return 4 if "chargeback" not in words and "disputed" not in words else 3
    if words and (words <= _FRAUD_WORDS or words <= _LABEL_WORDS) and column.texts is not None:
        return 2
    has_fraud_values = any(str(cell).lower() in _FRAUD_WORDS for cell in column.cells[:1000])
    return int(
        is_binary and bool({*column.words} & _FRAUD_WORDS or words == {"y"} or has_fraud_values)
    )


def find_label(columns: list[Column]) -> Column | None:
    merits = {column: label_merit(column) for column in columns}
    best = [column for column, merit in merits.items() if 0 < merit == max(merits.values())]
    if len(best) > 1:
        raise UsageError(
            f"say which column is the label, with --label: {best[0].name} or {best[1].name}?"
        )
    return best[0] if best else None


def report_times(column: Column, spelling: Spelling) -> tuple[Instants, Spelling] | None:
    """A config has one spelling for both kinds of time, so it may gain a unit or a pattern."""
    if spelling.unit and column.numbers is not None and spelling.origin:
        own = [spelling]
    else:
        own = (
            [spelling]
            if spelling.pattern and spelling.read(column) is not None
            else spellings(column)
        )
    if not own:
        return None
    [first, *others] = own
    both = Spelling(*(a or b for a, b in zip(astuple(spelling), astuple(first), strict=True)))
    found = both.read(column)
    if others or found is None or not np.array_equal(found, first.read(column), equal_nan=True):  # type: ignore[arg-type]
        raise UsageError(
            f'{column.name} starts "{next(filter(None, column.cells))}", which is ambiguous or '
            "not spelled as the event time is: give --time-format, "
            "or write it like 2026-03-01T10:00:00Z"
        )
    return found, both


def join_labels(
    ids: Column, refers: Column, reports: Sample, event: EventTime, label_name: str | None
) -> JoinedLabels:
    others = [column for column in reports.columns if column is not refers]
    is_here = label_name and any(folded(label_name) == folded(column.name) for column in others)
    label = reports.named(label_name, "--label") if label_name and is_here else find_label(others)
    # The first row for each record says how long labels take.
    rows = {text: at for at, text in reversed(list(enumerate(refers.texts or ()))) if text}
    places = np.array([rows.get(text or "", -1) for text in ids.texts or ()])
    is_found = places >= 0
    if label is None and is_found.mean() > 0.5:
        raise UsageError(
            f"{reports.file} lists most of the records, so they cannot all be frauds: "
            "name its column of labels with --label"
        )
    cells = [(label.cells[at] if label else 1) if at >= 0 else None for at in places.tolist()]
    known = label.binary_labels if label else np.ones(1)
    are_exceptions = known is not None and bool(np.nanmean(known) > 0.5)
    cells = [
        0 if are_exceptions and at < 0 else cell for at, cell in zip(places, cells, strict=True)
    ]

    timed = {}
    for column in others:
        is_plain = column.numbers is None or not event.spelling.origin
        if (is_plain or _is_named_a_time(column)) and (
            read := report_times(column, event.spelling)
        ):
            instants = np.where(is_found, read[0][places], np.nan)
            if len(delays := (instants - event.instants)[~np.isnan(instants)]) and delays.max() > 0:
                timed[column] = (
                    bool({*column.words} & (REPORT_WORDS | _OPENING_WORDS)),
                    np.median(delays),
                    instants,
                    read[1],
                )
    joined = JoinedLabels(
        label.name if label else None,
        Column(label.name if label else "fraud", cells),
        None,
        None,
        event.spelling,
        are_exceptions,
    )
    if not timed:
        return joined
    # Failing a name, the latest, which cannot let a backtest see a label early.
    chosen = max(timed, key=lambda column: timed[column][:2])
    return replace(joined, times=timed[chosen][2], time_name=chosen.name, spelling=timed[chosen][3])


def _is_named_a_time(column: Column) -> bool:
    return bool({*column.words} & (TIME_WORDS | {"step"}))
