"""Damage is named, stops only what needs it, and has a way out."""

import json
import shutil
from contextlib import closing
from functools import partial

import pyarrow as pa
import pytest
import typer
from kafka import KafkaAdminClient, TopicPartition

from streamtrain.cli.commands.recovery import verify
from streamtrain.demo.simulator import with_report_times
from streamtrain.errors import DamageError
from streamtrain.maintenance.repair import repair_store
from streamtrain.maintenance.verify import examine, examine_recent
from streamtrain.registry import operations
from streamtrain.registry.history import read_history
from streamtrain.store.backends import FolderStore, open_store
from streamtrain.store.logs import StoreLogs
from streamtrain.trainer.status import read_status
from tests.commands import streamtrain, streamtrain_json
from tests.payments import LENIENT, PER_HOUR, make_config, payments
from tests.replays import register
from tests.rig import Rig, goods, truth
from tests.servers import serving
from tests.streaming import send, train

SETTINGS = {"window": {"label_delay": "2h", "label_horizon": "4h"}, "gate": LENIENT}


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path, training={"reservoir_rows": "all"}, **SETTINGS)
    for hour in range(7):
        rig.feed(payments([hour], 300))
    return rig


def faults(store):
    return {fault.path: fault.problem for fault in examine(store).faults()}


def repaired(config):
    store = open_store(config.store)
    notes = repair_store(config, examine(store))
    assert faults(store) == {}
    # The log must add up to the same without its snapshots.
    with_snapshots = StoreLogs(store)
    store.delete(store.list("snapshots"))
    assert StoreLogs(store).commits.state == with_snapshots.commits.state
    assert StoreLogs(store).ingest.state == with_snapshots.ingest.state
    return "; ".join(notes)


def spoil(config, file):
    (config.store / file.path).write_bytes(b"junk")


def test_hole_in_the_commit_log_is_named_by_all_and_mended(tmp_path):
    config, path = make_config(tmp_path), tmp_path / "config.yaml"
    for _ in range(3):
        register(payments([0]), config)
    operations.act(open_store(config.store), partial(operations.rollback, 2, False), "")
    assert streamtrain_json("verify", "-c", path)["ok"]
    (config.store / (hole := "commits/000000000002.json")).unlink()

    assert hole in streamtrain("pause", "-c", path, exit_code=1).stderr
    with pytest.raises(DamageError, match=f"{hole} is missing.*verify --repair"):
        read_history(open_store(config.store))
    assert f"{hole} is missing" in streamtrain("verify", "-c", path, exit_code=1).stdout
    with serving(config) as client:
        assert (client.post("/predict", {"amount": 1})[0], client.metric("model_stale")) == (503, 1)
        assert "version 1 is live" in streamtrain("verify", "-c", path, "--repair").stdout
        assert client.follower.poll()
        assert client.post("/predict", {"amount": 1})[0] == 200
    assert register(payments([0]), config).version == 4
    assert [version.version for version in read_history(open_store(config.store))] == [1, 3, 4]


@pytest.mark.parametrize("is_snapshot_kept", [False, True])
def test_training_goes_on_after_any_one_commit_entry_is_lost(rig, tmp_path, is_snapshot_kept):
    if is_snapshot_kept:
        rig.logs.commits.save_snapshot(every=1)
    for number in [1, *range(rig.state.entries - 5, rig.state.entries)]:
        shutil.copytree(rig.config.store, tmp_path / str(number) / "state")
        config = make_config(
            tmp_path / str(number),
            kafka={"bootstrap_servers": "127.0.0.1:1", "topic": "t"},
            **SETTINGS,
        )
        (config.store / (entry := rig.logs.commits.path(number))).write_text('{"format": 2, "bo')
        assert faults(open_store(config.store))[entry] == "is damaged"
        repaired(config)
        assert (config.store / "damaged" / entry).exists()
        mended = Rig(tmp_path / str(number), training={"reservoir_rows": "all"}, **SETTINGS)
        mended.feed(payments([7, 8], 300))
        assert mended.learned() == truth(payments(range(6), 300))


@pytest.mark.parametrize("number", [2, 4], ids=["an older one", "the live one"])
@pytest.mark.parametrize("part", ["booster", "manifest"])
def test_training_and_serving_go_on_without_a_damaged_version(rig, capsys, number, part):
    spoil(rig.config, file := getattr(rig.state.versions.kept[number].model, part))
    with serving(rig.config) as client:
        client.follower.poll()
        assert client.post("/predict", {"amount": 1})[1]["version"] == (3 if number == 4 else 4)
    rig.restart()
    rig.feed(payments([7, 8], 300))
    assert file.path in capsys.readouterr().out
    assert [c.version.fit.cause for c in rig.commits[4:]] == [
        "damage" if number == 4 else "routine",
        "routine",
    ]
    assert faults(rig.store) == {file.path: "does not match its checksum"}
    assert f"version {number} is dropped" in repaired(rig.config)


def test_damaged_reservoir_stops_steps_and_not_ingest_until_it_is_repaired(rig):
    spoil(rig.config, file := rig.state.samples.reservoir)
    rig.restart()
    for hour in (7, 8):
        rig.land(0, payments([hour], 300))
        assert any(not rig.scheduler.run_next(read_everything=False) for _ in range(5))
    assert file.path in rig.scheduler.damage
    assert "version 3's reservoir" in repaired(rig.config)
    rig.work()
    assert rig.learned() == truth(payments([0, 1, 2, 4, 5], 300))


