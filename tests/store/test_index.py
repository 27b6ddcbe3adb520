import fcntl
import os
import shutil
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtrain.errors import DamageError
from streamtrain.store import guides, sorted_files
from streamtrain.store.backends import MemoryStore, Store, open_store
from streamtrain.store.commits import actions
from streamtrain.store.commits.log import CommitLog
from streamtrain.store.cutoffs import Moment
from streamtrain.store.events import EVENT, SHORT_EVENT, as_type, joined
from streamtrain.store.guide_files import KNOWN_BITS
from streamtrain.store.index import IdIndex, write_index

# Few enough that ids repeat, and that different ones share their first 32 bits.
KEYS = st.builds(
    lambda high, low: high << 32 | low,
    st.sampled_from([0, 1, 77, 2**31, 2**32 - 1]),
    st.integers(0, 2),
)


def events(keys, times=0, entry=1):
    found = np.zeros(len(keys), EVENT)
    found["key"] = keys
    found["time"] = times
    found["entry"] = entry
    found["offset"] = range(len(keys))
    return found


def rows_of(found):
    return sorted(found[["key", "time", "entry", "offset"]].tolist())


@pytest.fixture(autouse=True, scope="module")
def small_shards():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sorted_files, "SHARD_RECORDS", 4)
        yield


@given(st.lists(st.lists(KEYS, max_size=12), min_size=1, max_size=4), st.lists(KEYS, max_size=6))
def test_lookup_gives_each_event_of_the_keys_however_they_are_sharded(batches, wanted):
    store, parts = MemoryStore(), [events(keys, entry=n) for n, keys in enumerate(batches)]
    ids = IdIndex(
        store, [file for part in parts for file in write_index(store, "records", part, 0)]
    )
    everything = joined(parts)
    wanted = np.array(wanted, np.uint64)
    assert rows_of(ids.copies_of(wanted)) == rows_of(everything[np.isin(everything["key"], wanted)])
    others = joined(parts[1:])
    others = others[np.isin(others["key"], parts[0]["key"])]
    assert set(rows_of(others)) <= set(rows_of(ids.other_copies_of(parts[0], before=1)))


def test_lookup_of_many_keys_reads_a_few_large_ranges(monkeypatch):
    monkeypatch.setattr(sorted_files, "SHARD_RECORDS", 50_000)
    store, stored = MemoryStore(), events(np.arange(50_000, dtype=np.uint64) << np.uint64(32))
    ids = IdIndex(store, write_index(store, "records", stored, 0))
    ranges = []
    read = Store.get_ranges

    def counted(store, path, starts, ends):
        ranges.extend(starts)
        return read(store, path, starts, ends)

    monkeypatch.setattr(Store, "get_ranges", counted)
    wanted = np.r_[stored[:20_000:20], stored[30_000::20]]
    assert rows_of(ids.copies_of(wanted["key"])) == rows_of(wanted)
    assert len(ranges) == 3  # the sort keys, and each half


@given(st.lists(st.integers(-5, 50), max_size=20), st.integers(-5, 50), st.integers(0, 2))
def test_labels_fall_due_by_their_time_or_their_landing(half_seconds, since, entry):
    store, found = MemoryStore(), events(range(len(half_seconds)), np.array(half_seconds) * 500_000)
    ids = IdIndex(store, write_index(store, "labels_by_time", found, 0))
    moments = (Moment((), since * 500_000, entry), Moment((), (since + 9) * 500_000, 2))
    is_due = (found["time"] <= moments[1].time) & ((found["time"] > moments[0].time) | (entry < 1))
    assert set(rows_of(found[is_due])) <= set(rows_of(ids.labels_due(*moments)))


def test_labels_that_have_fallen_due_leave_nothing_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(sorted_files, "SHARD_RECORDS", 100_000)
    store, labels = open_store(tmp_path), events(np.arange(100_000))
    store.ensure()
    ids = IdIndex(store, write_index(store, "labels_by_time", labels, 0))
    tracemalloc.start()
    found = len(ids.labels_due(Moment((), 0, 0), Moment((), 1, 1)))
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found == len(labels)
    assert kept < len(labels)


@pytest.mark.parametrize(
    "damage",
    [
        lambda c: c[:9] + b"?" + c[10:],
        lambda c: c[:-20] + b"?" + c[-19:],
        lambda c: c[:-9],
        lambda c: c[:3],
        lambda _: None,
    ],
)
@pytest.mark.parametrize("is_in_memory", [True, False])
def test_damaged_shard_is_named_and_never_misread(tmp_path, damage, is_in_memory):
    store = MemoryStore() if is_in_memory else open_store(tmp_path)
    CommitLog(store).try_append(actions.Paused())
    [listed] = write_index(store, "labels", events([1, 2, 3]), 0)
    content = damage(store.get(listed.file.path))
    store.delete([listed.file.path])
    if content:
        store.create(listed.file.path, content)
    with pytest.raises(DamageError, match=listed.file.path):
        IdIndex(store, [listed]).labels_of(np.array([3], np.uint64))


