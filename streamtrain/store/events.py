"""What is known of an id: each copy of its record, and each label that was reported for it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.records.keys import id_keys
from streamtrain.records.outcome_sources import NOT_TOLD, REPORTED_OUTCOME, SERVED_ACTION
from streamtrain.records.tables import event_times, labels, plain_labels, with_column, with_order
from streamtrain.store.sorted_files import concatenated

REPORTED, COPY, DECLINED_COPY, APPROVED_COPY, BLOCKED_COPY, ALLOWED_COPY = range(6)
"""The kinds of event. A copy of a record may say what its issuer answered, or what was served."""
BLOCKED_DECISION, ALLOWED_DECISION = range(6, 8)
"""Only a report of an outcome has these kinds, if it is from the decision topic."""
_COPY_KINDS = np.array(
    [[DECLINED_COPY, COPY], [BLOCKED_COPY, ALLOWED_COPY], [DECLINED_COPY, APPROVED_COPY]]
)
"""By its `outcome_source`, and by whether it went through."""
_FIRST_OUTCOME_FEED = 2**32 - 8
"""A stream's word on an outcome is kept as a report with no label. Its feed is this and a kind."""

_FIELDS = [("key", "<u8"), ("time", "<i8"), ("sent_at", "<i8"), ("offset", "<i8")]
_FIELDS += [("entry", "<u4"), ("label", "<f4")]
OF_A_FEED = [("feed", "<u4"), ("source", "<u4"), ("stated", "<i8")]
"""As records.label_parser has them."""
_LAST = [("kind", "<u4"), ("check", "<u4")]

EVENT = np.dtype([*_FIELDS, *OF_A_FEED, *_LAST])
"""A copy's label is NaN if it carries none."""
SHORT_EVENT = np.dtype([*_FIELDS, *_LAST])
"""The store keeps events so where they are of no feed, as copies are."""

Events = NDArray[Any]


def joined(parts: Iterable[Events]) -> Events:
    return concatenated(parts, EVENT)


def events_of(table: pa.Table, entry: int = 0) -> Events:
    """An event for each row with an id, in a table of records or one of labels."""
    if table["id"].null_count:
        table = table.filter(table["id"].is_valid())
    events = np.zeros(table.num_rows, EVENT)
    events["key"], events["time"] = id_keys(table), event_times(table)
    events["entry"] = table["entry"] if "entry" in table.column_names else entry
    events["label"] = labels(table)
    if "observed" in table.column_names:
        events["kind"] = _kinds_of(table)
        events["sent_at"], events["offset"] = table["sent_at"], table["offset"]
    events["stated"] = events["time"]
    for name in (
        ("feed", "source", "stated", "sent_at", "offset") if "feed" in table.column_names else ()
    ):
        events[name] = table[name]
    return events


def _kinds_of(rows: pa.Table) -> NDArray[np.int64]:
    return np.asarray(_COPY_KINDS[rows["outcome_source"], np.asarray(rows["observed"], int)])


def outcome_reports(events: pa.Table, are_decisions: bool = False) -> pa.Table:
    """What a stream's events say of their payments' outcomes, as rows of a file of labels."""
    events = events.filter(np.asarray(events["outcome_source"]) != NOT_TOLD)
    unknown = np.full(len(events), np.nan, np.float32)
    reports = plain_labels(
        pa.table([events["time"], events["id"], unknown], ["time", "id", "label"])
    )
    kinds = _kinds_of(events) + (BLOCKED_DECISION - BLOCKED_COPY) * are_decisions
    reports = with_column(reports, "feed", (_FIRST_OUTCOME_FEED + kinds).astype("u4"))
    return with_order(reports, events["sent_at"], events["offset"])


def is_an_outcome(feeds: Any) -> NDArray[np.bool_]:
    return np.asarray(np.asarray(feeds) >= _FIRST_OUTCOME_FEED)


def is_a_decision(events: Events) -> NDArray[np.bool_]:
    return np.asarray(events["feed"] >= _FIRST_OUTCOME_FEED + BLOCKED_DECISION)


def without_outcomes(events: Events) -> Events:
    return events.compress(~is_an_outcome(events["feed"]))


def outcomes_told(events: Events) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Each event's `outcome_source`, and whether by that its payment went through."""
    is_outcome = is_an_outcome(events["feed"])
    kinds = np.where(is_outcome, events["feed"].astype(int) - _FIRST_OUTCOME_FEED, events["kind"])
    sources = np.array([NOT_TOLD] * 2 + [REPORTED_OUTCOME] * 2 + [SERVED_ACTION] * 4)[kinds]
    return sources, ~np.isin(kinds, (DECLINED_COPY, BLOCKED_COPY, BLOCKED_DECISION))


def as_type(events: Events, kind: np.dtype[Any]) -> Events:
    """Between `EVENT` and `SHORT_EVENT`, or from any records with those fields."""
    if events.dtype == kind:
        return events
    found, names = np.zeros(len(events), kind), set(kind.names or ())
    if "stated" in names:
        found["stated"] = events["time"]
    for name in names.intersection(events.dtype.names or ()):
        found[name] = events[name]
    return found
