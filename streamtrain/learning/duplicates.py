"""Gives each row a key of its own, dropping those whose id has been seen."""

import numpy as np
import pyarrow as pa

from streamtrain.learning.reservoir import with_keys
from streamtrain.records.keys import Keys, content_keys, mix, row_keys
from streamtrain.records.tables import event_times, labels


def distinct_rows(rows: pa.Table, known_keys: Keys) -> pa.Table:
    """Of the rows with one id, the earliest labelled one stands, unless its key is known.

    Rows without an id are all kept, since identical payments do happen.
    """
    keys = row_keys(rows)
    order = np.lexsort((content_keys(rows), event_times(rows), np.isnan(labels(rows)), keys))
    rows, keys = rows.take(order), keys[order]
    occurrence = (np.arange(len(keys)) - np.searchsorted(keys, keys)).astype(np.uint64)
    keys = mix(keys, occurrence)
    is_repeat = np.asarray(rows["id"].is_valid()) & ((occurrence > 0) | np.isin(keys, known_keys))
    return with_keys(rows, keys).filter(~is_repeat)
