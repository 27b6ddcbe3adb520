"""Works out payments' columns once, and folds the payments into their keys' stored sums."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from streamtrain.features.activity.channels import MONTH, Channel, channels_of
from streamtrain.features.activity.guard import Guard
from streamtrain.features.activity.reports import Reports, timed
from streamtrain.features.activity.timelines import Timeline
from streamtrain.features.activity.trail import Trail, record_type, signatures
from streamtrain.features.activity.view import Activity
from streamtrain.records.hashing import NO_KEY
from streamtrain.records.key_sets import distinct
from streamtrain.records.spans import Spans, in_spans
from streamtrain.records.times import EARLIEST, MINUTE, NEVER, SECOND
from streamtrain.store import paths
from streamtrain.store.activity import ActivityLayout, Sums
from streamtrain.store.backends import Store
from streamtrain.store.runs import Runs
from streamtrain.store.sorted_files import Records, SortedFiles

PAYMENTS_AT_A_TIME = 200_000
MARGIN = 10 * MINUTE
"""The sums stop this far short, so that a row that is a little late still gets exact columns."""


def cut_of(sums: Sums, layout: ActivityLayout) -> int:
    """The sums have the payments up to this time, and the ripe ones up to a label delay before."""
    return sums.through - layout.lag - MARGIN


def runs_of(store: Store, channel: Channel) -> Runs:
    return Runs(SortedFiles(store, paths.ACTIVITY, sum_type(channel)))


def as_timeline(channel: Channel, records: Records) -> Timeline:
    values = records["values"][:, : len(channel.decay.spans) + 1]
    return Timeline(*map(np.ascontiguousarray, (records["key"], records["time"], values)))


def unsettled(
    trail: Trail,
    delay: int,
    end: int,
    chosen: Callable[[Records], NDArray[np.bool_]] | None = None,
    since: tuple[int, int] = (-1, EARLIEST),
) -> Records:
    """The payments through `end` that sums with this delay lack.

    `since` leaves out those that are both from up to a batch and from up to a time.
    """
    sums = trail.state.sums
    had = ((sums.batch, cut_of(sums, trail.layout) - delay), since)

    def is_new(batch: Any, time: Any) -> Any:
        first, second = ((batch > by_batch) | (time > by_time) for by_batch, by_time in had)
        return first & second

    def is_wanted(payments: Records) -> NDArray[np.bool_]:
        found = is_new(payments["batch"], payments["time"]) & (payments["time"] <= end)
        return np.asarray(found & chosen(payments) if chosen else found)

    files = (f for f in trail.files("payments", end=end) if is_new(f.batch, min(f.latest, end)))
    return trail.read("payments", files, is_wanted)


def counted(payments: Records, exclusions: Spans) -> Records:
    return payments[~in_spans(payments["time"], exclusions)] if exclusions else payments


def activity_of(trail: Trail, asked: Records, recent: Records, ripening: Records) -> Activity:
    """With the sums of these payments' keys alone, and no reports."""
    sums, settled = trail.state.sums, {}
    for channel in channels_of(trail.layout).values():
        own = ripening if channel.kind == "ripe" else recent
        keys = distinct(channel.keys(asked), channel.keys(own))
        found = runs_of(trail.store, channel).find(sums.runs.get(channel.name, ()), keys)
        settled[channel] = (as_timeline(channel, found),)
    events = (counted(payments, sums.exclusions) for payments in (recent, ripening))
    return Activity(trail.layout, settled).adding(*events)


def reports_of(trail: Trail, guard: Guard, end: int = NEVER) -> Reports:
    labels = timed(trail.read("labels", trail.files("labels", end=end)), trail.layout)
    return Reports.of(labels[labels["time"] <= end], trail.layout, guard)


