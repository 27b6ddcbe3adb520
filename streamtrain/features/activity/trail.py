"""The trail: each payment's time, amount and hashed keys, and the labels of those called frauds.

These are the facts that activity is a function of. They are small, and outlive the landed rows.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import astuple, replace
from numpy.typing import NDArray

from streamtrain.features.activity.figures import row_width
from streamtrain.records.entities import KeyFields
from streamtrain.records.key_sets import order_by
from streamtrain.records.keys import Keys, float_bits, id_keys, mix
from streamtrain.records.tables import event_times
from streamtrain.records.times import EARLIEST, NEVER
from streamtrain.store import paths
from streamtrain.store.activity import ActivityFile, ActivityLayout, ActivityState, FileKind
from streamtrain.store.backends import Store
from streamtrain.store.door import Door, Match
from streamtrain.store.events import OF_A_FEED
from streamtrain.store.sorted_files import Records, SortedFiles, concatenated, prefixes

WITH_ID, WITHOUT_ID = range(2)
"""The kinds of payment. Without an id, a hash of its time and amount is its `key`."""
FILE_RECORDS = 65_536

_FOLDERS = {"payments": paths.TRAIL, "labels": paths.TRAIL, "columns": paths.ACTIVITY}


@lru_cache
def record_type(kind: FileKind, entities: int) -> np.dtype[Any]:
    paid = [("amount", "<f4"), ("batch", "<u4"), ("keys", "<u8", (entities,))]
    told = [("sent_at", "<i8"), ("offset", "<i8"), ("entry", "<u4"), ("label", "<f4")]
    width = row_width(entities)
    fields: dict[str, list[Any]] = {
        "payments": paid,
        "labels": [*told, *OF_A_FEED, ("paid_at", "<i8"), *paid],
        "columns": [("id", "<u8"), ("values", "<f4", (width + width % 2,))],
    }
    return np.dtype(
        [("key", "<u8"), ("time", "<i8"), *fields[kind], ("kind", "<u4"), ("check", "<u4")]
    )


def payments_of(rows: pa.Table, layout: ActivityLayout) -> Records:
    found = np.zeros(len(rows), record_type("payments", len(layout.keys)))
    found["time"], found["amount"] = event_times(rows), rows["amount"]
    found["kind"] = np.where(np.asarray(rows["id"].is_valid()), WITH_ID, WITHOUT_ID)
    found["key"] = np.where(
        found["kind"] == WITH_ID, id_keys(rows), content_key(found["time"], found["amount"])
    )
    hasher = layout.hasher
    for at, fields in enumerate(layout.keys if rows else ()):
        found["keys"][:, at] = hasher.of_rows(rows, fields)
    return found


def signatures(payments: Records) -> Keys:
    """A hash of all that a payment's columns depend on, by which they are stored."""
    found = content_key(payments["time"], payments["amount"])
    for keys in payments["keys"].T:
        found = mix(found, keys)
    return found


def match(door: Door, records: Records, layout: ActivityLayout) -> Match:
    """Of the records of any kind of file."""
    names = records.dtype.names or ()
    if "keys" not in names:
        return door.match_hashed(records["id"], records["kind"] == WITH_ID, records["time"], {})
    keys = dict(zip(layout.keys, records["keys"].T, strict=True))
    if "paid_at" in names:
        return door.match_hashed(records["key"], True, records["paid_at"], keys)
    return door.match_hashed(records["key"], records["kind"] == WITH_ID, records["time"], keys)


