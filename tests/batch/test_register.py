"""A model from a file meets a step's gate and controls, and each row is learned or counted."""

from functools import partial

import numpy as np
import pytest

from streamtrain.batch.importing import import_model
from streamtrain.records.tables import event_times
from streamtrain.records.times import iso
from streamtrain.registry import operations
from streamtrain.registry.export import export_version
from streamtrain.store.commits import actions
from streamtrain.trainer.status import read_status
from tests.commands import streamtrain, streamtrain_json
from tests.features.plain import Paid, plain_columns, stored_columns
from tests.features.shops import SHOPS, at_shops
from tests.payments import FIRST_HOUR, HOUR, LENIENT, write_lines
from tests.replays import register, with_frauds
from tests.rig import Rig, goods, overlaid, truth

RECORDS = at_shops(range(8))
LEARNABLE = [record | {"fraud": int(record["amount"] > 60)} for record in RECORDS]
SETTINGS = {
    "schema": SHOPS | {"entities": {}},
    "window": {"label_delay": "0s", "label_horizon": "12h"},
    "training": {"reservoir_rows": "all", "cold": {"num_round": 30}},
}


def streamed(folder, **changes):
    rig = Rig(folder, **overlaid(SETTINGS, changes))
    rig.feed(LEARNABLE[:910])
    assert rig.state.live.number == 3
    return rig


def imported(rig, records):
    """Trains a model in another store, and imports it."""
    elsewhere = Rig(rig.folder / "elsewhere", **SETTINGS)
    register(records, elsewhere.config)
    export_version(elsewhere.store, None, rig.folder / "model.ubj")
    return import_model(rig.folder / "model.ubj", rig.config, promote=True, missing=None)


def registered(rig, records):
    return register(records, rig.config)


@pytest.mark.parametrize("bring", [registered, imported])
@pytest.mark.parametrize("control", [None, "paused", "pins", "manual"])
def test_good_model_goes_live_unless_a_control_withholds_it(tmp_path, bring, control):
    rig = streamed(tmp_path)
    if control == "manual":
        rig.restart(gate={"promotion": "manual"})
    elif control:
        pin = partial(operations.rollback, None, False)
        rig.act(actions.Paused() if control == "paused" else pin)
    before = rig.state.live.number
    done = bring(rig, LEARNABLE[:900])
    assert (done.version, done.promoted) == (4, control is None)
    assert "the gate passed it" in done.gate
    if control:
        assert rig.state.live.number == before
        assert "`streamtrain promote 4`" in done.outcome
        assert control in done.outcome
        rig.act(partial(operations.promote, 4, False))
    assert rig.state.live.number == 4


def test_first_model_waits_under_manual_promotion_and_the_stream_continues_it(tmp_path):
    rig = Rig(tmp_path, **SETTINGS, gate={"promotion": "manual"})
    assert register(LEARNABLE[:600], rig.config).promoted is False
    rig.feed(LEARNABLE[:910])
    assert (rig.state.live, rig.commits[0].version.parent) == (None, 1)


@pytest.mark.parametrize("bring", [registered, imported])
def test_model_of_random_labels_is_rejected_and_changes_nothing(tmp_path, monkeypatch, bring):
    # A trial of the shops' columns would make the next fit cold, and so hide its parent.
    monkeypatch.setattr("streamtrain.learning.candidates.EARLY_TRIALS", ())
    rig = streamed(tmp_path, schema=SHOPS)
    before, activity = rig.state, rig.logs.ingest.refresh().catalog.activity
    done = bring(rig, with_frauds(RECORDS[:1700], 0.5))
    assert (done.promoted, rig.state.live.number) == (False, 3)
    assert "the gate rejected it" in done.gate
    assert "`streamtrain promote 4 --force`" in done.outcome
    assert (rig.state.samples, rig.state.progress) == (before.samples, before.progress)
    assert rig.logs.ingest.refresh().catalog.activity == activity

    rig.feed(LEARNABLE[910:])
    assert rig.learned() == truth(LEARNABLE[:2100])
    assert rig.commits[3].version.parent == 3
    assert read_status(rig.config).records["skipped"] == 0


def test_random_labels_are_rejected_before_the_stream_has_held_any_rows_out(tmp_path):
    rig = Rig(tmp_path, **SETTINGS)
    register(LEARNABLE[:900], rig.config)
    before = rig.learned()
    result = register(with_frauds(LEARNABLE[:930], 0.1), rig.config)
    assert (result.promoted, "rejected it: AUC" in result.gate) == (False, True)
    assert (rig.state.live.number, rig.learned()) == (1, before)
    assert register(LEARNABLE[900:1800], rig.config).promoted


def test_gate_still_has_its_rows_after_an_older_file_is_registered(tmp_path):
    rig = streamed(tmp_path)
    assert register(LEARNABLE[:600], rig.config).promoted
    assert not register(with_frauds(RECORDS[:600], 0.5), rig.config).promoted


