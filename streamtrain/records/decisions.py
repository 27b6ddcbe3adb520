"""A record of the decision topic: servers write it, and the trainer reads it as a stream."""

import msgspec
from msgspec.structs import replace

from streamtrain.records.schema import Schema
from streamtrain.records.streams import Stream

DECISIONS = "(decisions)"
"""The name that they are landed under. No stream of a config can have it."""
SERVED_COLUMNS = ("served_score", "served_version", "pass_chance")


class Decision(msgspec.Struct):
    id: str
    time: str
    """The payment's own, so that a window knows its decisions however fast it is replayed."""
    version: int
    score: float
    action: str | None = None
    """None if the server only scores."""
    decided_by: str | None = None
    pass_chance: float | None = None
    rules: tuple[str, ...] = ()
    """Every rule that matched, whether or not it decided."""
    lacked: tuple[str, ...] = ()


def decision_schema(payments: Schema) -> Schema:
    stream = Stream(
        name=DECISIONS,
        topic=None,
        time="time",
        id=None,
        payment="id",
        keys=(),
        outcome_observed=None,
        served_action="action",
        envelope="none",
        spelling=(None, None, None),
    )
    return replace(
        payments.for_stream(stream),
        served_score="score",
        served_version="version",
        pass_chance="pass_chance",
        also_kept=("decided_by", "rules", "lacked"),
    )
