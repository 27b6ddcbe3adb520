"""Groups aggregates into tables, and gives each table its events."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamtrain.features.aggregates.decayed import UNSEEN, DecayedSums, is_first
from streamtrain.features.aggregates.operations import operation_named
from streamtrain.features.aggregates.presets import FORGOTTEN_AFTER, MONTH
from streamtrain.features.aggregates.series import Aggregator, Mask, Parts, Series, Times
from streamtrain.features.aggregates.windows import Distinct, Tiled
from streamtrain.records.aggregates import (
    AMOUNT,
    DECAYED_SUM,
    LABELS,
    NEW_PARTNER,
    ONE,
    PAYMENTS,
    PRICED,
    SINCE_FIRST_SEEN,
    SINCE_LAST_SEEN,
    SPENDING,
    SPENT,
    Aggregate,
    KeyFields,
)
from streamtrain.records.hashing import NO_KEY
from streamtrain.records.key_sets import are_last, order_by
from streamtrain.records.keys import Keys, hash_text
from streamtrain.records.tables import Floats
from streamtrain.records.times import NEVER
from streamtrain.store.activity import Source, Table
from streamtrain.store.sorted_files import Records

MOST_AMOUNT = 1e15
"""So that no sum of them leaves the range of a 32-bit float."""

_ODD = 0x9E3779B97F4A7C15


def tables_for(
    aggregates: Iterable[Aggregate], existing: Sequence[Table] = ()
) -> tuple[Table, ...]:
    """The existing tables that have any of these, and new ones for the rest. Pairs come first.

    Reports need none, since they are read from the labels themselves.
    """
    wanted = dict.fromkeys(each for each in aggregates if each.source != LABELS)
    partners = [each for each in wanted if each.of == NEW_PARTNER]
    wanted |= dict.fromkeys(map(_pair_behind, partners))
    kept = []
    for table in existing:
        if own := wanted.keys() & outputs_of(table):
            kept.append(_without_unwanted_partners(table, own))
            wanted = {each: None for each in wanted if each not in own}
    groups: dict[object, list[Aggregate]] = {}
    for each in wanted:
        if each.is_declared:
            groups[each] = [each]
            continue
        own_sum = (
            each if each.op == DECAYED_SUM else each._replace(op=DECAYED_SUM, of=ONE, span=MONTH)
        )
        group = groups.setdefault((each.key, each.delay, each.is_of_a_pair and each.partner), [])
        group += [own_sum] * (own_sum not in group)
    new = (Table(f"{hash_text(repr(own)):016x}", tuple(own)) for own in groups.values())
    return tuple(sorted((*kept, *new), key=lambda table: -len(table.keys)))


def _without_unwanted_partners(table: Table, wanted: Collection[object]) -> Table:
    """Their pairs may no longer be kept, so those sums must never be read again."""
    aggregates = (
        each._replace(partner=()) if each.of == NEW_PARTNER and each not in wanted else each
        for each in table.aggregates
    )
    return Table(table.name, tuple(aggregates))


def counts_table(tables: Sequence[Table], key: KeyFields) -> Table | None:
    """The one that has a state for every key that has paid."""
    count = Aggregate(PAYMENTS, key, DECAYED_SUM, ONE, MONTH)
    return next((table for table in tables if count in table.aggregates), None)


def _pair_behind(new_partners: Aggregate) -> Aggregate:
    """The one whose state says whether two keys have met."""
    key, partner = sorted((new_partners.key, new_partners.partner))
    return Aggregate(PAYMENTS, key, DECAYED_SUM, ONE, MONTH, partner=partner)


def outputs_of(table: Table) -> list[Aggregate | None]:
    """What each of its aggregator's outputs is."""
    first = table.aggregates[0]
    if first.is_declared:
        return [first]
    seen = (first._replace(op=op, of="", span=0) for op in (SINCE_LAST_SEEN, SINCE_FIRST_SEEN))
    if first.source == LABELS:
        return [next(seen) if first.of == ONE else None, *table.aggregates]
    return [
        *(each if first.is_of_a_pair else each._replace(partner=()) for each in seen),
        *table.aggregates,
    ]


@lru_cache(maxsize=1024)
def aggregator_of(table: Table) -> Aggregator:
    first = table.aggregates[0]
    if first.op == "distinct":
        return Distinct(first.span)
    if first.is_declared:
        return Tiled(operation_named(first.op), first.span)
    sums = [(each.of, each.span) for each in table.aggregates]
    return DecayedSums(
        [span for _, span in sums],
        MONTH if first.is_of_a_pair else FORGOTTEN_AFTER,
        sums.index((ONE, MONTH)) if (ONE, MONTH) in sums else None,
    )


def hashes_of(events: Records, source: Source, keys: Sequence[KeyFields]) -> Keys:
    """Of one key, or of a pair. An event that lacks either has none."""
    first, *others = (events["keys"][:, source.keys.index(key)] for key in keys)
    if not others:
        return np.ascontiguousarray(first)
    is_whole = (first != NO_KEY) & (others[0] != NO_KEY)
    return np.where(is_whole, first * np.uint64(_ODD) + others[0], np.uint64(NO_KEY))