@dataclass
class Trail:
    """A working copy of the state. It writes files, which count once its `state` is logged."""

    store: Store
    state: ActivityState
    on_progress: Callable[[], object] = lambda: None
    written: set[str] = field(default_factory=set)

    @property
    def layout(self) -> ActivityLayout:
        assert self.state.layout is not None
        return self.state.layout

    def files(self, kind: FileKind, start: int = EARLIEST, end: int = NEVER) -> list[ActivityFile]:
        """Those that may have a record from `start` through `end`."""
        own = (listed for listed in self.state.files if listed.kind == kind)
        return [listed for listed in own if listed.latest >= start and listed.earliest <= end]

    def read(
        self,
        kind: FileKind,
        files: Iterable[ActivityFile],
        chosen: Callable[[Records], NDArray[np.bool_]] | None = None,
    ) -> Records:
        parts = []
        for listed in files:
            records = self._conformed(
                self._sorted(kind, listed.keys).read(listed), kind, listed.keys
            )
            parts.append(records.compress(chosen(records)) if chosen else records)
            self.on_progress()
        return self.joined(kind, parts)

    def find(self, kind: FileKind, files: Sequence[ActivityFile], keys: Keys) -> Records:
        parts = []
        for own in {listed.keys for listed in files}:
            found = self._sorted(kind, own).find([f for f in files if f.keys == own], keys)
            parts.append(self._conformed(found, kind, own))
        return self.joined(kind, parts)

    def joined(self, kind: FileKind, parts: Iterable[Records]) -> Records:
        return concatenated(parts, record_type(kind, len(self.layout.keys)))

    def write(self, kind: FileKind, records: Records) -> None:
        """Each file has one stretch of time, in the order of its records' keys."""
        order, added = order_by(records["time"]), []
        for start in range(0, len(order), FILE_RECORDS):
            part = records.take(order[start : start + FILE_RECORDS])
            files = self._sorted(kind, self.layout.keys).write(part, prefixes(part["key"]))
            batch = 0 if kind == "columns" else int(part["batch"].max())
            times = (int(part["time"][0]), int(part["time"][-1]))
            more = (kind, self.layout.keys, *times, batch)
            added += [ActivityFile(*astuple(listed), *more) for listed, _ in files]  # type: ignore[call-arg]
        self.written.update(listed.file.path for listed in added)
        self.update(files=(*self.state.files, *added))

    def drop(self, files: Iterable[ActivityFile]) -> None:
        if gone := {listed.file.path for listed in files}:
            self.update(files=tuple(f for f in self.state.files if f.file.path not in gone))

    def remove(self, listed: ActivityFile, chosen: Callable[[Records], Any]) -> Records:
        """Writes a file again without some of its records, and gives those."""
        records = self.read(listed.kind, [listed])
        if (is_gone := chosen(records)).any():
            self.drop([listed])
            self.write(listed.kind, records[~is_gone])
        return np.asarray(records[is_gone])

    def update(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)

    def tidy(self) -> None:
        """Deletes what it has written and replaced already, which no entry will list."""
        unlisted = self.written - {file.path for file in self.state.stored_files()}
        self.store.delete(unlisted)
        self.written -= unlisted

    def keep_cached(self) -> None:
        for kind in ("payments", "columns"):
            runs = (run for each in self.state.sums.runs.values() for run in each)
            listed = (*self.state.files, *(f for run in runs for f in run.files))
            self._sorted(kind, ()).keep_cached(listed)

    def _sorted(self, kind: FileKind, keys: Sequence[KeyFields]) -> SortedFiles:
        series = "" if kind == "columns" else kind  # columns are sought in their own time alone
        return SortedFiles(self.store, _FOLDERS[kind], record_type(kind, len(keys)), series)

    def _conformed(self, records: Records, kind: FileKind, keys: tuple[KeyFields, ...]) -> Records:
        """A record from before an entity was added has no key for it."""
        if keys == self.layout.keys:
            return records
        found = np.zeros(len(records), record_type(kind, len(self.layout.keys)))
        for name in set(found.dtype.names or ()) - {"keys"}:
            found[name] = records[name]
        for at, fields in enumerate(self.layout.keys):
            if fields in keys:
                found["keys"][:, at] = records["keys"][:, keys.index(fields)]
        return found


def content_key(times: Records, amounts: Records) -> Keys:
    return mix(times.astype(np.uint64), float_bits(amounts))
