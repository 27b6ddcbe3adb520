"""Activity.columns for one request, in plain Python, which is far quicker than NumPy for that.

A test holds the two equal.
"""

from collections.abc import Mapping, Sequence
from math import nan
from typing import NamedTuple

from streamtrain.features.aggregates.plan import Lookup
from streamtrain.features.aggregates.presets import FLOATS
from streamtrain.features.aggregates.series import KeyState
from streamtrain.features.aggregates.stored_states import Wanted
from streamtrain.features.aggregates.tables import hash_of_pair
from streamtrain.features.aggregates.view import Activity
from streamtrain.features.aggregates.watermarks import latest_believed, readable_moment
from streamtrain.records.aggregates import PAYMENTS, KeyFields
from streamtrain.records.keys import id_key
from streamtrain.records.times import NEVER, now
from streamtrain.records.values import FLOAT32_MAX
from streamtrain.store.activity import RETRIED_WITHIN, ActivityLayout, ReadProgress


class AsOf(NamedTuple):
    """The moments at which a server that is behind reads activity, by two of its partitions."""

    slowest: int
    newest: int


class Question(NamedTuple):
    """Some columns of one request."""

    lookups: Sequence[Lookup]
    keys: list[int]
    """For each lookup."""
    width: int
    time: int
    amount: float

    @classmethod
    def of(
        cls,
        lookups: Sequence[Lookup],
        width: int,
        keys: Mapping[KeyFields, int],
        time: int,
        amount: float,
    ) -> "Question":
        own = [
            keys[by[0]] if len(by) == 1 else hash_of_pair(keys[by[0]], keys[by[1]])
            for by in (lookup.keys for lookup in lookups)
        ]
        return cls(lookups, own, width, time, amount)


class Answer(NamedTuple):
    values: list[float]
    lacked: tuple[KeyFields, ...] = ()
    """The keys whose stored states could not be read."""


_Outputs = dict[tuple[str, int, int], list[float]]
"""By table, key and moment. The rules and the model ask for the same readings."""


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

    def answers(self, questions: Sequence[Question]) -> list[Answer]:
        """It asks the checkpoint once for all of them."""
        stored: dict[Wanted, KeyState] = {
            (reading.name, key): None
            for question in questions
            for lookup, key in zip(question.lookups, question.keys, strict=True)
            if key
            for reading in lookup.readings
        }
        assert self._activity.stored is not None
        if self._activity.is_whole:
            stored = dict(zip(stored, self._activity.stored.states([*stored]), strict=True))
        done: _Outputs = {}
        rows = [self._columns(question, stored, done) for question in questions]
        if None not in stored.values():
            return list(map(Answer, rows))
        return [Answer(row, _lacked(q, stored)) for row, q in zip(rows, questions, strict=True)]

    def _columns(
        self, question: Question, stored: Mapping[Wanted, KeyState], done: _Outputs
    ) -> list[float]:
        lookups, keys, width, time, amount = question
        values, lag, as_of = [nan] * width, None, None
        for lookup, key in zip(lookups, keys, strict=True):
            if not key:
                continue
            if lookup.lag != lag:
                lag, as_of = lookup.lag, self.as_of(time, lookup.lag)
            outputs = self._outputs(lookup, key, time - lookup.lag, as_of, stored, done)
            for place, compute, inputs, measure in lookup.columns:
                if compute:
                    values[place] = compute(FLOATS, amount, *[outputs[at] for at in inputs])
                elif not measure:
                    values[place] = outputs[inputs[0]]
                elif time >= self._beginnings.get(measure, NEVER):
                    values[place] = min(max(outputs[inputs[0]], -FLOAT32_MAX), FLOAT32_MAX)
        return values

    def _outputs(
        self,
        lookup: Lookup,
        key: int,
        due: int,
        as_of: AsOf | None,
        stored: Mapping[Wanted, KeyState],
        done: _Outputs,
    ) -> list[float]:
        """With `as_of`, time stands still there. No event that has been seen is left out."""
        outputs: list[float] = []
        moment = self._moment_of(lookup, key, due, as_of) if as_of else due
        for _, name, reader, delay, is_of_payments in lookup.readings:
            parts, own = self._parts[name], moment - delay
            if as_of and not (is_of_payments and delay):
                # Another topic may be further on.
                own = max(own, parts.last_event(key, due))
            if (read := done.get((name, key, own))) is None:
                read = done[name, key, own] = reader.read_one(stored[name, key], parts, key, own)
            outputs += read
        return outputs

    def _moment_of(self, lookup: Lookup, key: int, due: int, as_of: AsOf) -> int:
        counts = self._counts.get(lookup.keys)
        last = counts.last_event(key, due) if counts else -NEVER
        # A key that has paid well after the slowest partition's end does not wait on that one.
        is_flowing = last > as_of.slowest + lookup.lag
        return max(last, as_of.newest if is_flowing else as_of.slowest)


def _lacked(question: Question, stored: Mapping[Wanted, KeyState]) -> tuple[KeyFields, ...]:
    lacked = (
        fields
        for lookup, key in zip(question.lookups, question.keys, strict=True)
        if key and any(stored[reading.name, key] is None for reading in lookup.readings)
        for fields in lookup.keys
    )
    return tuple(dict.fromkeys(lacked))
