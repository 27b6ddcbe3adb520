"""How a user says that their files are written. Every command that reads one takes these."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from connectors.errors import UsageError
from streamtrain.config.settings import MAX_REJECTED_SHARE
from streamtrain.config.types import Envelope
from streamtrain.errors import ConfigError
from streamtrain.records.files.formats import DataFile, DataTable
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.schema import Schema


@dataclass(frozen=True)
class FileOptions:
    encoding: str = "utf-8"
    decimal_comma: bool = False
    thousands_comma: bool = False
    max_rejected: float = MAX_REJECTED_SHARE
    envelope: Envelope | None = None
    """Unset, this and the next are the config's."""
    label_envelope: Envelope | None = None

    def __post_init__(self) -> None:
        if self.decimal_comma and self.thousands_comma:
            raise UsageError("give --decimal-comma or --thousands-comma, not both")

    @property
    def comma_is_decimal(self) -> bool | None:
        return self.decimal_comma or (False if self.thousands_comma else None)

    def records(
        self,
        source: Path | DataTable,
        schema: Schema,
        labels: Path | DataTable | None = None,
        needs_times: bool = True,
    ) -> RecordFile:
        schema = msgspec.structs.replace(
            schema,
            envelope=self.envelope or schema.envelope,
            label_envelope=self.label_envelope or schema.label_envelope,
        )
        if labels is not None and not schema.id:
            raise ConfigError("schema.id: name the field by which labels are joined to records")
        file = DataFile(source, self.encoding) if isinstance(source, Path) else source
        reports = None if labels is None else self.records(labels, schema.for_labels())
        return RecordFile(
            file, schema, self.comma_is_decimal, self.max_rejected, needs_times, reports
        )