@dataclass
class Settling:
    trail: Trail
    guard: Guard
    most_keys: int

    def advance(self, through: int, columns_from: int = EARLIEST, batch: int | None = None) -> None:
        """A part at a time, so that the driver's memory does not follow a window's size."""
        batch, self._through = self.trail.state.batch if batch is None else batch, through
        for stop in self._stops(through):
            self._fold(stop, batch, columns_from)
            self.trail.tidy()

    def rebuild(self, through: int | None = None, columns_from: int | None = None) -> None:
        """Builds the sums from the trail. Columns stay as served, without `columns_from`."""
        trail, old = self.trail, self.trail.state.sums
        fresh = Sums(exclusions=tuple(self.guard.exclusions))
        trail.update(sums=fresh, edition=trail.state.edition + 1)
        through = old.through if through is None else through
        if columns_from is None:
            self.advance(through, NEVER, old.batch)
        else:
            trail.drop(trail.files("columns"))
            self.advance(through, columns_from)
        # They are a counter's, which must not fall or count a key again.
        trail.update(sums=replace(trail.state.sums, evicted=old.evicted))

    @cached_property
    def _reports(self) -> Reports:
        return reports_of(self.trail, self.guard, self._through)

    def _stops(self, through: int) -> Iterator[int]:
        rows, last = 0, self.trail.state.sums.through
        for listed in sorted(self.trail.files("payments", last, through), key=attrgetter("latest")):
            if (
                rows := rows + listed.rows
            ) >= PAYMENTS_AT_A_TIME and last < listed.latest < through:
                yield (last := listed.latest)
                rows = 0
        yield through

    def _fold(self, through: int, batch: int, columns_from: int) -> None:
        trail, layout, old = self.trail, self.trail.layout, self.trail.state.sums
        recent, ripening = (
            unsettled(trail, delay, through - 1 - delay, lambda found: found["batch"] <= batch)
            for delay in (0, layout.label_delay)
        )
        asked = recent[(recent["time"] >= old.through) | (recent["batch"] > old.batch)]
        asked = asked[asked["time"] >= columns_from]
        activity = activity_of(trail, asked, recent, ripening)
        if len(asked):
            self._write_columns(asked, activity)
        new = replace(
            old, through=through, batch=batch, runs=dict(old.runs), evicted=dict(old.evicted)
        )
        for channel in channels_of(layout).values():
            cut = cut_of(new, layout) - channel.delay
            own = counted(ripening if channel.kind == "ripe" else recent, old.exclusions)
            keys = distinct(channel.keys(own)[own["time"] <= cut])
            if not len(keys := keys[keys != NO_KEY]):
                continue
            runs, width = runs_of(trail.store, channel), len(channel.decay.spans) + 1
            found = activity.states(channel, keys, np.full(len(keys), cut))
            records = np.zeros(len(keys), runs.files.dtype)
            records["key"], records["time"] = keys, found.last
            records["values"][:, 0] = (found.last - found.first) / SECOND
            records["values"][:, 1:width] = found.sums_at(found.last).T
            keep = partial(self._kept, channel, cut, new.evicted)
            new.runs[channel.name] = own_runs = runs.appended(
                old.runs.get(channel.name, ()), records, keep
            )
            trail.written.update(listed.file.path for listed in own_runs[-1].files)
            trail.on_progress()
        trail.update(sums=new)

    def _write_columns(self, asked: Records, activity: Activity) -> None:
        found = dataclasses.replace(activity, reports=(self._reports,)).columns(asked)
        records = np.zeros(len(asked), record_type("columns", len(activity.layout.keys)))
        records["key"], records["id"] = signatures(asked), asked["key"]
        records["time"], records["kind"] = asked["time"], asked["kind"]
        records["values"][:, : found.shape[1]] = found
        self.trail.write("columns", records)

    def _kept(
        self, channel: Channel, cut: int, evicted: dict[str, int], records: Records, ranges: int
    ) -> Records:
        """Past the cap the least active go, so a flood of new keys spares the regulars."""
        records = records[cut - records["time"] <= channel.decay.forgets_after]
        if (excess := len(records) - self.most_keys // ranges) <= 0:
            return np.asarray(records)
        counts = records["values"][:, channel.monthly_count + 1]
        activity = np.log(counts.astype(float)) + (records["time"] - cut) / MONTH
        evicted[channel.name] = evicted.get(channel.name, 0) + excess
        return np.asarray(records[np.sort(np.argsort(activity, kind="stable")[excess:])])


@lru_cache
def sum_type(channel: Channel) -> np.dtype[Any]:
    width = len(channel.decay.spans) + 1
    values = ("values", "<f4", (width + width % 2,))
    return np.dtype([("key", "<u8"), ("time", "<i8"), values, ("kind", "<u4"), ("check", "<u4")])
