"""The memory under the window step, beside a plain sum of the labels that it should have."""

from functools import partial
from itertools import count

import numpy as np
import pyarrow as pa
import pytest

from streamtrain import run_backtest
from streamtrain.demo.simulator import with_report_times
from streamtrain.entities.lookup import current_columns
from streamtrain.maintenance.repair import repair_store
from streamtrain.maintenance.verify import examine
from streamtrain.records.schema import Schema
from streamtrain.records.tables import feature_columns
from streamtrain.registry import operations
from streamtrain.store.commits import actions
from tests.entities.shops import COLUMNS, SHOPS, at_shops, plain_columns
from tests.kills import killed_after
from tests.payments import FIRST_HOUR, HOUR, as_table, make_config
from tests.rig import Rig, frauds, goods, labelled_rig

ALL_SHOPS = [f"shop-{number}" for number in range(60)]


def shop_rig(folder, **changes):
    return labelled_rig(folder, **{"schema": SHOPS} | changes)


def columns_of(rows):
    return np.column_stack([feature_columns(rows)[name] for name in COLUMNS])


def assert_remembers(rig, records):
    probes = as_table([records[0] | {"shop": shop} for shop in ALL_SHOPS], rig.config)
    found = columns_of(current_columns(rig.store, rig.state, Schema.of(rig.config))(probes))
    clock = (rig.state.progress.last_plan.window.matures - FIRST_HOUR) / HOUR
    expected = [plain_columns(records, shop, clock) for shop in ALL_SHOPS]
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-6)


def stored_columns(rig):
    rows = rig.sampled()
    return dict(zip(rows["id"].to_pylist(), map(repr, columns_of(rows).tolist()), strict=True))


@pytest.mark.parametrize(("delay", "lag"), [("0s", 0), ("30m", 1), ("2h", 2)])
def test_row_has_the_columns_of_the_windows_that_had_matured_when_its_own_began(
    tmp_path, delay, lag
):
    rig, records = shop_rig(tmp_path, window={"label_delay": delay}), at_shops(range(9), 100)
    for hour in range(9):
        rig.feed(records[100 * hour : 100 * hour + 100])
    rows, by_id = rig.sampled(), {record["payment_id"]: record for record in records}
    for name, found in zip(rows["id"].to_pylist(), columns_of(rows), strict=True):
        hour = int(name[1:].split("-")[0])
        known = records[: 100 * max(hour - lag, 0)]
        expected = plain_columns(known, by_id[name]["shop"], hour - 0.5 * (delay == "30m"))
        np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert not any(
        b"shop-" in rig.store.get(path) for path in rig.store.list("memory") if path.endswith("ids")
    )


def test_flipped_labels_change_no_column_or_score_before_they_were_due(tmp_path):
    settings = {"window": {"label_delay": "2h"}, "gate": {"label_check": False}}
    honest, columns, scores = at_shops(range(12), 100), [], []
    flipped = [r | {"fraud": 1 - r["fraud"]} if at >= 500 else r for at, r in enumerate(honest)]
    for records in (honest, flipped):
        (rig := shop_rig(tmp_path, **settings)).feed(records)
        columns.append([stored_columns(rig)[record["payment_id"]] for record in records[:900]])
        scores.append(
            run_backtest(pa.Table.from_pylist(records), rig.config).scores["score"].to_pylist()
        )
    # Hour 5 ends at 6:00, and matures at 8:00.
    for first, second in (columns, scores):
        assert first[:800] == second[:800]
        assert first[800:900] != second[800:900]


def test_late_label_and_reversal_reach_the_memory_and_change_no_stored_column(tmp_path):
    rig, records = shop_rig(tmp_path), at_shops(range(9))
    rig.feed(records[:2100])
    before = stored_columns(rig)
    late = goods(records[600:])[:3]
    reversed_ = frauds(records[900:])[:3]
    rig.report(late, 1, 6.5)
    rig.report(reversed_, 0, 6.5)
    rig.feed([*records[:20], *records[2100:]])
    changed = [r | {"fraud": 1 - r["fraud"]} if r in (*late, *reversed_) else r for r in records]
    assert_remembers(rig, changed[:2400])
    assert before.items() <= stored_columns(rig).items()
    assert rig.state.tally.counts.late_labels == 6


