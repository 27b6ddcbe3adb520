"""The verdict log: who called which payment a fraud or good, and whether Kafka has that.

The model learns a verdict from its feed's topic. This log settles which of two analysts came first.
It is apart from the commit log, where each entry would make a running step start again.
"""

from itertools import islice

import msgspec
from msgspec.structs import replace

from streamtrain.store import paths
from streamtrain.store.backends import Store
from streamtrain.store.log import Log, Logged, LogState, Repair

VERDICTS_KEPT = 20_000
"""In the state. An older one is known by the label that it has become."""


class VerdictGiven(msgspec.Struct, frozen=True, tag="verdict"):
    payment: int
    """The keyed hash of its id."""
    is_fraud: bool
    time: int
    """The time that its label has."""
    by: str


class VerdictSent(msgspec.Struct, frozen=True, tag="sent"):
    payment: int
    number: int
    """Of the entry that gave it."""


class AnalystVerdict(msgspec.Struct, frozen=True):
    number: int
    is_fraud: bool
    time: int
    by: str
    given_at: int
    """By the wall clock."""
    is_sent: bool = False

    @property
    def word(self) -> str:
        return "fraud" if self.is_fraud else "good"


VerdictEntry = VerdictGiven | VerdictSent


class VerdictState(LogState, frozen=True):
    standing: dict[int, AnalystVerdict] = msgspec.field(default_factory=dict)
    """Each payment's latest, by the hash of its id, oldest first."""

    def after(self, logged: Logged[VerdictEntry]) -> "VerdictState":
        entry, standing = logged.entry, dict(self.standing)
        if isinstance(entry, VerdictGiven):
            standing.pop(entry.payment, None)
            standing[entry.payment] = AnalystVerdict(
                logged.number, entry.is_fraud, entry.time, entry.by, logged.wall_time
            )
            for payment in list(islice(standing, max(len(standing) - VERDICTS_KEPT, 0))):
                del standing[payment]
        elif (verdict := standing.get(entry.payment)) and verdict.number == entry.number:
            standing[entry.payment] = replace(verdict, is_sent=True)
        return replace(self, standing=standing)


class VerdictLog(Log[VerdictEntry, VerdictState]):
    def __init__(self, store: Store) -> None:
        super().__init__(store, paths.VERDICT_LOG, Logged[VerdictEntry | Repair], VerdictState())
