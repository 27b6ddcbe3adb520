"""Builds some keys' states again from their events, after an erasure or an exclusion."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamtrain.features.aggregates.event_log import EventLog, counted
from streamtrain.features.aggregates.key_index import events_of_keys
from streamtrain.features.aggregates.report_checkpoint import stored_tables, written_sums
from streamtrain.features.aggregates.states import StateFiles
from streamtrain.features.aggregates.tables import aggregator_of, hashes_of
from streamtrain.features.aggregates.view import Activity
from streamtrain.records.aggregates import LABELS, KeyFields
from streamtrain.records.hashing import NO_KEY
from streamtrain.records.key_sets import distinct, is_among
from streamtrain.records.keys import Keys
from streamtrain.records.spans import Spans, in_spans
from streamtrain.store.activity import ActivityFile, Table
from streamtrain.store.runs import Run
from streamtrain.store.sorted_files import Records, SortedFile, concatenated, prefixes
from streamtrain.store.workers import Workers

_KEYS_A_TASK = 50_000


class _KeysTask(NamedTuple):
    source: str
    key: KeyFields
    touched: dict[Table, Keys]
    """The tables by that key, and by each pair that starts with it."""
    keys: Keys


def rebuild_keys(log: EventLog, workers: Workers, changed: Mapping[str, Records]) -> None:
    """`changed` has, by source, the `keys` of the events that no longer count, or do again."""
    tasks = list(_tasks(log, changed))
    work = sum(len(task.keys) for task in tasks)
    written = workers.spread(partial(_rebuilt, log.only(log.state.files)), tasks, work)
    touched: dict[Table, list[Keys]] = {}
    for task in tasks:
        for table, keys in task.touched.items():
            touched.setdefault(table, []).append(keys)
    runs = _without(log, workers, {table: distinct(*keys) for table, keys in touched.items()})
    for name, files in (each for own in written for each in own.items()):
        log.written.update(listed.file.path for listed in files)
        runs[name] = (*runs.get(name, ()), *[Run(files)] * bool(files))
    log.update(
        checkpoint=replace(log.state.checkpoint, runs=runs), generation=log.state.generation + 1
    )


def follow_exclusions(log: EventLog, workers: Workers, exclusions: Spans) -> None:
    assert log.state.layout is not None
    old = log.state.checkpoint.exclusions
    changed = {}
    for source in {table.source for table in log.state.layout.tables}:
        spans = set(old).symmetric_difference(exclusions)
        files = list({f: None for start, end in spans for f in log.files(source, start, end)})
        find = partial(_keys_that_differ, log.only(), old, exclusions)
        if parts := workers.spread(find, files, sum(listed.rows for listed in files)):
            changed[source] = concatenated(parts, parts[0].dtype)
    log.update(checkpoint=replace(log.state.checkpoint, exclusions=tuple(exclusions)))
    rebuild_keys(log, workers, changed)
    log.clear_cache()


def keys_alone(events: Records) -> Records:
    keys = np.empty(len(events), [("keys", "<u8", events["keys"].shape[1:])])
    keys["keys"] = events["keys"]
    return keys


def _keys_that_differ(log: EventLog, old: Spans, new: Spans, listed: ActivityFile) -> Records:
    events = log.read(listed.kind, [listed])
    return keys_alone(events[in_spans(events["time"], old) != in_spans(events["time"], new)])


def _tasks(log: EventLog, changed: Mapping[str, Records]) -> Iterator[_KeysTask]:
    for name, events in changed.items():
        source = log.source(name)
        for key in source.keys:
            tables = [t for t in stored_tables(log.state) if (t.source, t.keys[0]) == (name, key)]
            hashes = hashes_of(events, source, [key])
            keys = distinct(hashes[hashes != NO_KEY])
            for start in range(0, len(keys) if tables else 0, _KEYS_A_TASK):
                own = events[is_among(hashes, some := keys[start : start + _KEYS_A_TASK])]
                touched = {table: distinct(hashes_of(own, source, table.keys)) for table in tables}
                yield _KeysTask(name, key, touched, some)


def _rebuilt(log: EventLog, task: _KeysTask) -> dict[str, tuple[SortedFile, ...]]:
    assert log.state.layout is not None
    checkpoint = log.state.checkpoint
    events = events_of_keys(log, task.source, {task.key: task.keys}, checkpoint.cut)
    if task.source == LABELS and checkpoint.reports:
        return dict(written_sums(log, checkpoint.reports, task.key, events))
    events = counted(events[events["batch"] <= checkpoint.batch], checkpoint.exclusions)
    # A key's new partners need all of its pairs.
    tables = [t for t in log.state.layout.tables if t.source == task.source and task.key in t.keys]
    activity = Activity(log.layout, tables)
    for source, delay in activity.feeds:
        activity = activity.adding(
            (source, delay), events[events["time"] <= checkpoint.cut - delay]
        )
    written = {}
    for table, keys in task.touched.items():
        cut = checkpoint.cut - table.delay
        states = aggregator_of(table).merge(activity.parts[table.name], keys, cut)
        written[table.name] = StateFiles(log.store, table).write(states)
    return written


def _without(
    log: EventLog, workers: Workers, touched: Mapping[Table, Keys]
) -> dict[str, tuple[Run, ...]]:
    """The checkpoint's runs, in which no file has an old state of these keys."""
    runs, suspects = dict(log.state.checkpoint.runs), []
    for table, keys in touched.items():
        for listed in (each for run in runs.get(table.name, ()) for each in run.files):
            first = np.searchsorted(prefixes(keys), listed.low)
            end = np.searchsorted(prefixes(keys), listed.high, "right")
            if first < end:
                suspects.append((StateFiles(log.store, table), listed, keys[first:end]))
    work = sum(len(keys) for _, _, keys in suspects)
    cleared = dict(workers.spread(_cleared, suspects, work))
    log.written.update(f.file.path for old, new in cleared.items() for f in new if f != old)
    for table in touched:
        files = (
            tuple(new for old in run.files for new in cleared.get(old, (old,)))
            for run in runs.get(table.name, ())
        )
        runs[table.name] = tuple(Run(own) for own in files if own)
    return runs


def _cleared(
    suspect: tuple[StateFiles, SortedFile, Keys],
) -> tuple[SortedFile, Sequence[SortedFile]]:
    files, listed, keys = suspect
    if not len(files.find(Run((listed,)), keys)):
        return listed, (listed,)
    states = files.read([listed])
    return listed, files.write(states[~is_among(states.keys, keys)])
