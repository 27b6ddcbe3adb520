"""Tables as Parquet. Landed rows are in groups, so that a late label reads little but its row."""

import math
import zlib
from collections.abc import Callable, Sequence

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamtrain.store import older_formats
from streamtrain.store.formats import FORMAT, check_format

_FORMAT_KEY = b"streamtrain.format"
# More groups would slow ingest, and smaller ones would be mostly footer.
_USUAL_GROUPS, _LEAST_GROUP_ROWS = 8, 256
# Only a merged file is large enough for this.
_MOST_GROUP_ROWS = 16_384

ReadRanges = Callable[[Sequence[int], Sequence[int]], bytes]


class Footer(msgspec.Struct, frozen=True, array_like=True):
    start: int
    end: int
    crc: int

    @classmethod
    def of(cls, content: bytes) -> "Footer":
        start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
        return cls(start, len(content), zlib.crc32(content[start:]))


def to_parquet(table: pa.Table, by_time: bool = False) -> bytes:
    sink = pa.BufferOutputStream()
    group_rows = min(math.ceil(len(table) / _USUAL_GROUPS), _MOST_GROUP_ROWS)
    pq.write_table(
        table.replace_schema_metadata({_FORMAT_KEY: str(FORMAT)}),
        sink,
        row_group_size=max(group_rows, _LEAST_GROUP_ROWS) if by_time else None,
        # Dictionaries and other statistics cost most of the writing time, and save nothing here.
        use_dictionary=False,
        write_statistics=["time"] if by_time else False,
        write_page_checksum=by_time,
    )
    return bytes(sink.getvalue().to_pybytes())


def from_parquet(content: bytes, path: str) -> pa.Table:
    return _checked(pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False), path)


def groups_at(times: Sequence[int], footer: Footer, read: ReadRanges, path: str) -> pa.Table | None:
    """The row groups that could hold these times. None if what was read is damaged."""
    content = np.zeros(footer.end, np.uint8)  # only the pages that are filled take memory

    def fill(start: int, end: int) -> None:
        content[start:end] = np.frombuffer(read([start], [end]), np.uint8)

    fill(footer.start, footer.end)
    if zlib.crc32(content[footer.start :].data) != footer.crc:
        return None
    source = pa.BufferReader(pa.py_buffer(content))
    file = pq.ParquetFile(source, page_checksum_verification=True)
    groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
    starts = [*(group.column(0).data_page_offset for group in groups), footer.start]
    chosen, column, in_order = [], file.schema.names.index("time"), np.sort(times)
    for at, group in enumerate(groups):
        span = group.column(column).statistics
        if np.searchsorted(in_order, span.min_raw) < np.searchsorted(
            in_order, span.max_raw, "right"
        ):
            fill(starts[at], starts[at + 1])
            chosen.append(at)
    try:
        return _checked(file.read_row_groups(chosen, use_threads=False), path)
    except (OSError, pa.ArrowException):
        return None


def _checked(table: pa.Table, path: str) -> pa.Table:
    found = int(table.schema.metadata[_FORMAT_KEY])
    check_format(found, path)
    table = table.replace_schema_metadata()
    return older_formats.table(table, found)