class History:
    """A store that has had one batch after another, and a cache of its own."""

    def __init__(self, folder):
        self.store, self.cache = open_store(folder / "store"), folder / "cache"
        self.files, self.random = [], np.random.default_rng(0)
        CommitLog(self.store).try_append(actions.Paused())

    def add(self, batches):
        """Each has new ids, copies of old ones, and ids that differ from those in one bit."""
        for _ in range(batches):
            old = self.random.choice(self.events["key"], 4) if self.files else np.zeros(4, "u8")
            new = self.random.integers(2**64, size=15, dtype=np.uint64)
            keys = np.r_[new, old ^ np.array([0, 0, 1, 2**25], "u8"), np.uint64(2**64 - 1)]
            own = events(keys, entry=1 + max((f.entry for f in self.files), default=0))
            self.files += write_index(self.store, "records", own, 0)
            found = self.index.other_copies_of(own, before=1)
            copies = self.events[np.isin(self.events["key"], keys)]
            assert set(rows_of(copies[copies["entry"] < own["entry"][0]])) <= set(rows_of(found))

    @property
    def index(self):
        return IdIndex(self.store, self.files)

    @property
    def events(self):
        paths = (self.store.root / listed.file.path for listed in self.files)
        parts = (np.frombuffer(path.read_bytes()[88:], SHORT_EVENT) for path in paths)
        return as_type(np.concatenate([*parts]), EVENT)

    @property
    def guides(self):
        return sorted(self.cache.rglob("*.guide"), key=os.path.getsize)

    def check(self):
        wanted = self.events["key"][::3]
        expected = self.events[np.isin(self.events["key"], wanted)]
        assert rows_of(self.index.copies_of(wanted)) == rows_of(expected)


@pytest.fixture
def history(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMTRAIN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sorted_files, "SHARD_RECORDS", 20)
    monkeypatch.setattr(guides, "LOOSE_RECORDS", 60)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    return History(tmp_path)


def test_new_process_reads_only_the_files_that_have_its_keys(history, monkeypatch):
    history.add(30)
    history.check()
    assert len(history.guides) <= 3
    wanted, read = history.events["key"][[45, 205]], []
    is_alike = np.isin(history.events["key"] & KNOWN_BITS, wanted & KNOWN_BITS)
    holders = {history.files[at // 20].file.path for at in np.flatnonzero(is_alike)}
    monkeypatch.setattr(guides, "_mapped", {})
    monkeypatch.setattr(sorted_files, "_CACHED_BYTES", 0)
    sorted_files._caches.clear()
    for name, usual in {"find": Store.find, "get_ranges": Store.get_ranges}.items():
        monkeypatch.setattr(Store, name, lambda *a, usual=usual: read.append(a[1]) or usual(*a))
    assert set(history.index.copies_of(wanted)["key"]) == set(wanted)
    assert set(read) == holders


def test_guides_forget_dropped_files_and_abandoned_stores(history):
    abandoned = history.cache / "guides" / "other"
    abandoned.mkdir(parents=True)
    os.utime(abandoned, (0, 0))
    for _ in range(12):
        history.add(3)
        del history.files[:-7]
        history.check()
    assert sum(guides.Guide(path).starts[-1] for path in history.guides) <= 2 * 7 * 20
    assert not abandoned.exists()


@pytest.mark.parametrize("mishap", ["deleted", "overwritten", "doubled", "locked", "unwritable"])
def test_lookup_is_right_whatever_befalls_the_guides(history, mishap):
    history.add(9)
    guide = history.guides[-1]
    with (guide.parent / "lock").open() as lock:
        match mishap:
            case "deleted":
                shutil.rmtree(history.cache)
            case "overwritten":
                guide.write_bytes(bytes(guide.stat().st_size))
            case "doubled":  # as after a kill between a merge and its deletions
                shutil.copy2(guide, guide.with_name(f"0{guide.name}"))
            case "locked":
                fcntl.flock(lock, fcntl.LOCK_EX)
            case "unwritable":
                shutil.rmtree(guide.parent)
                guide.parent.touch()
        history.check()
        history.add(6)
        history.check()


@pytest.mark.parametrize("is_covered", [True, False])
def test_damaged_shard_among_guided_ones_stops_only_its_own_lookups(history, is_covered):
    history.add(6)
    if not is_covered:
        shutil.rmtree(history.cache)
    keys, path = history.events["key"], history.store.root / history.files[0].file.path
    path.write_bytes(path.read_bytes()[:88] + b"?" * 20 * SHORT_EVENT.itemsize)
    assert len(
        history.index.copies_of(np.setdiff1d(keys, keys[:20] ^ np.array([[0], [1], [2**25]], "u8")))
    )
    with pytest.raises(DamageError, match=path.name):
        history.index.copies_of(keys[:20])
