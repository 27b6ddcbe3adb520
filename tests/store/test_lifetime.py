"""Merging keeps files few, and never keeps old rows long past their lifetime."""

from dataclasses import dataclass

from hypothesis import given
from hypothesis import strategies as st

from streamtrain.store.retention import FILES_MERGED, Lifetime

SMALL = 4096


@dataclass(eq=False)
class File:
    rows: int
    earliest: int
    latest: int


def maintained(files, lifetime):
    files = [each for each in files if each.latest >= lifetime.oldest]
    while groups := list(lifetime.merges(files, SMALL)):
        for group in groups:
            assert 1 < len(group) <= FILES_MERGED
            earliest, latest = min(f.earliest for f in group), max(f.latest for f in group)
            files = [each for each in files if each not in group]
            files.append(File(sum(each.rows for each in group), earliest, latest))
    return files


@given(length=st.integers(8, 600), sizes=st.lists(st.integers(1, 300), min_size=1, max_size=5))
def test_rows_outstay_their_lifetime_by_an_eighth_at_most_and_files_stay_few(length, sizes):
    files = []
    for now in range(3 * length):
        lifetime = Lifetime(length, now)
        files = maintained([*files, File(sizes[now % len(sizes)], now, now)], lifetime)
        assert min(each.earliest for each in files) > lifetime.oldest - length / 8
        assert sum(each.rows <= SMALL for each in files) < 4 * FILES_MERGED


def test_backlog_that_is_ahead_of_the_steps_is_still_merged():
    files = [File(1, time, time) for time in range(1000, 1256)]
    assert [each.rows for each in maintained(files, Lifetime(8, 0))] == [256]