def test_damaged_index_is_built_again(rig):
    for listed in rig.logs.ingest.state.catalog.index:
        spoil(rig.config, listed.file)
    rig.land(0, [goods(payments([3], 300))[0] | {"fraud": 1}])
    with pytest.raises(DamageError, match="index/"):
        rig.feed(payments([7], 300))
    repaired(rig.config)
    rig.work()
    assert (rig.state.tally.counts.duplicate, rig.state.tally.counts.late_labels) == (1, 1)


def lose_an_entry(config, logs, _):
    batch = [logged for logged in logs.ingest.read() if getattr(logged.entry, "row_files", ())][4]
    (config.store / (path := logs.ingest.path(batch.number))).unlink()
    return path


def spoil_files(config, logs, _):
    files = [logs.ingest.state.catalog.labels[-1], *logs.ingest.state.catalog.rows[-3:]]
    for listed in files:
        spoil(config, listed.file)
    return files[-1].file.path


def restore_only(folder):
    def restore(config, _, backup):
        shutil.rmtree(config.store / folder)
        shutil.copytree(backup / folder, config.store / folder)
        return f"{folder}/{len(list((backup / folder).iterdir())) + 1:012}.json"

    return restore


@pytest.fixture(scope="module")
def trained(tmp_path_factory, broker, spark):
    """A store after six hours, its backup after four, and what nine should teach it."""
    folder, records = tmp_path_factory.mktemp("trained"), with_report_times(payments(range(9)))
    settings = {
        "kafka": {"bootstrap_servers": broker, "topic": "repairs", "max_batch_records": 600},
        "schema": {"label_time": "reported_at"},
        "window": {"label_delay": "2h", "unlabelled": "negative"},
        "gate": LENIENT,
    }
    config = make_config(folder, **settings)
    for name, hours in {"backup": range(4), "before": range(4, 6), "after": range(6, 9)}.items():
        send(config, records[hours.start * PER_HOUR : hours.stop * PER_HOUR])
        train(config, spark)
        shutil.copytree(config.store, folder / name)
    return folder, settings, outcome(config)


def outcome(config):
    logs = StoreLogs(store := open_store(config.store))
    rows = pa.concat_tables(map(store.read_table, logs.commits.state.samples.tables[:2]))
    return logs.ingest.state.counts, sorted(
        zip(rows["id"].to_pylist(), rows["label"].to_pylist(), strict=True)
    )


@pytest.mark.parametrize(
    "damage",
    [lose_an_entry, spoil_files, restore_only("ingest"), restore_only("commits")],
    ids=["an entry", "files", "an older ingest log", "an older commit log"],
)
def test_records_are_read_again_from_kafka(tmp_path, trained, spark, damage):
    folder, settings, expected = trained
    config = make_config(tmp_path, **settings)
    shutil.copytree(folder / "before", config.store)
    named = damage(config, StoreLogs(open_store(config.store)), folder / "backup")
    assert named in faults(open_store(config.store))
    with pytest.raises(DamageError, match="verify --repair"):
        train(config, spark)
    assert "read again from Kafka" in repaired(config)
    train(config, spark)
    assert outcome(config) == expected


def test_records_that_kafka_no_longer_has_are_counted_as_lost(tmp_path, kafka, spark):
    config = make_config(tmp_path, kafka=kafka, window={"label_delay": "5h"})
    send(config, payments([0]))
    train(config, spark)
    [listed] = StoreLogs(open_store(config.store)).ingest.state.catalog.rows
    spoil(config, listed.file)
    with closing(KafkaAdminClient(bootstrap_servers=kafka["bootstrap_servers"])) as admin:
        admin.delete_records({TopicPartition(kafka["topic"], 0): 250})
    assert "250 records that Kafka no longer has" in repaired(config)
    assert (read_status(config).records["landed"], read_status(config).records["lost"]) == (
        350,
        250,
    )


def test_plain_verify_reads_no_more_of_an_older_store(rig, monkeypatch):
    monkeypatch.setattr("streamtrain.maintenance.verify.RECENT_INGEST_ENTRIES", 5)
    fetched, find = [], FolderStore.find

    def entries_fetched():
        rig.logs.ingest.save_snapshot(every=1)
        fetched.clear()
        assert examine_recent(rig.store).faults() == []
        return sum(path.startswith(rig.logs.ingest.folder) for path in fetched)

    monkeypatch.setattr(FolderStore, "find", lambda s, path: fetched.append(path) or find(s, path))
    assert entries_fetched() == 5
    rig.feed(payments([7, 8], 300))
    assert entries_fetched() == 5


def test_plain_verify_names_a_recent_hole_and_whole_log_an_old_one(rig, monkeypatch, capsys):
    monkeypatch.setattr("streamtrain.maintenance.verify.RECENT_INGEST_ENTRIES", 5)
    log = rig.logs.ingest
    log.save_snapshot(every=1)
    old, recent = log.path(3), log.path(log.state.entries - 2)
    rig.store.delete([old, recent])

    def named(**options):
        capsys.readouterr()
        with pytest.raises(typer.Exit):
            verify(rig.config.store.parent / "config.yaml", as_json=True, **options)
        return [fault["path"] for fault in json.loads(capsys.readouterr().out)["faults"]]

    assert named() == [recent]
    assert named(whole_log=True) == [old, recent]
