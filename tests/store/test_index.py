import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtrain.errors import DamageError
from streamtrain.store import sorted_files
from streamtrain.store.backends import MemoryStore, Store, open_store
from streamtrain.store.commits import actions
from streamtrain.store.commits.log import CommitLog
from streamtrain.store.cutoffs import Moment
from streamtrain.store.events import EVENT, joined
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
