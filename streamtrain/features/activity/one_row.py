"""Activity.columns for one request, in plain Python, which is far quicker than NumPy for that.

A test holds the two equal.
"""

from collections.abc import Sequence
from math import exp, nan
from typing import NamedTuple

from streamtrain.features.activity.channels import Channel, channels_of
from streamtrain.features.activity.figures import FLOATS, Reading, own_figures
from streamtrain.features.activity.reports import COUNTED, SPENT
from streamtrain.features.activity.timelines import Decay, Timeline
from streamtrain.features.activity.view import Activity
from streamtrain.features.activity.watermarks import readable_moment
from streamtrain.records.entities import OWN_FIGURES
from streamtrain.records.times import EARLIEST, NEVER, SECOND, now
from streamtrain.store.activity import ReadProgress


class _Source(NamedTuple):
    channel: Channel
    settled: tuple[Timeline, ...]
    """The latest first."""
    unsettled: list[Timeline]
    unseen: Reading


class AsOf(NamedTuple):
    """The moments at which a server that is behind reads activity, by two of its partitions."""

    slowest: int
    newest: int


class RowReader:
    def __init__(
        self, activity: Activity, progress: ReadProgress | None = None, summed_to: int = EARLIEST
    ) -> None:
        """`summed_to` is where the sums end. No earlier moment can be read."""
        self._progress = progress
        self._summed_to = summed_to
        self.layout = layout = activity.layout
        sources = {
            name: _Source(
                channel,
                activity.settled.get(channel, ())[::-1],
                activity.unsettled(channel),
                [nan, nan, *[0.0] * len(channel.decay.spans)],
            )
            for name, channel in channels_of(layout).items()
        }
        self._pairs = [source for source in sources.values() if source.channel.kind == "met"]
        self._entities = [
            (
                sources["paid", (at,)],
                sources["ripe", (at,)],
                [reports.counted[at] for reports in activity.reports],
                [reports.spent[at] for reports in activity.reports],
            )
            for at in range(len(layout.keys))
        ]
        self._missing = [nan] * (len(OWN_FIGURES) + len(layout.keys) - 1)
        self._last: tuple[object, list[float]] = (None, [])

    def as_of(self, time: int) -> AsOf | None:
        """None if all that a request of this time should see has been seen."""
        progress = self._progress
        if progress is None or now() < progress.quiet_until:
            return None
        lag = self.layout.lag
        newest = max(readable_moment(progress.newest, time, lag), self._summed_to)
        slowest = readable_moment(progress.slowest, time, lag) if progress.slowest else newest
        slowest = min(max(slowest, self._summed_to), newest)
        return AsOf(slowest, min(newest, time - lag)) if slowest < time - lag else None

    def columns(
        self, keys: Sequence[int], time: int, amount: float, as_of: AsOf | None = None
    ) -> list[float]:
        """With `as_of`, time stands still there. No event that has been seen is left out."""
        # The rules and the model ask for the same row, one after the other.
        asked, (last_asked, last_row) = (tuple(keys), time, repr(amount), as_of), self._last
        if asked == last_asked:
            return last_row
        row = self._columns(keys, time, amount, as_of)
        self._last = (asked, row)
        return row

    def _columns(
        self, keys: Sequence[int], time: int, amount: float, as_of: AsOf | None
    ) -> list[float]:
        due = time - self.layout.lag
        found = []
        for key, (paid, ripe, counted, spent) in zip(keys, self._entities, strict=True):
            if not key:
                found += self._missing
                continue
            moment = reports_moment = due
            if as_of:
                moment = self._moment_of(paid, key, due, as_of)
                # Labels have topics of their own, which may be further on.
                reports_moment = max(moment, _last_event(counted, key, due))
            found += own_figures(
                FLOATS,
                amount,
                _read(paid, key, moment),
                _read(ripe, key, moment - ripe.channel.delay),
                _read_reports(counted, key, reports_moment, COUNTED),
                _read_reports(spent, key, reports_moment, SPENT),
            )
        for pair in self._pairs:
            key = pair.channel.key(keys)
            moment = self._moment_of(pair, key, due, as_of) if as_of else due
            found.append(_read(pair, key, moment)[2] if key else nan)
        return found

    def _moment_of(self, source: _Source, key: int, due: int, as_of: AsOf) -> int:
        last = _last_event(source.unsettled, key, due)
        # A key that has paid well after the slowest partition's end does not wait on that one.
        is_flowing = last > as_of.slowest + self.layout.lag
        return max(last, as_of.newest if is_flowing else as_of.slowest)


def _last_event(timelines: list[Timeline], key: int, moment: int) -> int:
    states = (timeline.state(key, moment) for timeline in timelines)
    return max((state[0] for state in states if state), default=EARLIEST)


def _read(source: _Source, key: int, moment: int) -> Reading:
    spans, forgets_after = source.channel.decay
    states = []
    for timeline in source.settled:
        if state := timeline.state(key, NEVER):
            if state[0] > moment:
                return [nan] * len(source.unseen)
            states.append(state)
            break
    states += filter(None, [timeline.state(key, moment) for timeline in source.unsettled])
    found, last, first = source.unseen[2:], 0.0, float(moment)
    for time, (age, *sums) in sorted(states, reverse=True):
        if first - time > forgets_after:
            break
        elapsed = time - moment
        found = [n + more * exp(elapsed / span) for n, more, span in zip(found, sums, spans)]  # noqa: B905
        last, first = last or time, min(first, time - age * SECOND)
    return [(moment - last) / SECOND, (moment - first) / SECOND, *found] if last else source.unseen


def _read_reports(timelines: list[Timeline], key: int, moment: int, decay: Decay) -> Reading:
    found = [nan, *[0.0] * len(decay.spans)]
    for timeline in timelines:
        if state := timeline.state(key, moment):
            elapsed, (age, *sums) = moment - state[0], state[1]
            if age == age and not found[0] <= (since := elapsed / SECOND + age):
                found[0] = since
            for at, span in enumerate(decay.spans):
                found[at + 1] += max(sums[at], 0) * exp(-elapsed / span)
    return found
