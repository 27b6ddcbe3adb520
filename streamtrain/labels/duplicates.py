"""Gives each row a key of its own, dropping those whose id has been seen."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtrain.records.keys import Keys, content_keys, mix, row_keys
from streamtrain.records.tables import event_times, labels, with_column


def distinct_rows(rows: pa.Table, known_keys: Keys) -> pa.Table:
    """Of the rows with one id, the earliest labelled one stands, unless its key is known.

    Rows without an id are all kept, since identical payments do happen.
    """
    keys = row_keys(rows)
    order = np.argsort(keys)
    if (np.diff(keys[order]) == 0).any():
        order = np.lexsort((content_keys(rows), event_times(rows), np.isnan(labels(rows)), keys))
    rows, keys = rows.take(order), keys[order]
    occurrence = (np.arange(len(keys)) - np.searchsorted(keys, keys)).astype(np.uint64)
    keys = mix(keys, occurrence)
    is_known = np.asarray(pc.is_in(keys, pa.array(known_keys)))
    is_repeat = np.asarray(rows["id"].is_valid()) & ((occurrence > 0) | is_known)
    return with_column(rows, "key", keys).filter(~is_repeat)
