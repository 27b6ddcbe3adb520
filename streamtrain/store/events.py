"""What is known of an id: each copy of its record, and each label that was reported for it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.records.keys import id_keys
from streamtrain.records.tables import event_times, labels
from streamtrain.store.sorted_files import concatenated

REPORTED, COPY, UNOBSERVED_COPY = range(3)
"""The kinds of event. The last is a copy of a record whose outcome could not be seen."""

EVENT = np.dtype(
    [
        ("key", "<u8"),
        ("time", "<i8"),
        ("sent_at", "<i8"),
        ("offset", "<i8"),
        ("entry", "<u4"),
        ("label", "<f4"),
        ("kind", "<u4"),
        ("check", "<u4"),
    ]
)
"""As it is stored in the index. A copy's label is NaN if it carries none."""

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
        events["kind"] = np.where(np.asarray(table["observed"]), COPY, UNOBSERVED_COPY)
        events["sent_at"], events["offset"] = table["sent_at"], table["offset"]
    return events
