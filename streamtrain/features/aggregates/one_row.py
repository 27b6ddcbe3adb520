"""Activity.columns for one request, in plain Python, which is far quicker than NumPy for that.

A test holds the two equal.
"""

from collections.abc import Mapping, Sequence
from math import nan
from typing import NamedTuple

from streamtrain.features.aggregates.plan import Lookup
from streamtrain.features.aggregates.presets import FLOATS
from streamtrain.features.aggregates.tables import hash_of_pair
from streamtrain.features.aggregates.view import Activity
from streamtrain.features.aggregates.watermarks import latest_believed, readable_moment
from streamtrain.records.aggregates import PAYMENTS, KeyFields
from streamtrain.records.keys import id_key
from streamtrain.records.times import NEVER, now
from streamtrain.records.values import FLOAT32_MAX
from streamtrain.store.activity import MARGIN, ActivityLayout, ReadProgress

RETRIED_WITHIN = MARGIN
"""A request so soon after a payment with its id and its keys is a retry of that payment."""


class AsOf(NamedTuple):
    """The moments at which a server that is behind reads activity, by two of its partitions."""

    slowest: int
    newest: int


class RowReader:
    def __init__(
        self, layout: ActivityLayout, activity: Activity, progress: ReadProgress | None = None
    ) -> None:
        self.layout, self._activity, self._progress = layout, activity, progress
        self._parts, self._beginnings = activity.parts, activity.beginnings
        levels = activity.levels.get((PAYMENTS, 0), ())
        self._by_id = [(level.by_id, level.events) for level in levels]
        presets = (table for table in activity.tables if not table.aggregates[0].is_declared)
        self._counts = {
            table.keys: activity.parts[table.name] for table in presets if not table.delay
        }
        # The rules and the model ask for the same readings, one after the other.
        self._last: dict[str, tuple[int, int, list[float]]] = {}

    def as_of(self, time: int, lag: int) -> AsOf | None:
        """None if all that a request of this time should see has been seen.

        Time stands still where the stream has not been seen, and at the present.
        """
        progress, due = self._progress, time - lag
        newest = slowest = min(time, latest_believed(progress.newest if progress else None)) - lag
        if progress and now() >= progress.quiet_until:
            time = newest + lag
            newest = slowest = readable_moment(progress.newest, time, lag)
            if progress.slowest:
                slowest = min(readable_moment(progress.slowest, time, lag), newest)
        newest, slowest = max(newest, self._activity.cut), max(slowest, self._activity.cut)
        return AsOf(slowest, min(newest, due)) if slowest < due else None

    def first_attempt(self, name: str | None, keys: Mapping[KeyFields, int], time: int) -> int:
        """The time at which to read a request's columns, so that a retry does not see itself."""
        if name is None or not self._by_id:
            return time
        key, known = id_key(name), self._activity.log.payments.keys
        for by_id, payments in self._by_id:
            row = by_id.last(key, time)
            if row and time - row[0] <= RETRIED_WITHIN:
                had = dict(zip(known, payments["keys"][int(row[1][0])].tolist(), strict=True))
                if all(had.get(fields, own) == own for fields, own in keys.items()):
                    return row[0]
        return time

    def columns(
        self,
        lookups: Sequence[Lookup],
        width: int,
        keys: Mapping[KeyFields, int],
        time: int,
        amount: float,
    ) -> list[float]:
        values, lag, as_of = [nan] * width, None, None
        for lookup in lookups:
            key = keys[lookup.keys[0]]
            if len(lookup.keys) > 1:
                key = hash_of_pair(key, keys[lookup.keys[1]])
            if not key:
                continue
            if lookup.lag != lag:
                lag, as_of = lookup.lag, self.as_of(time, lookup.lag)
            outputs = self._outputs(lookup, key, time - lookup.lag, as_of)
            for place, compute, inputs, measure in lookup.columns:
                if compute:
                    values[place] = compute(FLOATS, amount, *[outputs[at] for at in inputs])
                elif not measure:
                    values[place] = outputs[inputs[0]]
                elif time >= self._beginnings.get(measure, NEVER):
                    values[place] = min(max(outputs[inputs[0]], -FLOAT32_MAX), FLOAT32_MAX)
        return values

    def _outputs(self, lookup: Lookup, key: int, due: int, as_of: AsOf | None) -> list[float]:
        """With `as_of`, time stands still there. No event that has been seen is left out."""
        outputs: list[float] = []
        moment = self._moment_of(lookup, key, due, as_of) if as_of else due
        for _, name, reader, delay, is_of_payments in lookup.readings:
            parts, own = self._parts[name], moment - delay
            if as_of and not (is_of_payments and delay):
                # Another topic may be further on.
                own = max(own, parts.last_event(key, due))
            last = self._last.get(name)
            if not (last and last[0] == key and last[1] == own):
                last = self._last[name] = (key, own, reader.read_one(parts, key, own))
            outputs += last[2]
        return outputs

    def _moment_of(self, lookup: Lookup, key: int, due: int, as_of: AsOf) -> int:
        counts = self._counts.get(lookup.keys)
        last = counts.last_event(key, due) if counts else -NEVER
        # A key that has paid well after the slowest partition's end does not wait on that one.
        is_flowing = last > as_of.slowest + lookup.lag
        return max(last, as_of.newest if is_flowing else as_of.slowest)
