"""Erases from activity. A key is looked up in the key index, so the work follows its events.

The commit log has only a keyed hash of an erased id, so for one of those every file is searched.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from streamtrain.errors import DamageError
from streamtrain.features.aggregates.event_log import WITH_ID, EventLog, match, type_of
from streamtrain.features.aggregates.key_index import KeyIndex, unindexed
from streamtrain.features.aggregates.rebuilding import keys_alone, rebuild_keys
from streamtrain.features.aggregates.report_checkpoint import stored_tables
from streamtrain.features.aggregates.series import Mask
from streamtrain.features.aggregates.states import StateFiles
from streamtrain.features.aggregates.stored_columns import StoredColumns, signatures
from streamtrain.records.aggregates import PAYMENTS, KeyFields
from streamtrain.records.key_sets import distinct, is_among
from streamtrain.records.keys import Keys
from streamtrain.records.times import NEVER
from streamtrain.store.activity import COLUMNS, ActivityFile, Source
from streamtrain.store.door import Door, Match
from streamtrain.store.parts import Draft, Erasure, Found
from streamtrain.store.runs import Run
from streamtrain.store.sorted_files import Records

_NO_KEYS = np.empty(0, np.uint64)


@dataclass
class _ActivityEraser:
    draft: Draft
    log: EventLog
    oldest: int
    """Files that end before this time expire."""

    def _unexpired_from(self, source: str) -> int:
        """An earlier event may have left the log and not the derived files, or the other way.

        An earlier config may have kept less. It cannot have dropped a file that ends later than
        one which is still there.
        """
        first_end = min((listed.latest for listed in self.log.files(source)), default=NEVER)
        return max(self.oldest, first_end)

    @cached_property
    def _searches_all(self) -> bool:
        assert self.log.state.layout is not None
        erasures, indexed = self.draft.commits.erasures, set(self.log.state.layout.indexed)
        sought = (
            (s.name, own) for s in self.log.layout.every_source.values() for own in self._keys(s)
        )
        # A key that has left the config is still in older files.
        is_known = {key.fields for key in erasures.pending_keys} <= set(
            self.log.layout.payments.keys
        )
        return bool(erasures.ids_are_pending or erasures.unread) or not (
            is_known and indexed.issuperset(sought)
        )

    def _keys(self, source: Source) -> dict[KeyFields, Keys]:
        """The erased keys, by the fields that this source has them in."""
        shared = source.shared or [(key, key) for key in source.keys]
        keys: dict[KeyFields, list[int]] = {}
        for erased in self.draft.commits.erasures.pending_keys:
            for own in (own for in_payments, own in shared if in_payments == erased.fields):
                keys.setdefault(own, []).append(erased.hash)
        return {own: distinct(np.array(hashes, np.uint64)) for own, hashes in keys.items()}

    def _indexed(self, source: Source) -> Iterator[tuple[ActivityFile, Records]]:
        """The erased keys' events, by the file of the key index that has them."""
        for by, keys in self._keys(source).items():
            index = KeyIndex.of(self.log, source.name, by)
            for listed in index.files:
                events = self.draft.read(listed.file, partial(index.find, keys, [listed]))
                if events is not None and len(events):
                    yield listed, events


