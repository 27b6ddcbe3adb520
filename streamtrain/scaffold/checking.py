"""Tries an inferred config on the files that it came from, with the readers that commands use."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from connectors.errors import DataFileError, UsageError
from streamtrain.config.settings import MAX_REJECTED_SHARE
from streamtrain.errors import ConfigError
from streamtrain.records.files.reader import RecordFile

_CHUNKS_TRIED = 6


def check_files(records: RecordFile) -> Iterator[str]:
    """Gives a note for each file with a few rejected rows, and raises for one with many."""
    for file in (records, *records.labels, *records.events):
        tried = replace(file, max_rejected_share=1)
        try:
            for _ in islice(tried.chunks(), _CHUNKS_TRIED):
                pass
        except (ConfigError, DataFileError) as error:
            raise UsageError(f"the inferred config cannot read {file.file}: {error}") from None
        count = f"{tried.rejected:,} of the first {tried.rows:,} rows of {file.file}"
        if tried.rejects_over(MAX_REJECTED_SHARE):
            heading = (
                f"the inferred config would reject {count}: "
                "mend them, or name other columns with --time, --id or --label"
            )
            raise UsageError("\n  ".join([heading, *tried.first_rejections[:3]]))
        if tried.rejected:
            yield f"this config rejects {count}, such as {tried.first_rejections[0]}"
