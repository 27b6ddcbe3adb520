"""Keeps the model's reviews within their share of each day, which no bar from the past can."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass

from streamtrain.config.decision import DecisionSettings
from streamtrain.records.times import DAY

_DAYS_KEPT = 8
# A day is counted on to have this part of the quietest recent day's payments. Otherwise an attack
# in the morning would find no reviews earned yet.
_SURE_PART = 0.75


@dataclass
class _Day:
    sure_payments: float
    payments: int = 0
    reviews: int = 0


class ReviewBudget:
    """Counts by the payments' own days, in UTC. Any thread may use it.

    Each server keeps to the share of its own traffic, so together they keep to that of all.
    """

    def __init__(self, share: float, credit: int = 0, totals: Mapping[int, int] | None = None):
        """`credit` is spent once, by a server that has not seen the day's earlier payments.

        `totals` are a file's payments by day, since its last day may be cut short.
        """
        self._share = share
        self._credit = credit
        self._totals = totals or {}
        self._days: dict[int, _Day] = {}
        self._lock = threading.Lock()

    @classmethod
    def of(
        cls, decision: DecisionSettings, credit: int = 0, totals: Mapping[int, int] | None = None
    ) -> "ReviewBudget | None":
        return cls(decision.review.share, credit, totals) if decision.review else None

    def admits(self, time: int, wants_a_review: bool) -> bool:
        """Counts a payment, and says whether it is reviewed."""
        with self._lock:
            day = self._day(time // DAY)
            day.payments += 1
            if not wants_a_review:
                return False
            if day.reviews + 1 > self._share * max(day.payments, day.sure_payments):
                if not self._credit:
                    return False
                self._credit -= 1
            day.reviews += 1
            return True

    def _day(self, number: int) -> _Day:
        if number not in self._days:
            earlier = (day.payments for own, day in self._days.items() if own < number)
            sure = _SURE_PART * min(earlier, default=0)
            if len(self._days) == _DAYS_KEPT:
                del self._days[next(iter(self._days))]
            self._days[number] = _Day(min(sure, self._totals.get(number, sure)))
        return self._days[number]
