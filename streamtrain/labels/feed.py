"""A file of labels, matched by id with the records of another file as those are read."""

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from connectors.errors import DataFileError
from streamtrain.config.settings import Config
from streamtrain.errors import ConfigError
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.json_text import shown
from streamtrain.records.keys import id_keys
from streamtrain.records.tables import LABELS, TIME, event_times, labels, with_column
from streamtrain.records.times import EARLIEST, NEVER


class LabelCounts(msgspec.Struct, frozen=True):
    rows: int
    unmatched: int
    """Labels that found no record."""
    rejected: int
    rejections: list[str]

    def lines(self) -> list[str]:
        found = [f"{self.unmatched:,} of {self.rows:,} labels found no record."]
        return found + [f"{self.rejected:,} labels were rejected:", *self.rejections] * bool(
            self.rejected
        )


class LabelFeed:
    def __init__(self, file: RecordFile, config: Config) -> None:
        self._file = file
        empty = LABELS.append(pa.field("row", pa.int64())).empty_table()
        self._reports = reports = pa.concat_tables([empty, *file.tables()])
        if config.task == "binary" and not config.window.unlabelled and labels(reports).all():
            raise ConfigError(
                f"window.unlabelled: {file.file} has only frauds; set this to negative, "
                "so that a record with no label counts as a good one"
            )
        self._keys, self._places = np.unique(id_keys(reports), return_inverse=True)
        self._record_times = np.full(len(self._keys), NEVER)

    def meet(self, rows: pa.Table) -> NDArray[np.bool_]:
        """Notes these records, and says which of them have a label here."""
        keys = id_keys(rows)
        at = np.searchsorted(self._keys, keys)
        is_found = at < len(self._keys)
        is_found[is_found] = self._keys[at[is_found]] == keys[is_found]
        np.minimum.at(self._record_times, at[is_found], event_times(rows)[is_found])
        return is_found

    def reports(self, with_unmatched: bool = False) -> pa.Table:
        """Once every record has been met. A label with no time of its own takes its record's."""
        given, own = event_times(self._reports), self._record_times[self._places]
        # Each in turn a microsecond later, so that the last in the file stands.
        order = np.argsort(self._places, kind="stable")
        turns = np.empty(len(order), np.int64)
        turns[order] = np.arange(len(order)) - np.searchsorted(
            self._places[order], self._places[order]
        )
        is_timed = given >= EARLIEST
        known = pa.array(np.where(is_timed, given, own + turns), TIME)
        is_kept = (own < NEVER) | (is_timed & with_unmatched)
        return with_column(self._reports, "time", known).select(LABELS.names).filter(is_kept)

    def counts(self) -> LabelCounts:
        file, unmatched = self._file, int((self._record_times[self._places] == NEVER).sum())
        if unmatched and unmatched == len(self._reports):
            raise DataFileError(
                f"none of the {unmatched:,} labels in {file.file} found a record: check that its "
                f"{file.schema.id}, such as {shown(self._reports['id'][0].as_py())}, is what "
                "schema.id holds, or name another column in schema.label_id"
            )
        return LabelCounts(file.rows, unmatched, file.rejected, file.first_rejections)


def no_labels(records: RecordFile) -> DataFileError:
    return DataFileError(
        f"{records.file} has no row with a {records.schema.label}: "
        "check schema.label, or if the labels are in another file, pass that with --labels"
    )
