"""What every backend of the store must do."""

import json
import os
import re
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pytest
from obstore.exceptions import AlreadyExistsError

from connectors.errors import StoreError, StreamtrainError
from connectors.ports import free_port
from connectors.storage import drop_connections
from streamtrain.errors import DamageError
from streamtrain.store import paths
from streamtrain.store.backends import MemoryStore, open_store
from streamtrain.store.commits.actions import Paused, Resumed
from streamtrain.store.commits.log import CommitLog
from tests.payments import make_config
from tests.services import azurite, minio, s3_environment


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    port = free_port()
    with pytest.MonkeyPatch.context() as patch, minio(tmp_path_factory.mktemp("minio"), port):
        for name, value in s3_environment(port).items():
            patch.setenv(name, value)
        yield "s3://streamtrain"


@pytest.fixture(scope="module")
def azure(tmp_path_factory):
    with (
        pytest.MonkeyPatch.context() as patch,
        azurite(tmp_path_factory.mktemp("azurite")) as access,
    ):
        for name, value in access.items():
            patch.setenv(name, value)
        yield "az://streamtrain"


@pytest.fixture(
    params=[
        "folder",
        pytest.param("s3", marks=pytest.mark.minio),
        "memory",
        pytest.param("azure", marks=pytest.mark.clouds),
    ]
)
def store(request, tmp_path):
    if request.param == "memory":
        return MemoryStore()
    is_local = request.param == "folder"
    store = open_store(
        tmp_path / "s" if is_local else f"{request.getfixturevalue(request.param)}/{uuid.uuid4()}"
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


def test_put_that_is_sent_again_finds_its_own_first_try(store, monkeypatch):
    put = type(store)._put

    def put_twice(self, path, content):
        with suppress(AlreadyExistsError):
            put(self, path, content)
        drop_connections()  # a put is sent again because its connection has failed
        put(self, path, content)

    monkeypatch.setattr(type(store), "_put", put_twice)
    store.check_writable()
    assert CommitLog(store).try_append(Paused())


def test_ranges_and_later_entries_are_found(store):
    for number in (1, 3):
        store.create(paths.numbered("commits", number), b"0123456789")
    first, third = (paths.numbered("commits", number) for number in (1, 3))
    assert store.get_ranges(first, [1, 7], [3, 10]) == b"12789"
    assert [store.first_after("commits", path) for path in ("", first, third)] == [
        first,
        third,
        None,
    ]
    for start in (5, 20):
        with pytest.raises(DamageError, match="cut short"):
            store.get_ranges(first, [start], [30])


def test_local_object_is_synced_before_it_has_its_name(tmp_path, monkeypatch):
    store, fsync, seen = open_store(tmp_path), os.fsync, []

    def watched_fsync(descriptor):
        seen.append((os.fstat(descriptor).st_ino, store.find("log/entry")))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", watched_fsync)
    store.create("log/entry", b"whole")
    file, folder = (path.stat().st_ino for path in (tmp_path / "log/entry", tmp_path / "log"))
    assert seen[-2:] == [(file, None), (folder, b"whole")]
    assert (tmp_path.stat().st_ino, None) in seen


@pytest.fixture
def bucket(monkeypatch):
    """A stand-in for S3, since MinIO cannot be made to conflict. Its first put gets a 409."""
    calls = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            calls.append(self.command)
            deleted = b"".join(
                b"<Deleted>%b</Deleted>" % k for k in re.findall(b"<Key>.*?</Key>", body)
            )
            status, reply = {
                "GET": (404, b""),
                "POST": (200, b"<DeleteResult>%b</DeleteResult>" % deleted),
                "PUT": (200, b"")
                if calls[:-1]
                else (409, b"<Error><Code>ConditionalRequestConflict</Code></Error>"),
            }[self.command]
            self.send_response(status)
            self.send_header("ETag", '"1"')
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        do_GET = do_POST = do_PUT = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name, value in s3_environment(server.server_port).items():
            monkeypatch.setenv(name, value)
        yield open_store("s3://conflicts"), calls
        server.shutdown()


def test_conflict_on_s3_is_tried_again_and_deletes_go_together(bucket):
    store, calls = bucket
    assert store.create("entry", b"ours")
    assert calls.count("PUT") == 2
    calls.clear()
    store.delete(f"landed/{number}" for number in range(500))
    assert calls == ["POST"]


@pytest.mark.minio
def test_s3_is_reached_by_its_own_endpoint_variable_and_by_a_profile(s3, tmp_path, monkeypatch):
    keys = [
        f"{name.lower()}={os.environ[name]}"
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    ]
    (tmp_path / "credentials").write_text("\n".join(["[fraud]", *keys]))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", os.environ["AWS_ENDPOINT_URL"])
    for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_PROFILE", "fraud")
    open_store(f"{s3}/by-profile").check_writable()
    monkeypatch.setenv("AWS_PROFILE", "absent")
    with pytest.raises(StreamtrainError, match=r"AWS_PROFILE.*absent"):
        open_store(f"{s3}/by-profile").check_writable()


def test_gcs_is_asked_for_a_put_that_never_overwrites(tmp_path, monkeypatch):
    """No emulator of its XML API can be had, so this checks the request against its reference."""
    asked = []

    class Refusing(BaseHTTPRequestHandler):
        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            asked.append((self.path, self.headers["x-goog-if-generation-match"]))
            self.send_error(412)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setenv("GOOGLE_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        # With no key at all, the client would ask the cloud's metadata service for a token.
        key = dict.fromkeys(("client_email", "private_key", "private_key_id"), "")
        monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(key | {"disable_oauth": True}))
        with pytest.raises(AlreadyExistsError):
            open_store(make_config(tmp_path, store="gs://bucket/fraud").store)._put("a", b"entry")
    assert asked == [("/bucket/fraud%2Fa", "0")]


def test_error_shows_no_signature(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "account")
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", "sv=1&sig=hunter2")
    with pytest.raises(StoreError, match="AZURE_STORAGE_ACCOUNT_NAME") as refusal:
        open_store("az://streamtrain/fraud").find("a")
    assert "hunter2" not in str(refusal.value)
