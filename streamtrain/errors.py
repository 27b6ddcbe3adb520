"""Errors of streamtrain's own. Those of outside systems, and the root, are in `connectors`."""

import difflib
from collections.abc import Iterable
from typing import Self

from connectors.errors import StoreError, StreamtrainError, UsageError


class ConfigError(UsageError):
    """A setting or parameter is wrong."""


class RecordRejected(StreamtrainError):
    """A record is not valid. The message is the reason."""

    def __init__(self, reason: str, rule: str | None = None) -> None:
        super().__init__(reason)
        self.rule = rule or reason
        """The reason without this record's values, by which dead letters are grouped."""


class NotLanded(StreamtrainError):
    """The store has no record with an id."""


class LargeBlock(UsageError):
    """A block would stop a large share of the traffic, and was not forced."""


class Overtaken(StreamtrainError):
    """Someone else has changed the same thing since it was shown."""


class RecordsLost(StreamtrainError):
    """Kafka no longer holds the records that come next."""


class FitError(StreamtrainError):
    """A fit failed or gave a booster that cannot be trusted."""


class Fenced(StreamtrainError):
    """A later trainer owns the store."""

    def __str__(self) -> str:
        return "a later trainer has taken over this store: run one trainer for each store"


class NewerFormat(StoreError):
    """A later release wrote something that this one cannot read."""


class DamageError(StoreError):
    """Something that the store should have is missing or damaged. No retry will mend it."""

    @classmethod
    def of(cls, place: str, problem: str) -> Self:
        return cls(
            f"{place} {problem}: restore it from a backup, or run `streamtrain verify --repair`"
        )


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` was probably meant to be, letter case aside."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return by_folded[close[0]] if close else None


def suggestion(name: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    meant = nearest(name, choices)
    return f"did you mean {meant}?" if meant else f"choose from {', '.join(choices)}"
