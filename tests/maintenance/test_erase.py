"""An erasure takes all that it names, by every way in, and nothing else."""

import json
import shutil
import tracemalloc
from dataclasses import replace

import pyarrow as pa
import pytest

from connectors.errors import StreamtrainError
from streamtrain.batch import fit
from streamtrain.ingest.dead_letters import replay_dead_letters
from streamtrain.maintenance.erase import erase_records
from streamtrain.maintenance.verify import examine
from streamtrain.records.times import iso, now
from streamtrain.registry.history import read_events
from streamtrain.store.commits import actions
from streamtrain.store.commits.erasures import Erasures
from streamtrain.store.door import Door
from streamtrain.trainer.status import read_status
from tests.cards import SCHEMA, CardRig, by_cards, card, rejected
from tests.commands import streamtrain
from tests.payments import HOUR, make_config
from tests.replays import register
from tests.streaming import send, train
from tests.traces import Traces


@pytest.fixture
def rig(tmp_path, monkeypatch):
    rig = CardRig(tmp_path, monkeypatch, kafka={"label_topic": "labels"})
    rig.feed_hours(range(4))
    return rig


def ids_of(number, hours):
    return {r["payment_id"] for r in by_cards(hours) if r["card"] == card(number)}


def test_short_id_takes_no_other_dead_letter_now_or_later(rig):
    others = [
        rejected(f"other-{at}", fraud=1, refund_of="1", buyer={"payment_id": 1}) for at in range(3)
    ]
    rig.land(0, [rejected(1), *others[:2]])
    rig.erase("1")
    rig.land(0, [rejected("1"), others[2]])
    assert rig.dead_letters() == ["other-0", "other-1", "other-2"]


@pytest.mark.parametrize("is_asked_first", [True, False])
def test_batch_in_flight_keeps_its_records_and_brings_none_that_is_erased(rig, is_asked_first):
    def ask():
        erase_records(rig.config, [], [f"card={card(3)}"], "")
        rig.logs.refresh()

    if is_asked_first:
        ask()
    records = [*by_cards([4]), rejected("bad", card=card(3))]
    rig.land(0, records, meanwhile=lambda: (is_asked_first or ask(), rig.keeper.erase()))
    assert (examine(rig.store).faults(), rig.files_with_card(3)) == ([], [])
    rig.feed_hours([5])
    assert rig.learned().keys() == {r["payment_id"] for r in by_cards(range(5))} - ids_of(
        3, range(5)
    )


@pytest.mark.parametrize("is_entry_lost", [True, False])
def test_repair_brings_no_erased_card_back(rig, is_entry_lost):
    rig.land(0, [*by_cards([4]), rejected("bad", card=card(7)), rejected("other", card=card(8))])
    entry = rig.logs.ingest.path(rig.logs.ingest.state.entries)
    rig.erase(cards=[7])
    if is_entry_lost:
        rig.store.delete([entry])
    else:
        ingest = rig.logs.ingest.state
        rig.spoil(*(listed.file for listed in (*ingest.catalog.rows, *ingest.dead_letters)))
    assert "lost" not in rig.repair()
    assert (rig.files_with_card(7), rig.dead_letters()) == ([], ["other"])


def test_replay_lands_no_erased_dead_letter_though_the_trainer_has_not_run(rig):
    rig.restart(schema={"required": ["country"]})
    rig.land(0, by_cards([4]))
    rig.restart(schema={"required": []})
    erase_records(rig.config, ["p4-1"], [f"card={card(2)}"], "")
    assert replay_dead_letters(rig.config) == (35, 0)


def test_reservoir_that_is_put_back_from_a_backup_is_cleared_again(rig, tmp_path):
    path = rig.config.store / rig.state.versions.kept[2].samples.reservoir.path
    shutil.move(path, tmp_path / "backup")
    rig.erase(cards=[3])
    shutil.move(tmp_path / "backup", path)
    rig.act(actions.RolledBack(2, discard_since=True))
    rig.feed_hours([4])
    assert (rig.files_with_card(3), examine(rig.store).faults()) == ([], [])


@pytest.mark.parametrize("part", ["booster", "manifest"])
def test_damaged_version_stops_no_erasure_and_no_step(rig, part):
    rig.spoil(getattr(rig.state.versions.kept[1].model, part))
    rig.restart()
    rig.erase(cards=[3])
    rig.feed_hours([4])
    assert (rig.files_with_card(3), rig.state.erasures.is_pending) == ([], False)
    assert rig.state.live.number == 4
    assert "version 1 is dropped" in rig.repair()


