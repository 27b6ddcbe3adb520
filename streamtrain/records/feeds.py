"""A feed of labels, as the parser reads it."""

import math
from collections.abc import Mapping

import msgspec

from streamtrain.config.labels import FeedSettings, Meaning
from streamtrain.config.settings import Config
from streamtrain.config.types import Envelope, TimeUnit
from streamtrain.records.times import iso

Words = tuple[tuple[str, int | None], ...]
"""The values of a label's field, each with its label, or None if it says nothing."""


class Feed(msgspec.Struct, frozen=True):
    """Labels that come apart from their records, with all that the config leaves unsaid."""

    name: str = ""
    """Empty for the one feed of a config that lists none."""
    number: int = 0
    topic: str | None = None
    id: str | None = None
    time: str | None = None
    field: str | None = None
    values: Words = ()
    default: int | None = None
    key: str | None = None
    envelope: Envelope = "none"
    spelling: tuple[TimeUnit | None, str | None, str | None] = (None, None, None)
    """The unit, origin and format of its times."""
    stored_as: str | None = None
    zone: str | None = None

    @classmethod
    def all_of(cls, config: Config) -> tuple["Feed", ...]:
        kafka, schema = config.kafka, config.schema
        short = cls(
            topic=kafka.label_topic if kafka else None,
            id=schema.label_id or schema.id,
            time=schema.label_time,
            field=schema.label,
            values=words_of(schema.label_values),
            default=schema.label_default,
            envelope=kafka.label_envelope if kafka else "none",
            spelling=(schema.time_unit, schema.time_origin, schema.time_format),
            zone=schema.time_zone,
        )
        return tuple(map(short._under, config.labels)) or (short,)

    def setting(self, key: str) -> str:
        """What a message calls one of its keys."""
        if self.name:
            return f"the {key} of the feed {self.name}"
        section = "kafka" if key in ("topic", "envelope") else "schema"
        return "schema.label" if key == "field" else f"{section}.label_{key}"

    def record(self, record_id: str, label: float, time: int, config: Config) -> dict[str, object]:
        """A flat record that it reads as this label. With NaN, the record gives none."""
        fields = {self.id: record_id, self.time: iso(time)} | self._spelled(label, config)
        return {name: value for name, value in fields.items() if name}

    def _spelled(self, label: float, config: Config) -> dict[str | None, object]:
        if math.isnan(label):
            return {}
        if config.task != "binary":
            classes = config.schema.classes
            return {self.field: classes[int(label)] if classes else label}
        words = [word for word, meaning in self.values if meaning == label]
        # With none, the label can only have been the feed's default.
        return {self.field: next(iter(words), None) if self.values else int(label)}

    def _under(self, given: FeedSettings) -> "Feed":
        spelling = (given.time_unit, given.time_origin, given.time_format)
        return Feed(
            name=given.name,
            number=given.number,
            topic=given.topic,
            id=given.id or self.id,
            time=given.time or self.time,
            field=given.field or self.field,
            values=words_of(given.values) or (() if given.field else self.values),
            default=given.default,
            key=given.key,
            envelope=given.envelope or self.envelope,
            spelling=spelling if any(spelling) else self.spelling,
            stored_as=given.stored_as,
            zone=given.time_zone or self.zone,
        )


def words_of(values: Mapping[str, Meaning] | None) -> Words:
    meanings = {"0": 0, "1": 1, "ignore": None}
    return tuple((word, meanings[meaning]) for word, meaning in (values or {}).items())
