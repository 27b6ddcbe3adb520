"""Splits rows by the values of `schema.segments`, into a bounded number of parts."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.records.schema import segment_column
from streamtrain.records.tables import feature_columns
from streamtrain.store.commits.measurements import Quality, Segments

MOST_VALUES = 20
OTHER, MISSING = "(other)", "(missing)"
_LONGEST_VALUE = 64

SegmentValues = Mapping[str, Sequence[str]]


def commonest(rows: pa.Table, fields: Sequence[str]) -> SegmentValues:
    """The rows must have their segments among their features, as sampled ones do."""
    found = {}
    for name in fields:
        counts = pc.value_counts(_values(rows, name)).to_pylist()
        in_order = sorted(counts, key=lambda each: (-each["counts"], each["values"]))
        found[name] = [each["values"] for each in in_order if each["values"] != OTHER][:MOST_VALUES]
    return found


def parts_of(
    rows: pa.Table, values: SegmentValues
) -> Iterator[tuple[tuple[str, str], NDArray[np.bool_]]]:
    """For each field and value that any row has, which rows do."""
    for name, listed in values.items():
        found = pc.index_in(_values(rows, name), pa.array(listed, pa.string()))
        places = np.asarray(found.fill_null(len(listed)))
        for at in np.unique(places).tolist():
            yield (name, [*listed, OTHER][at]), places == at


def by_field(qualities: Mapping[tuple[str, str], Quality]) -> Segments:
    found: Segments = {}
    for (name, value), quality in sorted(
        qualities.items(), key=lambda item: (-item[1].rows, item[0])
    ):
        if quality.rows:
            found.setdefault(name, {})[value] = quality
    return found


def _values(rows: pa.Table, name: str) -> pa.ChunkedArray:
    column = feature_columns(rows)[segment_column(name)]
    return pc.utf8_slice_codeunits(column, 0, _LONGEST_VALUE).fill_null(MISSING)
