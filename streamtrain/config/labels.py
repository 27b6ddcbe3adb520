"""The config's `labels` section: the feeds that say which records are frauds."""

import zlib
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic.dataclasses import dataclass

from streamtrain.config.types import (
    STRICT,
    Envelope,
    Instant,
    TimeFormat,
    TimeUnit,
    TimeZone,
    TopicName,
    check_time_origin,
)

MAX_FEEDS = 8
UNLISTED = "kafka.label_topic"
"""The `stored_as` of a feed that began as the one feed of a config that listed none."""

FeedName = Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")]
Meaning = Literal["0", "1", "ignore"]


def _distinct_words(values: dict[str, Meaning]) -> dict[str, Meaning]:
    if len({word.strip().casefold() for word in values}) < len(values):
        raise ValueError("two of its values differ only in case; keep one")
    return values


LabelValues = Annotated[
    dict[str, Annotated[Meaning, BeforeValidator(str)]], AfterValidator(_distinct_words)
]


@dataclass(frozen=True, config=STRICT)
class FeedSettings:
    name: FeedName
    topic: TopicName | None = None
    id: str | None = None
    """The field with its record's id. Unset, this and the next two are the schema's."""
    time: str | None = None
    field: str | None = None
    values: LabelValues | None = None
    """What each value of `field` means. One that is not listed is rejected."""
    default: Annotated[int, Field(ge=0, le=1)] | None = None
    """The label of a record without `field`, as in a feed of disputes."""
    key: str | None = None
    """In a feed of a table's changes, the table's own primary key."""
    envelope: Envelope | None = None
    time_unit: TimeUnit | None = None
    """With the next two, how `time` is spelled, if not as the records' times are."""
    time_origin: Instant | None = None
    time_format: TimeFormat | None = None
    time_zone: TimeZone | None = None
    """Unset, it is the schema's."""
    stored_as: FeedName | None = None
    """The name that a renamed feed had when its first labels landed. They are ranked by it."""

    def __post_init__(self) -> None:
        check_time_origin(self.time_origin, self.time_unit)

    @property
    def number(self) -> int:
        """What its labels are marked with in the store. Those of no listed feed have 0."""
        if self.stored_as == UNLISTED:
            return 0
        return zlib.crc32((self.stored_as or self.name).encode()) or 1
