"""What every decider is, and how several give one answer.

A server, a backtest, a step and `explain` differ only in where their `Payments` come from.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from streamtrain.boosting.model import Scores
from streamtrain.decisions.actions import BLOCK, UNDECIDED, Actions
from streamtrain.records.aggregates import Figure
from streamtrain.records.fields import Fields

BY_THE_MODEL = "model"
SEPARATOR = "\x00"


class Payments(NamedTuple):
    """A column for each thing that a decision may rest on."""

    ids: Sequence[str | None]
    times: Sequence[int]
    sent_at: Sequence[int]
    """The wall time, which says what lists and rules were in force."""
    amounts: Any
    scores: Scores
    thresholds: Any
    """Of the version that gave each score, or one for all."""
    fields: Sequence[Fields]
    """What the deciders need: fields as they were sent, and activity by its stored names."""


class RuleOutcome(NamedTuple):
    """Of a rule that was not plainly false."""

    rule: str
    identity: str
    kind: Literal["matched", "missing", "error"]
    cause: str = ""
    """It may quote the record, so it must reach no log."""

    @property
    def tag(self) -> str:
        """What it is counted under."""
        return f"{self.identity}{SEPARATOR}{self.kind}"


class Ruling(NamedTuple):
    action: int = UNDECIDED
    decided_by: str = BY_THE_MODEL
    pass_chance: float = 1.0
    outcomes: tuple[RuleOutcome, ...] = ()
    """Of every rule, whether or not it decided."""

    @classmethod
    def of(cls, action: int, decided_by: str) -> "Ruling":
        """One that leaves nothing to chance."""
        return cls(action, decided_by, float(action != BLOCK))


NO_RULING = Ruling()


class Decider(ABC):
    """It gives each payment an action, or leaves it to the next decider.

    No record may make it raise. `tests/decisions/test_contract.py` holds each to all of this.
    """

    fields: tuple[str, ...] = ()
    """The fields that it needs of a record."""
    figures: tuple[Figure, ...] = ()
    """The activity that it needs."""

    @abstractmethod
    def decide(self, payments: Payments, so_far: Sequence[Ruling]) -> Sequence[Ruling]:
        """A ruling for each payment. Where `so_far` has an action, that stands."""


def decide(
    deciders: Iterable[Decider], payments: Payments, so_far: Sequence[Ruling] | None = None
) -> Sequence[Ruling]:
    """The first decider that has an action decides."""
    rulings = so_far or [NO_RULING] * len(payments.scores)
    for decider in deciders:
        rulings = list(map(_joined, rulings, decider.decide(payments, rulings)))
    return rulings


def needs_of(deciders: Sequence[Decider]) -> tuple[tuple[str, ...], tuple[Figure, ...]]:
    fields = dict.fromkeys(name for decider in deciders for name in decider.fields)
    figures = dict.fromkeys(figure for decider in deciders for figure in decider.figures)
    return tuple(fields), tuple(figures)


def actions_of(rulings: Sequence[Ruling]) -> Actions:
    return np.array([ruling.action for ruling in rulings], np.int8)


def _joined(earlier: Ruling, later: Ruling) -> Ruling:
    if earlier is NO_RULING:
        return later
    deciding = later if earlier.action == UNDECIDED else earlier
    if not (earlier.outcomes or later.outcomes):
        return deciding
    return deciding._replace(outcomes=earlier.outcomes + later.outcomes)
