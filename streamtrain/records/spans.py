"""Spans of event time, such as those that an operator has excluded."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.records.tables import event_times

Spans = Sequence[tuple[int, int]]
"""Each has its start, and not its end."""


def overlap(starts: Any, length: int, spans: Spans) -> NDArray[np.bool_]:
    """Which of the stretches of that length, such as windows, meet a span."""
    found = np.zeros(len(starts), bool)
    for start, end in spans:
        found |= (start < np.asarray(starts) + length) & (np.asarray(starts) < end)
    return found


def in_spans(times: NDArray[np.int64], spans: Spans) -> NDArray[np.bool_]:
    return overlap(times, 1, spans)


def is_excluded(rows: pa.Table, exclusions: Spans) -> NDArray[np.bool_]:
    return in_spans(event_times(rows), exclusions)
