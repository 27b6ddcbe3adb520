"""The sums that are kept: for each entity its payments and its ripe ones, and each pair's."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamtrain.features.activity.timelines import Decay, States, Times, is_first
from streamtrain.records.hashing import NO_KEY
from streamtrain.records.keys import Keys
from streamtrain.records.tables import Floats
from streamtrain.records.times import DAY, HOUR, MINUTE
from streamtrain.store.activity import ActivityLayout
from streamtrain.store.sorted_files import Records

WEEK, MONTH = 7 * DAY, 30 * DAY
FORGOTTEN_AFTER = 90 * DAY
MOST_AMOUNT = 1e15
"""So that no sum of them leaves the range of a 32-bit float."""

_COUNTS = (10 * MINUTE, HOUR, DAY, WEEK, MONTH)
_ODD = 0x9E3779B97F4A7C15


class Channel(NamedTuple):
    kind: Literal["paid", "ripe", "met"]
    entities: tuple[int, ...]
    """By their places in the layout."""
    decay: Decay
    delay: int = 0
    """How long after its time a payment counts here."""

    @property
    def name(self) -> str:
        return " ".join([self.kind, *map(str, self.entities)])

    @property
    def monthly_count(self) -> int:
        """Its place among the sums."""
        return self.decay.spans.index(MONTH)

    def keys(self, payments: Records) -> Keys:
        first, *others = (payments["keys"][:, at] for at in self.entities)
        if not others:
            return np.asarray(first)
        is_whole = (first != NO_KEY) & (others[0] != NO_KEY)
        return np.where(is_whole, first * np.uint64(_ODD) + others[0], np.uint64(NO_KEY))

    def key(self, keys: Sequence[int]) -> int:
        """As `keys`, for one payment."""
        first, second = keys[self.entities[0]], keys[self.entities[-1]]
        if self.kind != "met":
            return first
        return (first * _ODD + second) % 2**64 if first and second else NO_KEY

    def weights(self, amounts: NDArray[np.float32]) -> Floats:
        """What payments add, in a row for each sum. Those of new partners are left at 0."""
        found = np.zeros((len(self.decay.spans), len(amounts)))
        counts, of_money = self.monthly_count + 1, {"paid": 3, "ripe": 1, "met": 0}[self.kind]
        found[:counts] = 1
        if of_money:
            found[counts : counts + of_money], found[counts + of_money] = priced(amounts)
        return found


OWN_SUMS = len(_COUNTS) + 4
"""Of a `paid` channel: counts, three amounts, and how many had one. Its partners' follow."""


@lru_cache(maxsize=16)
def channels_of(layout: ActivityLayout) -> dict[tuple[str, tuple[int, ...]], Channel]:
    count = len(layout.keys)
    paid = Decay((*_COUNTS, HOUR, DAY, MONTH, MONTH, *[DAY] * (count - 1)), FORGOTTEN_AFTER)
    ripe = Decay((DAY, WEEK, MONTH, MONTH, MONTH), FORGOTTEN_AFTER)
    found = (
        *(Channel("met", pair, Decay((MONTH,), MONTH)) for pair in combinations(range(count), 2)),
        *(Channel("paid", (at,), paid) for at in range(count)),
        *(Channel("ripe", (at,), ripe, layout.label_delay) for at in range(count)),
    )
    return {(channel.kind, channel.entities): channel for channel in found}


def partner_sum(entity: int, partner: int) -> int:
    return OWN_SUMS + partner - (partner > entity)


def priced(amounts: NDArray[np.float32]) -> Floats:
    """Each amount, and 1 if there is one, so that a missing one lowers no mean."""
    known = np.clip(np.nan_to_num(amounts.astype(float)), -MOST_AMOUNT, MOST_AMOUNT)
    return np.array([known, ~np.isnan(amounts)])


class Meetings(NamedTuple):
    """The payments at which a pair is new."""

    places: NDArray[np.intp]
    overtaken: NDArray[np.intp]
    """Those among them that landed after a later payment, which had passed for the pair's first."""
    mistaken_at: Times
    """The times of those later payments."""


def first_meetings(channel: Channel, keys: Keys, times: Times, known: States) -> Meetings:
    """Of payments in order. `known` has each pair's state from all that landed before these."""
    gap = channel.decay.forgets_after
    places = np.flatnonzero(is_first(keys, times, gap))
    first, last, at = known.first[places], known.last[places], times[places]
    is_overtaken = (at < first) & (first - at <= gap)
    is_new = (at < first) | (at - last > gap)
    return Meetings(places[is_new], places[is_overtaken], first[is_overtaken])