class LogEraser(_ActivityEraser):
    def find(self) -> Iterator[Found]:
        files = self._suspects()
        search = partial(_searched, self.log.only(), self.draft.door)
        matches = self.draft.workers.spread(search, files, sum(listed.rows for listed in files))
        for listed, found in zip(files, matches, strict=True):
            if found is None:
                self.draft.damaged.add(listed.file.path)
            else:
                yield Found(listed.file, found)

    def erase(self, erasure: Erasure) -> None:
        log = self.log
        facts = [listed for listed in log.state.files if listed.is_in_the_log]
        self._remove([f for f in facts if f.file.path in erasure.hit], erasure)
        # What has no erased key may still be about an erased payment, or be its duplicate.
        payments = log.joined(PAYMENTS, erasure.events.get(PAYMENTS, ()))
        keys = zip(log.layout.payments.keys, payments["keys"].T, strict=True)
        by_key = self.draft.door.match_hashed(payments["key"], False, payments["time"], keys)
        known = distinct(payments["key"][by_key.is_erased])
        ids = distinct(payments["key"], *erasure.ids)
        for source in log.layout.every_source.values():
            if not (source.follows or source.name == PAYMENTS):
                continue
            is_keyed = bool(source.keys) and not self._searches_all
            sought = ids[~is_among(ids, known)] if is_keyed else ids
            self._remove([f for f in log.files(source.name) if self._has(f, sought)], erasure)

    def _remove(self, files: Iterable[ActivityFile], erasure: Erasure) -> None:
        for listed in files:
            source = self.log.source_of(listed)
            remove = partial(self.log.remove, listed, partial(_is_erased, self.draft.door, source))
            if (gone := self.draft.read(listed.file, remove)) is not None and len(gone):
                erasure.events.setdefault(listed.kind, []).append(gone)

    def _has(self, listed: ActivityFile, ids: Keys) -> bool:
        if not len(ids):
            return False
        events = self.draft.read(listed.file, partial(self.log.find, listed.kind, [listed], ids))
        return events is not None and bool(len(events))

    def _suspects(self) -> list[ActivityFile]:
        log, files = self.log, []
        for source in log.layout.every_source.values():
            damaged = set(self.draft.damaged)
            events = log.joined(source.name, (own for _, own in self._indexed(source)))
            if self._searches_all or self.draft.damaged != damaged:
                files += log.files(source.name)
            elif self._keys(source):
                recent, times = set(unindexed(log, source.name).files(log)), np.sort(events["time"])
                unexpired_from = self._unexpired_from(source.name)
                for listed in log.files(source.name):
                    first, end = np.searchsorted(times, [listed.earliest, listed.latest + 1])
                    is_indexed = listed not in recent and listed.earliest >= unexpired_from
                    if not is_indexed or (
                        first < end and self._has(listed, distinct(events["key"]))
                    ):
                        files.append(listed)
        return [listed for listed in files if self.draft.is_whole(listed.file)]