def test_model_with_a_new_feature_is_not_judged_on_rows_that_lack_it(tmp_path):
    rig = streamed(tmp_path)
    rig.restart(schema={"features": ["risk"]})
    done = register([record | {"risk": record["fraud"]} for record in LEARNABLE[:900]], rig.config)
    assert done.promoted
    assert "the held-out rows have no risk" in done.gate


def test_commands_say_what_happened_and_force_overrules_only_the_gate(tmp_path):
    rig = streamed(tmp_path)
    relabelled = with_frauds(RECORDS[:900], 0.5)
    path = write_lines(tmp_path / "wrong.jsonl", relabelled)
    command = ("fit", path, "-c", tmp_path / "config.yaml", "--register")
    said = streamtrain(*command).stdout
    assert "the gate rejected it" in said
    assert "streamtrain promote 4 --force" in said
    assert "live version" not in said

    rig.act(actions.Paused())
    done = streamtrain_json(*command, "--force")
    assert (done["version"], done["promoted"], rig.state.live.number) == (5, False, 3)
    assert rig.learned() == truth(relabelled)


def seconds_of(position):
    return FIRST_HOUR / 1e6 + position * 12


@pytest.mark.parametrize("id_field", ["payment_id", None])
@pytest.mark.parametrize(
    ("file_ends", "topic_starts"),
    [(630, 0), (630, 630), (630, 610), (750, 750), (890, 300), (900, 0), (900, 900)],
)
def test_each_row_is_learned_once_wherever_the_file_ends(
    tmp_path, id_field, file_ends, topic_starts
):
    changes = {"schema": SHOPS | {"id": id_field}, "gate": LENIENT | {"label_check": False}}
    rig = Rig(tmp_path, **overlaid(SETTINGS, changes))
    register(RECORDS[:file_ends], rig.config)
    rig.restart()
    for start in range(topic_starts, 1510, 170):
        rig.feed(RECORDS[start : min(start + 170, 1510)])

    learned = np.sort(event_times(rig.sampled())) / 1e6
    assert learned.tolist() == [seconds_of(position) for position in range(1500)]
    counted = read_status(rig.config).records
    assert (counted["skipped"], counted["duplicate"]) == (file_ends - topic_starts, 0)
    assert counted["landed"] == counted["skipped"] + rig.state.tally.counts.rows + 10

    history = [
        Paid(seconds_of(position), {"shop": r["shop"]}, r["amount"], [], [r["fraud"]])
        for position, r in enumerate(RECORDS[:1510])
    ]
    for shop in ("shop-0", "shop-7", RECORDS[file_ends]["shop"], RECORDS[file_ends - 1]["shop"]):
        expected = plain_columns(Paid(seconds_of(1520), {"shop": shop}, 9), history, 5, 0)
        asked = {"shop": shop, "amount": 9, "time": iso(round(seconds_of(1520) * 1e6))}
        found = stored_columns(rig.logs, rig.config, asked)
        assert found == pytest.approx(expected, rel=1e-4, abs=1e-3, nan_ok=True)


def test_rest_of_the_last_window_has_a_step_of_its_own_and_takes_late_labels(tmp_path):
    changes = {"kafka": {"label_topic": "labels"}, "gate": LENIENT}
    rig = Rig(tmp_path, **overlaid(SETTINGS, changes))
    register(RECORDS[:630], rig.config)
    disputed = [goods(RECORDS[600:630])[0], goods(RECORDS[630:900])[0]]
    rig.report(disputed[:1], 1, 2.5)
    rig.feed(RECORDS[:910])
    [commit] = rig.commits
    assert (commit.plan.window.start, commit.scored_by) == (FIRST_HOUR + 2 * HOUR, (1,))
    assert (commit.counts.rows, commit.counts.late, commit.counts.skipped) == (270, 0, 630)

    rig.report(disputed[1:], 1, 3.5)
    rig.feed(RECORDS[910:1210])
    assert rig.learned() == truth(RECORDS[:1200]) | dict.fromkeys(truth(disputed), 1)


def test_rows_that_land_late_for_the_files_time_are_counted_and_then_dropped(tmp_path):
    changes = {"window": {"label_horizon": "0s"}, "retention": {"records": "0s"}}
    rig = Rig(tmp_path, **overlaid(SETTINGS, changes))
    register(RECORDS[:930], rig.config)
    rig.feed(RECORDS[:300])
    rig.keeper.maintain()
    rig.feed(RECORDS[930:1210])
    rig.feed([*RECORDS[300:930], *RECORDS[1210:1810]])
    assert read_status(rig.config).records["skipped"] == 930
    assert rig.learned() == truth(RECORDS[:1800])
    assert min(rig.logs.ingest.state.catalog.window_rows) > FIRST_HOUR + 3 * HOUR
