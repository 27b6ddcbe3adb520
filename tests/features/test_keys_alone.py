"""An erasure or an exclusion costs what its keys cost, and a window what its own events do."""

import pytest

from streamtrain.features.aggregates import event_log
from streamtrain.maintenance.erase import erase_records
from streamtrain.records.times import SECOND, iso
from streamtrain.store import paths, sorted_files
from streamtrain.store.backends import MemoryStore
from streamtrain.store.commits import actions
from tests.features import plain
from tests.features.plain import Following, Paid, plain_columns
from tests.payments import FIRST_HOUR, HOUR
from tests.rig import Rig

SCHEMA = {
    "features": ["amount"],
    "categorical": [],
    "amount": "amount",
    "entities": {"card": ["card"], "shop": ["shop"]},
}


class MeteredStore(MemoryStore):
    """Counts the bytes of activity's files that are read or written."""

    moved = 0

    def _metered(self, path, content):
        self.moved += len(content) * path.startswith(("trail/", "activity/"))
        return content

    def get(self, path):
        return self._metered(path, super().get(path))

    def get_ranges(self, path, starts, stops):
        before, content = self.moved, super().get_ranges(path, starts, stops)
        self.moved = before
        return self._metered(path, content)

    def create(self, path, content):
        return super().create(path, self._metered(path, content))


def payment(number, second):
    time = iso(FIRST_HOUR + round(second * SECOND))
    keys = {"card": f"c{number}", "shop": f"s{number // 10}"}
    return {"payment_id": f"p{number}-{second}", "time": time, "amount": 1 + number % 7} | keys


@pytest.fixture
def with_cards(tmp_path, monkeypatch):
    monkeypatch.setattr(sorted_files, "SHARD_RECORDS", 500)
    monkeypatch.setattr(event_log, "FILE_RECORDS", 500)

    def filled(cards):
        rig = Rig(tmp_path / str(cards), store=MeteredStore(), schema=SCHEMA)
        rig.land(0, [payment(number, number / 10) for number in range(cards)])
        rig.publisher.checkpoint(FIRST_HOUR + 3 * HOUR)
        rig.store.moved = 0
        return rig

    return filled


def assert_shop_lacks(rig, gone):
    history = [
        Paid(FIRST_HOUR / SECOND + n / 10, {"card": f"c{n}", "shop": "s0"}, 1 + n % 7)
        for n in range(10)
        if n not in gone
    ]
    asked = Paid(FIRST_HOUR / SECOND + 3 * 3600, {"card": "c3", "shop": "s0"}, 2)
    served = Following(rig.store, rig.config).columns(asked.keys, FIRST_HOUR + 3 * HOUR, 2)
    expected = plain_columns(asked, history, 5, 1800)
    assert served == pytest.approx(expected, rel=1e-4, abs=1e-3, nan_ok=True)


def erase_a_card(rig, monkeypatch):
    monkeypatch.setattr("streamtrain.maintenance.erase.open_store", lambda _: rig.store)
    erase_records(rig.config, [], ["card=c3"], "")
    rig.logs.refresh()
    rig.keeper.erase()


def exclude_its_moment(rig, _):
    rig.act(actions.Excluded(FIRST_HOUR + 300_000, FIRST_HOUR + 300_001))
    rig.logs.refresh()
    rig.publisher.checkpoint(FIRST_HOUR)


@pytest.mark.parametrize("change", [erase_a_card, exclude_its_moment])
def test_one_card_costs_the_same_however_many_there_are(with_cards, monkeypatch, change):
    def bytes_moved(cards):
        rig = with_cards(cards)
        change(rig, monkeypatch)
        moved = rig.store.moved
        assert_shop_lacks(rig, [3])
        return moved

    assert bytes_moved(30_000) < 1.5 * bytes_moved(5000)


@pytest.mark.parametrize("change", [erase_a_card, exclude_its_moment])
def test_search_of_the_key_index_leaves_none_of_it_in_memory(with_cards, monkeypatch, change):
    rig = with_cards(2000)
    change(rig, monkeypatch)
    index = {
        listed.file.path for listed in rig.logs.ingest.state.catalog.activity.files if listed.by
    }
    assert index
    assert index.isdisjoint(sorted_files._caches[paths.ACTIVITY])


def test_old_row_is_read_by_its_keys_alone(with_cards):
    def bytes_moved(cards):
        rig = with_cards(cards)
        columns = plain.stored_columns(rig.logs, rig.config, payment(3, 3600))
        assert columns["activity.shop.count_30d"] == pytest.approx(10, rel=0.01)
        return rig.store.moved

    assert bytes_moved(30_000) < 2 * bytes_moved(5000)
