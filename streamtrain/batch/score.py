"""Scores a file or a table with one version, a part at a time."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streamtrain.boosting.model import Model, Scores
from streamtrain.records.files.reader import RecordFile


def scores_by_part(records: RecordFile, model: Model) -> Iterator[Scores]:
    """A score for every row, in order. It is NaN for a row that is rejected or deleted."""
    classes = len(model.encoding.schema.classes)
    for table, rows, _ in records.chunks():
        scores = np.full((len(rows), classes) if classes else len(rows), np.nan, np.float32)
        if table:
            scores[np.asarray(table["row"]) - rows.start] = model.score_rows(table)
        yield scores


def nullable(scores: Scores) -> pa.Array:
    """Scores as a column, with null for NaN."""
    exact = scores.astype(np.float64)
    if exact.ndim == 1:
        return pa.array(exact, from_pandas=True)
    is_null = np.isnan(exact[:, 0])
    ends = np.cumsum(np.r_[0, ~is_null * exact.shape[1]])
    return pa.ListArray.from_arrays(ends, exact[~is_null].ravel(), mask=pa.array(is_null))


def write_scores(records: RecordFile, model: Model, version: int, out: Path) -> None:
    """`out` appears only once it is whole."""
    kind = pa.list_(pa.float64()) if model.encoding.schema.classes else pa.float64()
    layout = pa.schema({"score": kind, "version": pa.int64()})
    with tempfile.TemporaryDirectory(dir=out.parent) as folder:
        with pq.ParquetWriter(partial_file := Path(folder, out.name), layout) as writer:
            for column in map(nullable, scores_by_part(records, model)):
                versions = pc.if_else(column.is_valid(), version, None)
                writer.write_table(pa.table([column, versions], schema=layout))
        partial_file.replace(out)
