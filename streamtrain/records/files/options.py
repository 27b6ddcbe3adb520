"""How a user says that their files are written. Every command that reads one takes these."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from connectors.errors import UsageError
from streamtrain.config.settings import MAX_REJECTED_SHARE
from streamtrain.config.types import Envelope
from streamtrain.errors import ConfigError, suggestion
from streamtrain.records.feeds import Feed
from streamtrain.records.files.formats import DataFile, DataTable
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import label_schema_of, stream_schema_of
from streamtrain.records.streams import Stream

_NAMED = re.compile(r"([\w.-]+)=(.+)")

Source = Path | DataFile | DataTable


LabelSource = tuple[str | None, Source]
"""With the name of its feed, if the user gave one."""


def named_paths(given: Sequence[str] | None) -> list[tuple[str | None, Path]]:
    """From FILE or NAME=FILE. A path may have = in it too, as a warehouse's partition does."""
    found = (None if Path(text).exists() else _NAMED.fullmatch(text) for text in given or ())
    return [
        (named[1], Path(named[2])) if named else (None, Path(text))
        for named, text in zip(found, given or (), strict=True)
    ]


@dataclass(frozen=True)
class FileOptions:
    """How a file is written, where its content cannot show that.

    >>> from pathlib import Path
    >>> from streamtrain import FileOptions, load_config, load_model
    >>> model = load_model(load_config("config.yaml"))
    >>> lines = [";".join(model.features), "12,50;café;true;;40;1"]
    >>> _ = Path("paris.csv").write_text("\\n".join(lines), "cp1252")
    >>> model.score("paris.csv", FileOptions(encoding="cp1252", decimal_comma=True)).shape
    (1,)
    """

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
        source: Source,
        schema: Schema,
        labels: Sequence[LabelSource] = (),
        needs_times: bool = True,
        events: Sequence[LabelSource] = (),
    ) -> RecordFile:
        schema = msgspec.structs.replace(schema, envelope=self.envelope or schema.envelope)
        if labels and not schema.id:
            raise ConfigError("schema.id: name the field by which labels are joined to records")
        reports = []
        for (_, place), feed in zip(labels, _feeds_for(labels, schema.feeds), strict=True):
            own = msgspec.structs.replace(feed, envelope=self.label_envelope or feed.envelope)
            reports.append(self._file(place, label_schema_of(schema, own)))
        streams = zip(events, _streams_for(events, schema.streams), strict=True)
        return replace(
            self._file(source, schema),
            needs_times=needs_times,
            labels=tuple(reports),
            events=tuple(
                self._file(place, stream_schema_of(schema, own)) for (_, place), own in streams
            ),
        )

    def _file(self, source: Source, schema: Schema) -> RecordFile:
        file = DataFile(source, self.encoding) if isinstance(source, Path) else source
        return RecordFile(file, schema, self.comma_is_decimal, self.max_rejected)


def _feeds_for(labels: Sequence[LabelSource], feeds: Sequence[Feed]) -> list[Feed]:
    """Files without names go to the feeds that have none, in order. One feed takes them all."""
    by_name, named = {feed.name: feed for feed in feeds}, [name for name, _ in labels if name]
    if len(feeds) == 1 and not (named and feeds[0].name):
        return [feeds[0]] * len(labels)
    if unknown := [name for name in named if name not in by_name]:
        raise UsageError(
            f"--labels: no feed is called {unknown[0]}; {suggestion(unknown[0], by_name)}"
        )
    free = [feed for feed in reversed(feeds) if feed.name not in named]
    if len(labels) - len(named) > len(free):
        raise UsageError(
            f"--labels: say which feed each file is of, as in --labels {feeds[0].name}=FILE"
        )
    return [by_name[name] if name else free.pop() for name, _ in labels]


def _streams_for(events: Sequence[LabelSource], streams: Sequence[Stream]) -> list[Stream]:
    by_name = {stream.name: stream for stream in streams}
    if events and not streams:
        raise UsageError("--events: the config has no streams; list that one under streams")
    chosen = []
    for name, _ in events:
        if not name and len(streams) > 1:
            raise UsageError(
                f"--events: say which stream each file is of, as in --events {streams[0].name}=FILE"
            )
        if name and name not in by_name:
            raise UsageError(f"--events: no stream is called {name}; {suggestion(name, by_name)}")
        chosen.append(by_name[name] if name else streams[0])
    return chosen
