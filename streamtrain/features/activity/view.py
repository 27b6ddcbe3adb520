"""Activity in memory: settled sums, the payments since, and reports. It never changes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from streamtrain.features.activity.channels import (
    Channel,
    Meetings,
    channels_of,
    first_meetings,
    partner_sum,
)
from streamtrain.features.activity.figures import ARRAYS, Reading, own_figures
from streamtrain.features.activity.reports import COUNTED, SPENT, Reports
from streamtrain.features.activity.timelines import SECOND, UNSEEN, Decay, States, Timeline, Times
from streamtrain.records.encoding import Matrix
from streamtrain.records.hashing import NO_KEY
from streamtrain.records.keys import Keys
from streamtrain.records.times import NEVER
from streamtrain.store.activity import ActivityLayout
from streamtrain.store.sorted_files import Records, concatenated

# A level is built again with those after it until it is this many times their size, or full.
_GROWTH, _FULL_LEVEL = 6, 30_000


@dataclass(frozen=True)
class Level:
    payments: Records
    timelines: dict[Channel, Timeline]


@dataclass(frozen=True)
class Activity:
    layout: ActivityLayout
    settled: Mapping[Channel, tuple[Timeline, ...]] = field(default_factory=dict)
    """With one state for each key, the later overruling."""
    recent: tuple[Level, ...] = ()
    ripening: tuple[Level, ...] = ()
    reports: tuple[Reports, ...] = ()

    def adding(self, recent: Records, ripening: Records) -> "Activity":
        """Payments in any order, none of which it has."""
        found = self
        if len(recent):
            older, payments = _to_build(self.recent, recent)
            found = replace(found, recent=older)
            found = replace(found, recent=(*older, found._paid_level(payments)))
        if len(ripening):
            older, payments = _to_build(self.ripening, ripening)
            ripe = (each for each in channels_of(self.layout).values() if each.kind == "ripe")
            level = Level(payments, {each: _timeline(each, payments) for each in ripe})
            found = replace(found, ripening=(*older, level))
        return found

    def unsettled(self, channel: Channel) -> list[Timeline]:
        levels = self.ripening if channel.kind == "ripe" else self.recent
        return [level.timelines[channel] for level in levels]

    def states(self, channel: Channel, keys: Keys, moments: Times) -> States:
        """One whose `last` is after its moment has been settled past it, and cannot be told."""
        found, decay = States.unseen(len(keys), channel.decay), channel.decay
        for timeline in self.settled.get(channel, ()):
            newer = timeline.states(keys, np.full(len(keys), NEVER), decay)
            for ours, theirs in zip(found, newer, strict=True):
                ours[newer.last > UNSEEN] = theirs[newer.last > UNSEEN]
        for timeline in self.unsettled(channel):
            found = found.merged(timeline.states(keys, moments, decay), decay)
        return found

    def columns(self, payments: Records) -> Matrix:
        """For each payment a row of all the columns, as `figure_places` has them."""
        channels, moments = channels_of(self.layout), payments["time"] - self.layout.lag
        amounts, found = payments["amount"].astype(float), []
        for at, keys in enumerate(payments["keys"].T):
            paid, ripe = (self._read(channels[k, (at,)], keys, moments) for k in ("paid", "ripe"))
            counted = _read_reports([r.counted[at] for r in self.reports], keys, moments, COUNTED)
            spent = _read_reports([r.spent[at] for r in self.reports], keys, moments, SPENT)
            own = np.array(own_figures(ARRAYS, amounts, paid, ripe, counted, spent), np.float32)
            own[:, keys == NO_KEY] = np.nan
            found.append(own)
        for channel in (each for each in channels.values() if each.kind == "met"):
            met = self._read(channel, keys := channel.keys(payments), moments)[2]
            found.append(np.where(keys == NO_KEY, np.nan, met)[None].astype(np.float32))
        return np.ascontiguousarray(np.concatenate(found).T)

    def _read(self, channel: Channel, keys: Keys, moments: Times) -> Reading:
        moments = moments - channel.delay
        last, first, sums = self.states(channel, keys, moments)
        is_known = moments - last <= channel.decay.forgets_after
        ages = np.where(is_known, [moments - last, moments - first], np.nan) / SECOND
        sums = sums * channel.decay.over(np.maximum(moments - last, 0)) * is_known[:, None]
        return list(np.where(last > moments, np.nan, np.vstack([ages, sums.T])))

    def _paid_level(self, payments: Records) -> Level:
        channels, times = channels_of(self.layout).values(), payments["time"]
        meetings, found = {}, {}
        for channel in (each for each in channels if each.kind == "met"):
            keys = channel.keys(payments)
            known = self.states(channel, keys, np.full(len(keys), NEVER))
            meetings[channel.entities] = first_meetings(channel, keys, times, known)
            found[channel] = _timeline(channel, payments)
        for channel in (each for each in channels if each.kind == "paid"):
            [at] = channel.entities
            own = {partner_sum(at, sum(pair) - at): m for pair, m in meetings.items() if at in pair}
            found[channel] = _timeline(channel, payments, own)
        return Level(payments, found)


def _to_build(levels: tuple[Level, ...], new: Records) -> tuple[tuple[Level, ...], Records]:
    while levels and len(levels[-1].payments) <= min(_GROWTH * len(new), _FULL_LEVEL):
        levels, new = levels[:-1], concatenated([levels[-1].payments, new], new.dtype)
    return levels, new


def _timeline(
    channel: Channel, payments: Records, partners: Mapping[int, Meetings] | None = None
) -> Timeline:
    own, added = channel.keys(payments), channel.weights(payments)
    events = [(own, payments["time"], added)]
    for place, meetings in (partners or {}).items():
        added[meetings.places, place] = 1
        undone = np.zeros((len(meetings.overtaken), added.shape[1]))
        undone[:, place] = -1
        events.append((own[meetings.overtaken], meetings.mistaken_at, undone))
    keys, times, weights = map(np.concatenate, zip(*events, strict=True))
    has_key = keys != NO_KEY
    return Timeline.of(keys[has_key], times[has_key], weights[has_key], channel.decay)


def _read_reports(timelines: list[Timeline], keys: Keys, moments: Times, decay: Decay) -> Reading:
    """The seconds since the last that stands, and then the sums."""
    since, sums = np.full(len(keys), np.nan), np.zeros((len(keys), len(decay.spans)))
    for timeline in timelines:
        has = np.flatnonzero((places := timeline.places(keys, moments)) >= 0)
        elapsed, values = moments[has] - timeline.times[places[has]], timeline.values[places[has]]
        since[has] = np.fmin(since[has], elapsed / SECOND + values[:, 0])
        sums[has] += np.maximum(values[:, 1:], 0) * decay.over(elapsed)
    return [since, *sums.T]