def test_erasure_that_matches_nothing_says_so_forces_no_fit_and_is_kept(rig):
    said = streamtrain(
        "erase", "-c", rig.folder / "config.yaml", "--id", "p4-1", "--entity", f"card={card(77)}"
    ).stdout
    assert 'Nothing matched the id "p4-1"' in said
    assert ('Nothing matched the card that ends in "0077"' in said, card(77) in said) == (
        True,
        False,
    )
    rig.work()
    rig.feed_hours([4, 5])
    assert [commit.version.fit.mode for commit in rig.commits[-2:]] == ["warm", "warm"]
    assert ("p4-1" in rig.learned(), "p4-2" in rig.learned()) == (False, True)
    reasons = [event.reason for event in read_events(rig.store)]
    assert ("nothing in the store matched" in reasons, "the erasure is complete" in reasons) == (
        True,
        False,
    )


def test_only_what_was_learned_forces_a_cold_fit(rig):
    assert "Nothing" not in rig.erase("p3-1")
    rig.feed_hours([4])
    assert 'Nothing matched the id "typo"' in rig.erase("p3-2", "typo")
    rig.feed_hours([5])
    assert [commit.version.fit.cause for commit in rig.commits[-2:]] == ["routine", "exclusion"]


def test_erasure_covers_records_and_labels_that_were_yet_to_land_and_spares_later_ones(rig):
    rig.report([{"payment_id": "p5-0"}], 1, 5)
    rig.erase(cards=[0])
    rig.feed_hours(range(4, 7))
    assert not read_status(replace(rig.config, kafka=None)).is_erasing
    assert (rig.files_with_card(0), rig.traces.with_ids(ids_of(0, range(7)))) == ([], [])
    rig.land(0, [by_cards([0], 1)[0] | {"payment_id": "later", "time": iso(now() + HOUR)}])
    rig.erase("p6-1")
    assert rig.traces.with_ids({"later"})


def test_lagging_trainer_with_a_damaged_version_erases_all_that_is_in_kafka(tmp_path, kafka, spark):
    config = make_config(tmp_path, kafka=kafka, schema=SCHEMA)
    send(config, by_cards(range(4)))
    train(config, spark)
    next((config.store / "versions" / "000001").glob("booster*")).write_bytes(b"damaged")
    ahead = by_cards([0])[3] | {"payment_id": "wrong clock", "time": iso(now() + HOUR)}
    send(config, [ahead, *by_cards(range(4, 7)), rejected("bad", card=card(3), time="never")])
    erase_records(config, [], [f"card={card(3)}"], "")
    train(config, spark)
    assert Traces(config.store).with_any([card(3).encode()]) == []
    status = read_status(config)
    assert (status.windows, status.is_erasing, status.records["tombstone"]) == (6, False, 14)


def test_registered_file_passes_the_door(rig):
    rig.report([{"payment_id": "p5-3"}], 1, 5)
    rig.erase("p1-1", cards=[3])
    assert register(by_cards(range(6)), rig.config).erased == 25
    assert rig.files_with_card(3) == []
    rig.work()
    assert rig.traces.with_ids({"p1-1", *ids_of(3, range(6))}) == []


def test_fit_that_an_erasure_overtakes_is_not_registered(rig, monkeypatch):
    monkeypatch.setattr(fit, "measure", lambda *_: rig.erase(cards=[3]))
    with pytest.raises(StreamtrainError, match="erased while the fit ran"):
        register(by_cards(range(6)), rig.config)
    assert rig.files_with_card(3) == []


def test_rejecting_a_record_takes_no_more_memory_after_many_erasures(rig):
    """Any work for each erased id would need an array of them."""
    sent = {
        "topic": "t",
        "partition": 0,
        "timestamp": pa.scalar(0, pa.timestamp("us", "UTC")).as_py(),
    }
    value = json.dumps(rejected("bad")).encode()
    chunk = pa.RecordBatch.from_pylist([sent | {"offset": at, "value": value} for at in range(20)])

    def peak(ids):
        writer = rig.writer.through(Door(b"secret", Erasures(frozenset(range(ids)))))
        tracemalloc.start()
        assert writer.parse(chunk).counts["dead_letter"] == 20
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(200_000) < peak(10) + 100_000