class DerivedEraser(_ActivityEraser):
    def find(self) -> Iterator[Found]:
        draft, log = self.draft, self.log
        for source in log.layout.every_source.values():
            for listed, events in self._indexed(source):
                yield Found(listed.file, match(draft.door, events, source))
        for listed in self._unlogged():
            read = partial(KeyIndex.of(log, listed.kind, listed.by).read, [listed])
            if (own := draft.read(listed.file, read)) is not None:
                yield Found(listed.file, match(draft.door, own, log.source(listed.kind)))
        for listed in log.files(COLUMNS) if self._searches_all else ():
            if (
                own := draft.read(listed.file, partial(StoredColumns(log).read, listed))
            ) is not None:
                yield Found(listed.file, _match_columns(draft.door, own))
        for table in (each for each in stored_tables(log.state) if len(each.keys) == 1):
            keys = self._keys(log.source(table.source)).get(table.keys[0], _NO_KEYS)
            runs = log.state.checkpoint.runs.get(table.name, ()) if len(keys) else ()
            for state_file in (each for run in runs for each in run.files):
                find = partial(StateFiles(log.store, table).find, Run((state_file,)), keys)
                if states := draft.read(state_file.file, find):
                    yield Found(state_file.file, Match(np.ones(1, bool), set(states.keys.tolist())))

    def erase(self, erasure: Erasure) -> None:
        log, changed = self.log, {}
        for source in (each for each in log.layout.every_source.values() if each.keys):
            gone = list(erasure.events.get(source.name, ()))
            gone += self._clear_index(source, gone, erasure)
            if source.name == PAYMENTS:
                self._clear_columns(log.joined(PAYMENTS, gone), erasure)
            # A key may have a state and no event that is still kept.
            for by, keys in self._keys(source).items():
                gone.append(alone := np.zeros(len(keys), type_of(source)))
                alone["keys"][:, source.keys.index(by)] = keys
            changed[source.name] = keys_alone(log.joined(source.name, gone))
        files = (*log.state.checkpoint.files(), *(listed.file for listed in log.state.files))
        if not (erasure.events or any(file.path in erasure.hit for file in files)):
            return
        try:
            rebuild_keys(log, self.draft.workers, changed)
        except DamageError:
            # Noted as damage, so that everything is built again without it.
            for file in files:
                self.draft.read(file, partial(log.store.read_file, file))

    def _unlogged(self) -> list[ActivityFile]:
        """The key index's files that may have events which the log lacks."""
        files = [listed for listed in self.log.state.files if listed.by and self._searches_all]
        if self.draft.commits.erasures.unread:  # one of them may have been restored
            return files
        starts = {kind: self._unexpired_from(kind) for kind in {listed.kind for listed in files}}
        return [listed for listed in files if listed.earliest < starts[listed.kind]]

    def _clear_index(self, source: Source, gone: list[Records], erasure: Erasure) -> list[Records]:
        """Gives the erased events that only the index had."""
        log, door, more = self.log, self.draft.door, []
        indexes = [KeyIndex.of(log, source.name, by) for by in source.keys]
        for index in indexes:
            for listed in (each for each in index.files if each.file.path in erasure.hit):
                if (
                    events := self.draft.read(listed.file, partial(index.read, [listed]))
                ) is not None:
                    more.append(events[_is_erased(door, source, events)])
        erased = log.joined(source.name, [*gone, *more])
        for index in indexes:
            for listed in index.files if len(erased) else ():
                is_within = (listed.earliest <= erased["time"]) & (erased["time"] <= listed.latest)
                self.draft.read(listed.file, partial(self._clear, index, listed, erased[is_within]))
        return more

    def _clear(self, index: KeyIndex, listed: ActivityFile, erased: Records) -> None:
        is_erased = partial(_is_erased, self.draft.door, index.source)
        if is_erased(index.find(distinct(index.hashes(erased)), [listed])).any():
            events = index.read([listed])
            self.log.drop([listed])
            self.log.add(index.write(events[~is_erased(events)], listed.run))

    def _clear_columns(self, payments: Records, erasure: Erasure) -> None:
        stored, source = StoredColumns(self.log), self.log.layout.payments
        unexpired_from = self._unexpired_from(PAYMENTS)
        for listed in self.log.files(COLUMNS):
            own = payments[
                (listed.earliest <= payments["time"]) & (payments["time"] <= listed.latest)
            ]
            # A damaged or expired file may have had the only event that leads to a row's columns.
            may_lack_events = self.draft.damaged or listed.earliest < unexpired_from
            if not (len(own) or listed.file.path in erasure.hit or may_lack_events):
                continue
            if (records := self.draft.read(listed.file, partial(stored.read, listed))) is None:
                continue
            is_erased = _match_columns(self.draft.door, records).is_erased
            if set(source.keys).issuperset(listed.keys):
                unnamed = own[own["kind"] != WITH_ID]
                is_erased |= is_among(records["key"], signatures(unnamed, source, listed.keys))
            if is_erased.any():
                self.log.drop([listed])
                stored.write(records[~is_erased], listed.column_set, listed.keys)


def _searched(log: EventLog, door: Door, listed: ActivityFile) -> Match | None:
    """With one flag for the whole file. None if it is damaged."""
    with suppress(DamageError):
        found = match(door, log.read_as_written(listed), log.source_of(listed))
        return Match(np.array([found.is_erased.any()]), found.named, found.traced)
    return None


def _is_erased(door: Door, source: Source, events: Records) -> Mask:
    return match(door, events, source).is_erased


def _match_columns(door: Door, records: Records) -> Match:
    return door.match_hashed(records["id"], records["kind"] == WITH_ID, records["time"], ())
