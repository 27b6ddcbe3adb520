"""What every backend of the store must do."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from connectors.errors import StoreError
from connectors.ports import free_port
from streamtrain.store.backends import MemoryStore, open_store
from streamtrain.store.commits.actions import Paused, Resumed
from streamtrain.store.commits.log import CommitLog
from tests.services import minio, s3_environment


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    port = free_port()
    with pytest.MonkeyPatch.context() as patch, minio(tmp_path_factory.mktemp("minio"), port):
        for name, value in s3_environment(port).items():
            patch.setenv(name, value)
        yield "s3://streamtrain"


@pytest.fixture(params=["folder", "s3", "memory"])
def store(request, tmp_path):
    if request.param == "memory":
        return MemoryStore()
    is_s3 = request.param == "s3"
    store = open_store(
        f"{request.getfixturevalue('s3')}/{uuid.uuid4()}" if is_s3 else tmp_path / "s"
    )
    store.ensure()
    return store


def test_object_is_created_once_and_never_overwritten(store):
    assert store.find("a/b") is None
    assert store.create("a/b", b"first")
    assert not store.create("a/b", b"second")
    assert store.get("a/b") == b"first"


def test_one_of_many_racing_writers_wins(store):
    with ThreadPoolExecutor(4) as pool:
        won = list(pool.map(lambda n: store.create("entry", b"%d" % n), range(8)))
    assert (sum(won), store.get("entry")) == (1, b"%d" % won.index(True))


def test_listing_has_a_folders_objects_and_when_they_were_written(store):
    for path in ("a/1", "a/deep/2", "ab/3"):
        store.create(path, b"")
    listed = store.list("a")
    assert set(listed) == {"a/1", "a/deep/2"}
    assert abs(datetime.now(UTC) - listed["a/1"]) < timedelta(hours=1)
    assert store.list("none") == {}


def test_deleting_twice_is_harmless_and_a_missing_object_is_named(store):
    file = store.write_table("a/rows", pa.table({"x": [1]}))
    for _ in range(2):
        store.delete([file.path], with_folders=True)
    assert store.list("") == {}
    with pytest.raises(StoreError, match=r"a/rows.* is gone"):
        store.read_table(file)


def test_files_and_tables_come_back_as_written(store):
    table = pa.table({"x": [1.5, None], "nested": [{"a": "b"}, {"a": None}]})
    assert store.read_table(store.write_table("rows", table)) == table
    file = store.write_file("model", ".ubj", b"trees")
    assert (store.read_file(file), store.write_file("model", ".ubj", b"trees")) == (b"trees", file)


def test_changed_file_misses_its_checksum(store):
    file = store.write_table("rows", pa.table({"x": [1]}))
    store.delete([file.path])
    store.create(file.path, b"other")
    with pytest.raises(StoreError, match="checksum"):
        store.read_table(file)


def test_probe_of_a_writable_store_leaves_nothing(store):
    store.check_writable()
    assert store.list("") == {}


def test_log_is_read_by_another_reader_from_its_snapshot(store):
    writer = CommitLog(store)
    for action in (Paused(), Resumed(), Paused()):
        assert writer.try_append(action)
        writer.save_snapshot(every=2)
    assert CommitLog(store).refresh() == writer.state
    assert writer.state.versions.promotion == "paused"
