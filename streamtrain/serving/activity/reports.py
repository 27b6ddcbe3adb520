"""Fraud reports in a server. It holds only the labels that the checkpoint's sums lack."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from streamtrain.features.aggregates.event_log import EventLog
from streamtrain.features.aggregates.guard import Guard
from streamtrain.features.aggregates.key_index import events_of_keys
from streamtrain.features.aggregates.report_checkpoint import Coverage, coverage_of
from streamtrain.features.aggregates.reports import Suspensions, spells, summed_reports, timed
from streamtrain.features.aggregates.series import Parts, Series
from streamtrain.features.aggregates.stored_reports import FileChoice, StoredReports
from streamtrain.features.aggregates.tables import hashes_of
from streamtrain.records.aggregates import LABELS, KeyFields
from streamtrain.records.hashing import NO_KEY
from streamtrain.records.key_sets import distinct, is_among
from streamtrain.records.keys import Keys
from streamtrain.records.times import EARLIEST, NEVER
from streamtrain.store.activity import SummedReports
from streamtrain.store.sorted_files import Records


class _Tiers(NamedTuple):
    """For one label delay. The sums are by table."""

    judged: Records
    """With `waiting`, the labels of the payments that the checkpoint has no label of."""
    waiting: Records
    suspensions: Suspensions
    judged_sums: dict[str, Series]
    waiting_sums: dict[str, Series]
    restated_sums: dict[str, Parts]


@dataclass(frozen=True)
class ServedReports:
    """Those that the label check has judged are many, and are summed again only after a step."""

    guard: Guard
    summed: SummedReports | None
    """What the checkpoint's sums have, if they are of use."""
    restated: Records
    """All the labels of payments that those sums have, and that have had news since."""
    batch: int = -1
    by_delay: dict[int, _Tiers] = field(default_factory=dict)

    @classmethod
    def following(cls, old: "ServedReports | None", log: EventLog, guard: Guard) -> "ServedReports":
        assert log.state.layout is not None
        delays, coverage = log.state.layout.label_delays, _usable_sums(log, guard)
        if old is None or not old._goes_on_with(coverage):
            old = cls(guard, coverage.summed if coverage else None, log.joined(LABELS, ()))
        new = _new_labels(log, coverage, old.batch)
        if old.by_delay and old.guard == guard and not len(new):
            return old
        restated = old.restated
        if coverage and len(ids := _summed_ids(log, coverage, new)):
            new = new[~is_among(new["key"], ids)]
            others = restated[~is_among(restated["key"], ids)]
            restated = log.joined(LABELS, [others, log.find(LABELS, log.files(LABELS), ids)])
        following = cls(guard, old.summed, restated, log.state.batch)
        for delay in delays:
            following.by_delay[delay] = following._tiers(old, timed(new, delay), delay, log)
        return following

    @property
    def parts(self) -> dict[str, Parts]:
        """By table."""
        parts = {}
        for own in self.by_delay.values():
            for name, judged in own.judged_sums.items():
                restated = own.restated_sums.get(name, Parts())
                series = (judged, own.waiting_sums[name], *restated.recent)
                parts[name] = restated._replace(recent=tuple(filter(len, series)))
        return parts

    def _goes_on_with(self, coverage: Coverage | None) -> bool:
        if coverage is None:
            return self.summed is None
        old, new = ((each.exclusions, each.withheld) for each in (self.guard, coverage.guard))
        return self.summed == coverage.summed and old == new

    def _tiers(self, old: "ServedReports", new: Records, delay: int, log: EventLog) -> _Tiers:
        guard, before = self.guard, old.by_delay.get(delay)
        is_alike = before is not None and old.guard == guard
        waiting = log.joined(LABELS, [before.waiting, new]) if before else new
        keeps_judged = before and is_alike and not is_among(new["key"], before.judged["key"]).any()
        if before and keeps_judged:
            judged = before.judged
        else:
            every = log.joined(LABELS, [before.judged, waiting]) if before else waiting
            oldest = min((listed.earliest for listed in log.files(LABELS)), default=EARLIEST)
            every = every[every["time"] >= oldest]
            is_waiting = is_among(every["key"], every["key"][~guard.has_judged(every)])
            judged, waiting = every[~is_waiting], every[is_waiting]

        unjudged = log.joined(LABELS, [waiting, timed(self.restated, delay)])
        reports, _ = spells(unjudged[guard.admits(unjudged)], log.layout.feeds)
        suspensions = guard.suspensions(reports)

        def summed(labels: Records) -> dict[str, Series]:
            keys = log.layout.payments.keys
            return summed_reports(labels, keys, delay, log.layout, guard, suspensions)

        has_same_labels = is_alike and self.restated is old.restated
        if before and has_same_labels and suspensions == before.suspensions:
            restated_sums = before.restated_sums
        else:
            held = distinct(judged["key"], waiting["key"])
            restated_sums = self._restated_sums(log, delay, held, suspensions)
        judged_sums = before.judged_sums if before and keeps_judged else summed(judged)
        return _Tiers(judged, waiting, suspensions, judged_sums, summed(waiting), restated_sums)

    def _restated_sums(
        self, log: EventLog, delay: int, held_ids: Keys, suspensions: Suspensions
    ) -> dict[str, Parts]:
        """For each of their keys, all but what the other tiers have."""

        def labels_of(key: KeyFields, keys: Keys, is_needed: FileChoice) -> Records:
            labels = events_of_keys(log, LABELS, {key: keys}, NEVER, is_needed)
            return np.asarray(labels[~is_among(labels["key"], held_ids)])

        sums, stored = {}, StoredReports.of(log, self.guard)
        for key in log.layout.payments.keys if len(self.restated) else ():
            keys = distinct(hashes_of(self.restated, log.layout.labels, [key]))
            keys = keys[keys != NO_KEY]
            moments, own = np.full(len(keys), NEVER), frozenset(keys.tolist())
            given = (partial(labels_of, key), suspensions, NEVER)
            for name, tiers in stored.tiers(key, delay, keys, moments, *given).items():
                of_these = tuple(each[is_among(each.keys, keys)] for each in tiers)
                sums[name] = Parts(recent=of_these, restated=own)
        return sums


def _usable_sums(log: EventLog, guard: Guard) -> Coverage | None:
    assert log.state.layout is not None
    if (coverage := coverage_of(log, guard)) is None:
        return None
    has_keys = set(coverage.summed.keys).issuperset(log.layout.payments.keys)
    has_delays = log.state.layout.label_delays.issubset(coverage.summed.delays)
    return coverage if has_keys and has_delays else None


def _new_labels(log: EventLog, coverage: Coverage | None, after_batch: int) -> Records:
    files = [listed for listed in log.files(LABELS) if listed.batch > after_batch]
    files = [listed for listed in files if coverage is None or coverage.may_lack(listed)]
    labels = log.read(LABELS, files, lambda labels: labels["batch"] > after_batch)
    if coverage is None:
        return labels
    is_lacking = np.zeros(len(labels), bool)
    for delay in coverage.summed.delays:
        is_lacking |= coverage.lacks(labels, delay)
    return np.asarray(labels[is_lacking])


def _summed_ids(log: EventLog, coverage: Coverage, labels: Records) -> Keys:
    """Those of these labels' payments that the sums have a label of."""
    old = labels[labels["paid_at"] <= coverage.summed.until]
    known = log.find(LABELS, log.files(LABELS, end=coverage.summed.until), distinct(old["key"]))
    return distinct(known["key"][coverage.has_summed(known)])
