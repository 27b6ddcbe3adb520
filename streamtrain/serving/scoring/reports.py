"""Fraud reports in a server."""

from dataclasses import dataclass
from typing import NamedTuple

from streamtrain.features.aggregates.event_log import EventLog
from streamtrain.features.aggregates.guard import Guard
from streamtrain.features.aggregates.reports import summed_reports, timed
from streamtrain.features.aggregates.series import Series
from streamtrain.records.aggregates import LABELS
from streamtrain.records.key_sets import is_among
from streamtrain.records.times import EARLIEST
from streamtrain.store.sorted_files import Records


class _Tiers(NamedTuple):
    """For one label delay."""

    judged: Records
    waiting: Records
    judged_sums: dict[str, Series]
    waiting_sums: dict[str, Series]


@dataclass(frozen=True)
class ServedReports:
    """Those that the label check has judged are many, and are summed again only after a step."""

    guard: Guard
    batch: int
    by_delay: dict[int, _Tiers]

    @classmethod
    def following(cls, old: "ServedReports | None", log: EventLog, guard: Guard) -> "ServedReports":
        layout, batch = log.state.layout, old.batch if old else -1
        assert layout is not None
        files = (listed for listed in log.files(LABELS) if listed.batch > batch)
        new = log.read(LABELS, files, lambda labels: labels["batch"] > batch)
        is_same = old is not None and old.guard == guard
        if old and is_same and not len(new):
            return old
        delays = old.by_delay if old else layout.label_delays
        by_delay = {
            delay: _after(
                old.by_delay[delay] if old else None, timed(new, delay), delay, is_same, log, guard
            )
            for delay in delays
        }
        return cls(guard, log.state.batch, by_delay)

    @property
    def tiers(self) -> dict[str, tuple[Series, ...]]:
        """By table."""
        return {
            name: (judged, own.waiting_sums[name])
            for own in self.by_delay.values()
            for name, judged in own.judged_sums.items()
        }


def _after(
    old: _Tiers | None, new: Records, delay: int, has_same_guard: bool, log: EventLog, guard: Guard
) -> _Tiers:
    def summed(labels: Records) -> dict[str, Series]:
        return summed_reports(labels, log.layout.payments.keys, delay, log.layout, guard)

    waiting = log.joined(LABELS, [old.waiting, new]) if old else new
    if old and has_same_guard and not is_among(new["key"], old.judged["key"]).any():
        return old._replace(waiting=waiting, waiting_sums=summed(waiting))
    every = log.joined(LABELS, [old.judged, waiting]) if old else waiting
    every = every[every["time"] >= min((f.earliest for f in log.files(LABELS)), default=EARLIEST)]
    is_waiting = is_among(every["key"], every["key"][~guard.has_judged(every)])
    judged, waiting = every[~is_waiting], every[is_waiting]
    return _Tiers(judged, waiting, summed(judged), summed(waiting))
