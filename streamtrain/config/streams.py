"""The config's `streams` section: further topics, such as logins or the issuer's answers."""

from dataclasses import field
from typing import Annotated

from pydantic import Field
from pydantic.dataclasses import dataclass

from streamtrain.config.outcomes import outcome_expression
from streamtrain.config.types import (
    STRICT,
    Envelope,
    Instant,
    KeyFields,
    NameOrNames,
    TimeFormat,
    TimeUnit,
    TimeZone,
    TopicName,
    check_time_origin,
)

MAX_STREAMS = 32


@dataclass(frozen=True, config=STRICT)
class StreamSettings:
    """A stream either follows a payment and takes its keys, or has `entities` of its own."""

    name: Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")]
    topic: TopicName | None = None
    time: NameOrNames | None = None
    """Unset, it is called what the payments' time is."""
    id: str | None = None
    """The event's own id, which tells duplicates."""
    payment: str | None = None
    """The field with the id of the payment that the event is about."""
    entities: dict[str, KeyFields] = field(default_factory=dict)
    """For some of `schema.entities`, the fields that have their keys in this stream."""
    outcome_observed: str | None = None
    """A field or CEL that says whether the payment went through."""
    served_action: str | None = None
    """The field with the action that the payment was served."""
    envelope: Envelope = "none"
    time_unit: TimeUnit | None = None
    """With the next two, how `time` is spelled, if not as the payments' times are."""
    time_origin: Instant | None = None
    time_format: TimeFormat | None = None
    time_zone: TimeZone | None = None
    """Unset, it is the schema's."""

    def __post_init__(self) -> None:
        if bool(self.payment) == bool(self.entities):
            raise ValueError(
                f"give {self.name} either payment, the field with the id of the payment that it "
                "follows, or entities, the fields with its own keys"
            )
        if self.tells_outcomes and not self.payment:
            raise ValueError(
                f"only a stream that follows a payment has its outcome; {self.name} "
                "needs payment in place of entities"
            )
        check_time_origin(self.time_origin, self.time_unit)
        outcome_expression(self.outcome_observed)

    @property
    def tells_outcomes(self) -> bool:
        return bool(self.outcome_observed or self.served_action)
