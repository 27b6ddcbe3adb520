"""Parsed records as an Arrow table, with the columns time, id, label and features."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.records.parser import Record
from streamtrain.records.schema import Schema


def to_table(records: Sequence[Record], schema: Schema) -> pa.Table:
    columns = list(zip(*(record.features for record in records), strict=True))
    features = [
        pa.array(column, pa.string() if name in schema.categorical else pa.float32())
        for name, column in zip(
            schema.features, columns or [()] * len(schema.features), strict=True
        )
    ]
    return pa.table(
        {
            "time": pa.array([record.time for record in records], pa.timestamp("us", "UTC")),
            "id": pa.array([record.id for record in records], pa.string()),
            "label": pa.array([record.label for record in records], pa.float32()),
            # Nested, so that no feature's name can clash with a column of ours.
            "features": pa.StructArray.from_arrays(features, schema.features),
        }
    )


def event_times(rows: pa.Table) -> NDArray[np.int64]:
    return np.asarray(rows["time"].cast(pa.int64()), np.int64)


def labels(rows: pa.Table) -> NDArray[np.float32]:
    """NaN where a row is unlabelled."""
    return np.asarray(rows["label"], np.float32)


def feature_columns(rows: pa.Table) -> dict[str, pa.ChunkedArray]:
    names = [field.name for field in rows.schema.field("features").type]
    return dict(zip(names, rows["features"].flatten(), strict=True))