@pytest.mark.parametrize("action", [actions.Released, actions.Discarded])
@pytest.mark.parametrize("is_late", [False, True])
def test_held_labels_enter_only_if_they_are_released(tmp_path, action, is_late):
    rig, records = shop_rig(tmp_path), at_shops(range(9))
    spoilt = [record | {"fraud": 1} for record in records[1200:1500]]
    rig.feed([*records[:1200], *(records[1200:1500] if is_late else spoilt), *records[1500:1800]])
    rig.report(spoilt * is_late, 1, 5.5)
    rig.feed(records[1800:2100])
    [held], without = (
        rig.state.held.waiting,
        records if is_late else [*records[:1200], *records[1500:]],
    )
    assert_remembers(rig, without[:-900])

    # One is taken back while it waits.
    rig.report(taken_back := goods(records[1200:1500])[:1], 0, 6.5)
    rig.feed(records[2100:2400])
    rig.act(action((held.start,)))
    rig.feed(records[2400:])
    spoilt = [r if r in taken_back else r | {"fraud": 1} for r in records[1200:1500]]
    released = [*records[:1200], *spoilt, *records[1500:]]
    assert_remembers(rig, (released if action is actions.Released else without)[:-300])
    assert rig.state.memory.entities["shop"].pending == ()


@pytest.mark.parametrize("hours_before", [1, 6])
def test_excluded_window_leaves_the_memory_or_never_enters(tmp_path, hours_before):
    rig, records = shop_rig(tmp_path, window={"label_horizon": None}), at_shops(range(8))
    rig.feed(records[: 300 * hours_before])
    rig.act(operations.exclude("2025-03-01T02:10", "2025-03-01T02:20"))
    rig.feed(records[300 * hours_before :])
    assert_remembers(rig, [*records[:600], *records[900:2100]])


def test_rollback_that_discards_rows_takes_them_out_of_the_memory(tmp_path):
    rig, records = shop_rig(tmp_path), at_shops(range(9))
    rig.feed(records[:1800])
    rig.act(partial(operations.rollback, 3, True))
    rig.feed(records[1800:])
    assert_remembers(rig, [*records[:900], *records[1500:2400]])


def test_memory_is_exactly_once_under_kills_and_starts_afresh_if_damaged(tmp_path):
    def story(folder, puts_a_life):
        rig = Rig(folder, schema=SHOPS)
        rig.land(0, with_report_times(at_shops(range(7))))
        for life in count(1):
            with killed_after(puts_a_life(life)):
                rig.work()
                told = rig.story()
                break
            rig.restart()
        return rig, told, life

    rig, undisturbed, _ = story(tmp_path / "undisturbed", lambda _: 1000)
    _, killed, lives = story(tmp_path / "killed", lambda life: life % 16)
    assert (killed, lives > 10) == (undisturbed, True)
    assert set(rig.store.list("memory")) == {f.path for f in rig.state.memory.files()}

    rig.store.delete([rig.state.memory.entities["shop"].states[-1].runs[0].files[0].file.path])
    assert "the memory of shop starts afresh" in repair_store(rig.config, examine(rig.store))
    rig.feed(at_shops([7]))
    assert "filled from the landed rows" in rig.commits[-1].reason


@pytest.mark.parametrize("was_landed", [True, False])
def test_new_entity_forces_a_cold_fit_and_is_filled_from_rows_that_have_its_key(
    tmp_path, was_landed
):
    schema = SHOPS | (
        {"features": ["amount", "shop"], "categorical": ["shop"]} if was_landed else {}
    )
    window, records = {"label_delay": "2h"}, at_shops(range(12))
    rig = shop_rig(tmp_path, window=window, schema=schema | {"entities": {}})
    always = shop_rig(tmp_path, window=window, schema=schema)
    rig.feed(records[:2400])
    rig.restart(schema=schema)
    rig.feed(records[2400:])
    first = rig.commits[5]
    assert (first.version.fit.mode, "the entities have changed" in first.reason) == ("cold", True)
    if was_landed:
        always.feed(records)
        assert_remembers(rig, records[:2700])
        ours, theirs = (columns_of(each.sampled().sort_by("id")) for each in (rig, always))
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)
    else:
        assert "fit FILE --register" in first.reason
        assert_remembers(rig, records[2400:2700])

    rig.restart(schema={"entities": {}})
    rig.feed(at_shops([12]))
    assert (rig.state.live.fit.mode, rig.state.live.entities) == ("cold", ())


@pytest.mark.parametrize("key", ["shop", "other"])
def test_entity_whose_past_says_nothing_changes_no_score_and_a_telling_one_does(tmp_path, key):
    random = np.random.default_rng(0)
    rows = pa.Table.from_pylist(
        [r | {"other": int(random.integers(20))} for r in at_shops(range(20))]
    )
    settings = {"window": {"warmup": 6}, "training": {"cold": {"num_round": 30}}}
    configs = (
        make_config(tmp_path, schema=SHOPS | {"entities": e}, **settings) for e in ({key: key}, {})
    )
    ours, without = (run_backtest(rows, config).result.policies[0] for config in configs)
    gain = ours.quality.average_precision - without.quality.average_precision
    assert gain > 0.4 if key == "shop" else gain == 0
