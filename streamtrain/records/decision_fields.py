"""What a record of the decision topic has. The process that writes them imports little else."""

FIELDS = (
    "id",
    "time",  # the payment's own, so that a window knows its decisions however fast it is replayed
    "version",
    "score",
    "action",  # with the next two, null if the server only scores
    "decided_by",
    "pass_chance",
    "rules",  # every one that matched, whether or not it decided
    "lacked",
)

_Names = tuple[str, ...]
Served = tuple[str, int, int, float, str | None, str | None, float | None, _Names, _Names, int]
"""Those fields, and the wall time of the decision. A plain tuple costs a request least."""
