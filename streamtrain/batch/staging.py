"""A file's labelled records, parsed once and kept in parts, so that memory holds one at a time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.config.settings import Config
from streamtrain.labels.files import LabelCounts, LabelFiles, no_labels
from streamtrain.labels.join import final_labels
from streamtrain.labels.ripeness import Ripeness
from streamtrain.labels.rules import LabelRules, own_labels
from streamtrain.labels.weights import Completeness, weighed
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.files.streams import FollowerCheck, stream_tables
from streamtrain.records.key_sets import distinct, is_among
from streamtrain.records.keys import Keys, id_keys, row_keys, uniforms
from streamtrain.records.outcome_sources import NOT_TOLD
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import sample_schema_of
from streamtrain.records.tables import (
    TIME,
    as_stream_events,
    event_times,
    features_as,
    labels,
    weights_of,
    window_starts,
    with_column,
    with_order,
)
from streamtrain.records.times import EARLIEST, NEVER
from streamtrain.store.backends import Store
from streamtrain.store.door import Door
from streamtrain.store.events import outcome_reports
from streamtrain.store.formats import StoredFile

_PART_VALUES = 4_000_000


@dataclass
class StagedRows:
    store: Store
    rules: LabelRules
    door: Door
    parts: list[StoredFile] = field(default_factory=list)
    test_from: int = NEVER
    """Rows from this time on are held out."""
    copies: pa.Table | None = None
    """By `offset`, the final label of each row that has a copy, or a label in another file."""
    label_counts: LabelCounts | None = None
    erased: int = 0
    """How many of the file's rows the door has turned away."""
    traced: set[int] = field(default_factory=set)
    reports: pa.Table | None = None
    """The labels from another file."""
    ripeness: Ripeness | None = None
    window_rows: Counter[int] = field(default_factory=Counter)
    """With `latest`, by each window's start: its rows, labelled or not, and the last one's time."""
    latest: dict[int, int] = field(default_factory=dict)
    _attempts: list[tuple[StoredFile, int, int]] = field(default_factory=list)
    """Each with its first time and its last."""
    _events: list[tuple[str, StoredFile]] = field(default_factory=list)
    _ids: list[Keys] = field(default_factory=list)
    _keeps_features: bool = False

    @classmethod
    def of(
        cls,
        records: RecordFile,
        config: Config,
        store: Store,
        folder: str,
        test_share: float,
        door: Door,
    ) -> Self:
        staged, times, keys = cls(store, LabelRules.of(config), door), [], []
        size = _PART_VALUES // len(sample_schema_of(Schema.of(config)).features)
        feed = LabelFiles(records.labels, config) if records.labels else None
        for part in _joined(staged._admitted(records, feed, folder), size):
            staged.parts.append(store.write_table(f"{folder}/{len(staged.parts):06}", part))
            times.append(event_times(part))
            keys.append(id_keys(part) if config.schema.id else np.empty(0, np.uint64))
        if not staged.parts:
            raise no_labels(records)
        reports = staged._read_the_rest(records, feed, folder)
        found, counts = np.unique(np.concatenate(keys), return_counts=True)
        if len(repeated := distinct(found[counts > 1], id_keys(reports) if reports else found[:0])):
            parts = (store.read_table(part).drop_columns("features") for part in staged.parts)
            rows = pa.concat_tables(p.filter(is_among(id_keys(p), repeated)) for p in parts)
            known, delays = final_labels(rows, staged.rules, reports)
            ends = window_starts(rows, staged.rules.window_size) + staged.rules.window_size
            came = pa.array(
                ends + np.nan_to_num(delays).astype(np.int64), TIME, mask=np.isnan(delays)
            )
            staged.copies = pa.table({"offset": rows["offset"], "label": known, "label_time": came})
        slim = [rows.select(["time", "label", "label_time"]) for rows in staged.tables()]
        if config.task == "binary" and slim:
            told = pa.concat_tables(slim)
            told_at = np.asarray(told["label_time"].cast(pa.int64()).cast(pa.float64(), safe=False))
            staged.ripeness = Ripeness.of(event_times(told), labels(told), told_at)
        if test_share:
            staged.test_from = int(
                np.quantile(np.concatenate(times), 1 - test_share, method="higher")
            )
        return staged

    @classmethod
    def of_history(cls, records: RecordFile, config: Config, store: Store, door: Door) -> Self:
        """Only `attempts`, which have their features, and the rest of activity's events."""
        staged = cls(store, LabelRules.of(config), door, _keeps_features=True)
        feed = LabelFiles(records.labels, config) if records.labels else None
        for _ in staged._admitted(records, feed, "history"):
            pass
        staged._read_the_rest(records, feed, "history")
        return staged

    def tables(self, side: str = "both") -> Iterator[pa.Table]:
        """`side` is train, test or both."""
        return filter(len, (self.part(position, side) for position in range(len(self.parts))))

    def part(self, position: int, side: str) -> pa.Table:
        rows = self.store.read_table(self.parts[position])
        known = self.rules.presumed(own_labels(rows), np.asarray(rows["observed"]))
        if self.copies:
            places = pc.index_in(rows["offset"], self.copies["offset"].combine_chunks())
            known = np.where(places.is_valid(), self.copies["label"].take(places), known)
            told = pc.if_else(
                places.is_valid(), self.copies["label_time"].take(places), rows["label_time"]
            )
            rows = with_column(rows, "label_time", told)
        rows = weighed(with_column(rows, "label", known), self.rules)
        rows = rows.filter(~np.isnan(known) & (weights_of(rows) > 0))
        return (
            rows
            if side == "both"
            else rows.filter((event_times(rows) < self.test_from) == (side == "train"))
        )

    def sample(self, size: int, salt: str) -> pa.Table:
        """About so many training rows of each of two classes, weighted to stand for all."""
        chances, parts = np.minimum(size / np.maximum(self.class_counts(), 1), 1), []
        for rows in self.tables("train"):
            own = chances[labels(rows).astype(int)]
            rows = with_column(rows, "weight", weights_of(rows) / own)
            parts.append(rows.filter(uniforms(row_keys(rows), salt) < own))
        return pa.concat_tables(parts)

    def completeness(self, rows: pa.Table) -> Completeness | None:
        return self.ripeness.at(event_times(rows)) if self.ripeness else None

    def class_counts(self) -> NDArray[np.int64]:
        counts = (np.bincount(labels(t).astype(int), minlength=2) for t in self.tables("train"))
        return np.asarray(sum(counts))

    def attempts(self, start: int = EARLIEST, end: int = NEVER) -> Iterator[pa.Table]:
        """With entities, every row of the file, or at least those from `start` through `end`."""
        own = (file for file, first, last in self._attempts if first <= end and last >= start)
        return map(self.store.read_table, own)

    def stream_events(self) -> Iterator[tuple[str, pa.Table]]:
        return ((name, self.store.read_table(file)) for name, file in self._events)

    def rewrite(self, change: Callable[[pa.Table], pa.Table]) -> None:
        """Changes each of `tables()`, whose labels are final."""
        stem, tables = f"{self.parts[0].path}-again", map(change, self.tables())
        self.parts = [self.store.write_table(f"{stem}/{at:06}", t) for at, t in enumerate(tables)]
        self.copies = None

    def categories(self, schema: Schema) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {name: set() for name in schema.categorical}
        for rows in self.tables("train") if found else ():
            columns = dict(zip(schema.features, features_as(rows, schema), strict=True))
            for name, present in found.items():
                present.update(columns[name].drop_null().unique().to_pylist())
        return found

    def _admitted(
        self, records: RecordFile, feed: LabelFiles | None, folder: str
    ) -> Iterator[pa.Table]:
        """The rows that have a label, and have not been erased."""
        for rows in records.tables():
            known = self.rules.presumed(own_labels(rows), np.asarray(rows["observed"]))
            is_labelled = ~np.isnan(known) | (feed.meet(rows) if feed else False)
            found = self.door.match(rows)
            self.erased += int(found.is_erased.sum())
            self.traced |= found.traced
            self._note_times(event_times(rows)[~found.is_erased])
            rows = with_order(rows, 0, rows["row"])
            attempts = rows.filter(~found.is_erased)
            if attempts and (records.schema.entities or self._keeps_features):
                own = attempts if self._keeps_features else attempts.drop_columns("features")
                file = self.store.write_table(f"{folder}/attempts-{len(self._attempts):06}", own)
                self._attempts.append(
                    (file, int(event_times(own).min()), int(event_times(own).max()))
                )
            if any(stream.payment for stream in records.schema.streams):
                self._ids.append(id_keys(rows))
            # A duplicate may say only that its payment was declined.
            has_outcome = np.asarray(rows["outcome_source"]) != NOT_TOLD
            is_needed = is_labelled | (has_outcome & np.asarray(rows["id"].is_valid()))
            yield rows.filter(is_needed & ~found.is_erased)

    def _read_the_rest(
        self, records: RecordFile, feed: LabelFiles | None, folder: str
    ) -> pa.Table | None:
        """The files of labels and of streams. Gives the labels, with the streams' outcomes."""
        if feed:
            self.label_counts, self.reports = feed.counts(), feed.reports()
        reports, check = [self.reports] if self.reports else [], FollowerCheck(records)
        for name, events in stream_tables(records):
            check.note(name, events)
            stem = f"{folder}/events-{len(self._events):06}"
            self._events.append((name, self.store.write_table(stem, as_stream_events(events))))
            reports += filter(len, [outcome_reports(events)])
        check.check(distinct(np.empty(0, np.uint64), *self._ids))
        return pa.concat_tables(reports) if reports else None

    def _note_times(self, times: NDArray[np.int64]) -> None:
        times = np.sort(times)
        starts, counts = np.unique(times - times % self.rules.window_size, return_counts=True)
        lasts = times[np.cumsum(counts) - 1]
        for start, count, last in np.column_stack([starts, counts, lasts]).tolist():
            self.window_rows[start] += count
            self.latest[start] = max(last, self.latest.get(start, last))


def _joined(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    waiting: list[pa.Table] = []
    for table in filter(len, tables):
        waiting.append(table)
        if sum(map(len, waiting)) >= rows:
            yield pa.concat_tables(waiting)
            waiting = []
    if waiting:
        yield pa.concat_tables(waiting)
