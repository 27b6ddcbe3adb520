"""A key's payments over time: what a block would have stopped, and the shape of a surge."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamtrain.decisions.costs import at_stake
from streamtrain.investigation.keys import EntityKey, frauds_among, labels_of, latest_events
from streamtrain.investigation.view import StoreView
from streamtrain.records.key_sets import is_among
from streamtrain.records.tables import Floats
from streamtrain.records.times import EARLIEST

_PAYMENTS_READ = 200_000


class StoppedTraffic(NamedTuple):
    span: int
    goods: int
    """The payments that nobody has reported."""
    good_amount: float
    frauds: int
    is_whole: bool
    """False if there were more than were read."""


class KeyTraffic(NamedTuple):
    times: NDArray[np.int64]
    amounts: Floats
    is_fraud: NDArray[np.bool_]
    whole_from: int
    """It has every payment after this time."""

    @classmethod
    def of(cls, view: StoreView, key: EntityKey, start: int, end: int) -> "KeyTraffic":
        if view.layout is None:
            return cls(np.empty(0, np.int64), np.empty(0), np.empty(0, bool), EARLIEST)
        payments = latest_events(view, view.layout.log.payments, key, _PAYMENTS_READ, start, end)
        frauds = frauds_among(view, labels_of(view, key.entity, [key.hash]))
        whole_from = int(payments["time"][-1]) if len(payments) == _PAYMENTS_READ else EARLIEST
        is_fraud = is_among(payments["key"], frauds)
        return cls(payments["time"], at_stake(payments["amount"]), is_fraud, whole_from)


def stopped_by_blocks(
    view: StoreView, key: EntityKey, spans: Sequence[int], end: int
) -> list[StoppedTraffic]:
    """For a block of each length, had it ended then."""
    traffic = KeyTraffic.of(view, key, end - max(spans), end)
    stopped = []
    for span in spans:
        is_within = traffic.times > end - span
        is_good = is_within & ~traffic.is_fraud
        stopped.append(
            StoppedTraffic(
                span=span,
                goods=int(is_good.sum()),
                good_amount=float(traffic.amounts[is_good].sum()),
                frauds=int((is_within & traffic.is_fraud).sum()),
                is_whole=traffic.whole_from <= end - span,
            )
        )
    return stopped
