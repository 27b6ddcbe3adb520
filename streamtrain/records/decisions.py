"""How the trainer reads the decision topic: as a stream that follows the payments."""

from msgspec.structs import replace

from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import stream_schema_of
from streamtrain.records.streams import Stream

DECISIONS = "(decisions)"
"""The name that they are landed under. No stream of a config can have it."""
SERVED_COLUMNS = ("served_score", "served_version", "pass_chance")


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
        stream_schema_of(payments, stream),
        served_score="score",
        served_version="version",
        pass_chance="pass_chance",
        also_kept=("decided_by", "rules", "lacked"),
    )
