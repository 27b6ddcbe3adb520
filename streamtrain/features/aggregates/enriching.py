"""Gives the events in the log a new key or a new measure, from the rows that are still landed."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamtrain.features.aggregates.event_log import WITH_ID, EventLog, conformed, content_key
from streamtrain.features.aggregates.news import CONTENT_BITS, News
from streamtrain.records.aggregates import PAYMENTS, KeyFields, source_of
from streamtrain.records.key_sets import distinct, firsts, is_among, order_by
from streamtrain.records.keys import Keys, mix
from streamtrain.records.times import CLOCK_SKEW, EARLIEST
from streamtrain.store.activity import ActivityFile, History, LogLayout, Source
from streamtrain.store.catalog import Catalog, EventFile, RowFile
from streamtrain.store.sorted_files import Records
from streamtrain.store.workers import Workers


class Enriched(NamedTuple):
    sources: set[str]
    measures: set[str]
    history: History


class _FileTask(NamedTuple):
    listed: ActivityFile
    source: Source
    """What its events are to have."""
    keys: tuple[KeyFields, ...]
    """Those that they are to be given."""
    landed: Sequence[RowFile | EventFile]


def lacking_measures(log: EventLog, listed: ActivityFile, source: Source) -> list[str]:
    """Those that the file lacks, unless that is known already."""
    until = log.state.history.lacking_until
    had = (*listed.measures, source.plain_count)
    lacking = (name for name in source.measures if name not in had)
    return [name for name in lacking if listed.latest > until.get(name, EARLIEST - 1)]


def enrich(
    log: EventLog,
    wanted: LogLayout,
    catalog: Catalog,
    workers: Workers,
    all_keys: bool = False,
    only_waiting: bool = False,
) -> Enriched:
    """With `all_keys`, landed rows give their keys afresh, as when a word is a key again."""
    assert log.state.layout is not None
    had = log.state.layout.filled.every_source
    enriched, tasks = Enriched(set(), set(), History()), []
    history = History()
    for source in wanted.sources:
        own = catalog.rows if source.name == PAYMENTS else _landed(catalog, source)
        old_keys = had[source.name].keys if source.name in had and not all_keys else ()
        new_keys = () if source.follows else tuple(k for k in source.keys if k not in old_keys)
        for kind in (*[source] * (not only_waiting), *[source.waiting] * source.follows):
            for listed in log.files(kind.name):
                history += History({source.name: listed.earliest})
                keys = tuple(key for key in new_keys if all_keys or key not in listed.keys)
                measures = lacking_measures(log, listed, kind)
                # An event that follows a payment may have been moved up to that payment's time.
                start = listed.earliest - CLOCK_SKEW * source.follows
                landed = [f for f in own if f.latest >= start and f.earliest <= listed.latest]
                if landed and (keys or measures):
                    tasks.append(_FileTask(listed, kind, keys, landed))
                    enriched.sources.add(source.name)
                    enriched.measures.update(measures)
                else:
                    history += History(lacking_until=dict.fromkeys(measures, listed.latest))
    work = partial(_enriched, log.only(), wanted, workers.local)
    results = workers.spread(work, tasks, sum(task.listed.rows for task in tasks))
    log.drop(task.listed for task in tasks)
    log.add(listed for files, _ in results for listed in files)
    if spans := [
        (t.listed.earliest, t.listed.latest) for t in tasks if t.source.name == PAYMENTS and t.keys
    ]:
        enriched.sources.update(_pass_keys_on(log, wanted, workers, min(spans)[0]))
    return enriched._replace(history=sum((own for _, own in results), history))


def _landed(catalog: Catalog, source: Source) -> list[EventFile]:
    return [listed for listed in catalog.events if source_of(listed.stream) == source.name]


def _enriched(
    log: EventLog, wanted: LogLayout, workers: Workers, task: _FileTask
) -> tuple[list[ActivityFile], History]:
    listed, source, new_keys, landed = task
    events = conformed(log.read_as_written(listed), listed, source).copy()
    news = News.together(News.of_file(each, workers, wanted) for each in landed)
    origin = wanted.every_source[source.origin]
    given = conformed(news.of(origin), origin, source)
    shared = [key for key in source.keys if key in listed.keys and key not in new_keys]
    own, theirs = (_signatures(each, source, shared) for each in (events, given))
    places = firsts(theirs)
    is_landed = is_among(own, theirs)
    given = given[places[np.searchsorted(theirs[places], own[is_landed])]]
    for at in map(source.keys.index, new_keys):
        events["keys"][is_landed, at] = given["keys"][:, at]
    lacking_until = {}
    for at, name in enumerate(source.measures):
        if name not in (*listed.measures, source.plain_count):
            events["measures"][is_landed, at] = given["measures"][:, at]
            unlanded = int(events["time"][~is_landed].max(initial=EARLIEST - 1))
            unkept = min(news.history.lacking_until.get(name, EARLIEST - 1), listed.latest)
            lacking_until[name] = max(unlanded, unkept)
    lacking_until = {name: time for name, time in lacking_until.items() if time >= EARLIEST}
    return log.only().write(source.name, events, source), History(lacking_until=lacking_until)


def _signatures(events: Records, source: Source, keys: Sequence[KeyFields]) -> Keys:
    """What matches an event in the log with its landed row. Those that look alike are numbered."""
    if source.follows:
        hashes = events["identity"] >> CONTENT_BITS
    else:
        hashes = mix(events["key"], events["time"].astype(np.uint64))
        for at in map(source.keys.index, keys):
            hashes = np.where(events["kind"] == WITH_ID, hashes, mix(hashes, events["keys"][:, at]))
    order = order_by(hashes)
    turns = np.empty(len(hashes), np.uint64)
    turns[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
    return mix(hashes, turns)


def _pass_keys_on(log: EventLog, wanted: LogLayout, workers: Workers, start: int) -> set[str]:
    """From the payments since then to their labels and other followers. Gives those sources."""
    followers = [wanted.labels, *(stream for stream in wanted.streams if stream.follows)]
    files = [listed for source in followers for listed in log.files(source.name, start)]
    work = partial(_with_keys, log.only(log.files(PAYMENTS, start)))
    results = workers.spread(work, files, sum(listed.rows for listed in files))
    log.drop(files)
    log.add(listed for own in results for listed in own)
    return {listed.kind for listed in files}


def _with_keys(log: EventLog, listed: ActivityFile) -> list[ActivityFile]:
    source = replace(log.source(listed.kind), measures=listed.measures)
    events = conformed(log.read_as_written(listed), listed, source).copy()
    files = log.files(PAYMENTS, int(events["paid_at"].min()), int(events["paid_at"].max()))
    # The label of a payment without an id knows it only by its time and amount.
    by_content = content_key(events["paid_at"], events["amount"])
    payments = log.find(PAYMENTS, files, distinct(events["key"], by_content))
    payments = payments[firsts(payments["key"])]
    ids = np.where(is_among(events["key"], payments["key"]), events["key"], by_content)
    has_payment = is_among(ids, payments["key"])
    places = np.searchsorted(payments["key"].copy(), ids[has_payment])
    events["keys"][has_payment] = payments["keys"][places]
    return log.only().write(listed.kind, events, source)
