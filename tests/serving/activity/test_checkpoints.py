"""Mapped files and a real Valkey give the same columns: those that `score` works out."""

import shutil
from contextlib import ExitStack

import numpy as np
import pytest

from connectors.ports import free_port
from streamtrain.features.aggregates import states
from streamtrain.maintenance.erase import erase_records
from streamtrain.serving.activity import mapped_files
from streamtrain.store import sorted_files
from streamtrain.trainer.online_filling import fill_online_store
from tests.features.plain import stored_columns
from tests.features.story import DECLINES, FAILURES, asking, story, story_rig, tell
from tests.servers import serving
from tests.services import valkey

SHOPS_MET = {"name": "shops_1d", "by": "account", "op": "distinct", "of": "shop", "over": "1d"}
LARGEST = {"name": "largest_1d", "by": "shop", "op": "max", "of": "amount", "over": "1d"}
ACTIVITY = {"aggregates": [DECLINES, FAILURES, SHOPS_MET, LARGEST]}


@pytest.fixture(params=["files", "valkey"])
def rig(request, tmp_path, monkeypatch):
    # So that a table has several runs, and a key's rows go on in the next file.
    monkeypatch.setattr(sorted_files, "SHARD_RECORDS", 17)
    monkeypatch.setattr(states, "_SMALL_ROWS", 4)
    monkeypatch.setattr(states, "_GROWTH", 1)
    with ExitStack() as stack:
        settings = {"cache_dir": "cache"}
        if request.param == "valkey":
            stack.enter_context(valkey(tmp_path, port := free_port()))
            settings = {"online_store": f"valkey://127.0.0.1:{port}", "online_store_timeout": "5s"}
        rig = story_rig(tmp_path, range(3), activity=ACTIVITY, serving=settings)
        fill(rig)
        yield rig


def fill(rig):
    fill_online_store(rig.config, rig.logs, rig.scheduler.learner.workers)


def check_columns(rig, client, hour):
    client.follower.poll()
    for number in (*range(0, 40, 3), 99):
        record = asking(hour, f"a{number}", f"s{number % 6}")
        expected = stored_columns(rig.logs, rig.config, record)
        assert client.columns(record) == pytest.approx(expected, rel=1e-4, abs=1e-3, nan_ok=True)


@pytest.mark.parametrize("few_keys", [0, 10**6])
def test_columns_stay_right_from_one_checkpoint_to_the_next(rig, monkeypatch, few_keys):
    monkeypatch.setattr(mapped_files, "_FEW_KEYS_A_FILE", few_keys)
    most_runs = 0
    with serving(rig.config) as client:
        for hour in range(3, 7):
            tell(rig, story([hour], count=120 if hour == 3 else 12))
            fill(rig)
            check_columns(rig, client, hour + 0.8)
            runs = rig.logs.ingest.state.catalog.activity.checkpoint.runs
            most_runs = max(most_runs, *map(len, runs.values()))
        assert client.metric("lacking_rows_total") == 0
    assert most_runs > 1


def test_batch_gets_the_scores_of_its_rows_alone(rig):
    records = [asking(2.9, f"a{number % 50}", f"s{number % 6}") for number in range(700)]
    with serving(rig.config) as client:
        together = client.post("/predict", records)[1]
        alone = [client.post("/predict", record)[1] for record in records[::70]]
    assert [each["score"] for each in together[::70]] == pytest.approx([a["score"] for a in alone])
    assert not any("lacked" in answer for answer in together)


def test_erased_key_leaves_a_running_server_and_its_disk(rig):
    with serving(rig.config) as client:
        assert client.columns(asking(2.9))["activity.account.count_30d"] > 1
        erase_records(rig.config, [], ["account=a1"], "")
        rig.work()
        fill(rig)
        client.follower.poll()
        assert client.columns(asking(2.9))["activity.account.count_30d"] == 0
        check_columns(rig, client, 2.9)
    layout = rig.logs.ingest.state.catalog.activity.layout
    key = layout.log.hasher.of_key(["a1"]).to_bytes(8, "little")
    assert not any(key in path.read_bytes() for path in rig.folder.glob("cache/**/*.ids"))


def test_server_answers_from_its_copies_with_the_store_gone(rig):
    with serving(rig.config) as client:
        before = client.columns(asking(2.9))
        shutil.rmtree(rig.config.store)
        assert not client.follower.poll()
        assert client.columns(asking(2.9)) == pytest.approx(before, nan_ok=True)
        assert client.metric("model_stale") == 1


def test_restart_takes_the_copies_that_are_whole_and_fetches_the_others(tmp_path, monkeypatch):
    rig = story_rig(tmp_path, range(3), serving={"cache_dir": "cache"})
    with serving(rig.config) as client:
        mapped = client.metric("activity_mapped_bytes")
    copies = sorted(tmp_path.glob("cache/**/*.ids"))
    assert mapped == sum(path.stat().st_size for path in copies) > 0
    size = copies[0].stat().st_size
    copies[0].unlink()
    copies[0].write_bytes(np.random.default_rng(0).bytes(size))
    fetched, read = [], type(rig.store).read_file
    monkeypatch.setattr(
        type(rig.store), "read_file", lambda own, f: fetched.append(f.path) or read(own, f)
    )
    with serving(rig.config) as client:
        assert [p for p in fetched if p.startswith("activity/")] == [f"activity/{copies[0].name}"]
        check_columns(rig, client, 2.9)


def test_server_with_no_disk_holds_the_checkpoint_in_memory(tmp_path):
    (tmp_path / "a file").touch()
    rig = story_rig(tmp_path, range(3), serving={"cache_dir": "a file"})
    with serving(rig.config) as client:
        check_columns(rig, client, 2.9)
        assert client.metric("activity_mapped_bytes") == 0
