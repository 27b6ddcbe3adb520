"""The files of further streams, beside a file of payments."""

import warnings
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from connectors.errors import DataFileError
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.key_sets import is_among
from streamtrain.records.keys import Keys, id_keys
from streamtrain.records.tables import with_order


def stream_tables(records: RecordFile) -> Iterator[tuple[str, pa.Table]]:
    """Each stream's name with some of its events. Of two at one instant, the later row is later."""
    given = {file.schema.stream.name for file in records.events if file.schema.stream}
    for stream in records.schema.streams:
        if stream.name not in given:
            warnings.warn(
                f"the stream {stream.name} was given no file, so its aggregates are missing and "
                f"it tells no outcome: pass --events {stream.name}=FILE",
                stacklevel=1,
            )
    before = 0
    for file in records.events:
        assert file.schema.stream is not None
        for events in filter(len, file.tables()):
            offsets = np.asarray(events["row"]) + before
            yield file.schema.stream.name, with_order(events, 0, offsets)
        before += file.rows
        if file.rejected:
            heading = f"{file.rejected:,} of the {file.rows:,} events in {file.file} were rejected:"
            warnings.warn("\n  ".join([heading, *file.first_rejections]), stacklevel=1)


class FollowerCheck:
    """Refuses a stream none of whose events finds a payment. Its aggregates would all be 0."""

    def __init__(self, records: RecordFile) -> None:
        self._fields = {s.name: s.payment for s in records.schema.streams if s.payment}
        self._ids: dict[str, list[Keys]] = {}

    def note(self, name: str, events: pa.Table) -> None:
        if name in self._fields:
            self._ids.setdefault(name, []).append(id_keys(events))

    def check(self, payments: Keys) -> None:
        for name, ids in self._ids.items():
            if not is_among(np.concatenate(ids), payments).any():
                raise DataFileError(
                    f"no event of the stream {name} found its payment: check that its "
                    f"{self._fields[name]} is what schema.id holds, or name another field"
                )