def hash_of_pair(first: int, second: int) -> int:
    """As `hashes_of`, for one request."""
    return (first * _ODD + second) % 2**64 if first and second else NO_KEY


def preset_values(amounts: NDArray[np.float32], names: Sequence[str]) -> Floats:
    """What payments of these amounts add to the presets' sums, in a column for each."""
    known = np.clip(np.nan_to_num(amounts.astype(float)), -MOST_AMOUNT, MOST_AMOUNT)
    values = {
        ONE: 1,
        AMOUNT: known,
        PRICED: ~np.isnan(amounts),
        SPENT: np.maximum(known, 0),
        SPENDING: amounts >= 0,
        NEW_PARTNER: 0,
    }
    rows = np.empty((len(names), len(amounts)))
    for row, name in zip(rows, names, strict=True):
        row[:] = values[name]
    return rows.T


class Meetings(NamedTuple):
    """The payments at which one of a pair of keys has met the other for the first time."""

    keys: Keys
    times: Times
    signs: Floats
    """-1 takes one back, when an earlier payment of the pair has landed after it."""


MeetingsBy = dict[tuple[KeyFields, KeyFields], Meetings]
"""By the key, and its partner."""


def updated(
    table: Table, events: Records, source: Source, known: Parts, meetings: MeetingsBy
) -> Series:
    """The table's next recent part. A pair's table adds to `meetings`, and a key's reads them."""
    keys, times = hashes_of(events, source, table.keys), np.ascontiguousarray(events["time"])
    order = order_by(keys, times)[np.count_nonzero(keys == NO_KEY) :]
    first, aggregator = table.aggregates[0], aggregator_of(table)
    if first.is_declared:
        values = events["measures"][:, source.measures.index(first.of)][order]
        series = Series(keys[order], times[order], values[:, None])
        return aggregator.update(series[~np.isnan(values)], known)
    values = preset_values(events["amount"][order], [each.of for each in table.aggregates])
    series = Series(keys[order], times[order], values)
    if not first.is_of_a_pair:
        return aggregator.update(_with_meetings(table, series, meetings), known)
    assert isinstance(aggregator, DecayedSums)
    places, met_at, signs = _first_meetings(aggregator, series, known)
    for key, partner in (table.keys, table.keys[::-1]):
        own = events["keys"][:, source.keys.index(key)][order[places]]
        meetings[key, partner] = Meetings(own, met_at, signs)
    return aggregator.update(series, known)


def _first_meetings(
    pairs: DecayedSums, events: Series, known: Parts
) -> tuple[NDArray[np.intp], Times, Floats]:
    gap, keys, times = pairs.forgets_after, events.keys, events.times
    last = pairs.states(known, keys, np.full(len(keys), NEVER)).last
    is_new, late = times - last > gap, np.flatnonzero(times < last)
    overtaken = np.full(len(keys), NEVER)
    if len(late):
        is_new[late], overtaken[late] = _placed_among(pairs, known, keys[late], times[late])
    is_new &= is_first(keys, times, gap)
    # Of several that come before one meeting, the last takes it back.
    overtakes = (overtaken < NEVER) & (are_last(keys) | (np.roll(times, -1) >= overtaken))
    return (
        np.concatenate([np.flatnonzero(is_new), np.flatnonzero(overtakes)]),
        np.concatenate([times[is_new], overtaken[overtakes]]),
        np.repeat([1.0, -1.0], [is_new.sum(), overtakes.sum()]),
    )


def _placed_among(pairs: DecayedSums, known: Parts, keys: Keys, times: Times) -> tuple[Mask, Times]:
    """For late payments: whether each follows a silence, and the meeting that it makes no first.

    That is NEVER if there is none.
    """
    gap, then = pairs.forgets_after, pairs.states(known, keys, times)
    # A checkpoint that is past a payment hides what has landed since, from before that payment.
    since = pairs.states(known._replace(checkpoint=()), keys, times)
    previous = np.maximum(since.last, np.where(then.first <= times, then.last, UNSEEN))
    met_at = pairs.states(known, keys, times + gap).first
    overtakes = (times < met_at) & (met_at - times <= gap) & (met_at - previous > gap)
    return times - previous > gap, np.where(overtakes, met_at, NEVER)


def _with_meetings(
    table: Table, events: Series, meetings: Mapping[tuple[KeyFields, KeyFields], Meetings]
) -> Series:
    """A new meeting is at one of these events. One that is taken back needs a row of its own."""
    taken_back = []
    for at, aggregate in enumerate(table.aggregates):
        if aggregate.of != NEW_PARTNER or (aggregate.key, aggregate.partner) not in meetings:
            continue
        keys, times, signs = meetings[aggregate.key, aggregate.partner]
        new = np.flatnonzero(signs > 0)
        new = new[order_by(keys[new])]
        # The first of its instant, so that a reading at that instant has it whichever row it takes.
        places = events.ends(keys[new], times[new] - 1)
        events.values[:, at] = np.bincount(places, minlength=len(events))
        values = np.zeros((len(signs) - len(new), len(table.aggregates)))
        values[:, at] = -1
        taken_back.append(Series.of(keys[signs < 0], times[signs < 0], values))
    return Series.joined([events, *taken_back])
