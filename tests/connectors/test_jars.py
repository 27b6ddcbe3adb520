import hashlib
import ssl
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata

import pytest
import trustme
import xgboost

from connectors.errors import JavaError
from connectors.jars import Jar, fetch_jars, pinned_jars


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A Maven repository in a folder, which holds one jar."""
    folder = tmp_path / "mirror" / "org" / "example" / "thing" / "1.0"
    folder.mkdir(parents=True)
    (folder / "thing-1.0.jar").write_bytes(b"content")
    monkeypatch.setenv("STREAMTRAIN_MAVEN_MIRROR", (tmp_path / "mirror").as_uri())
    return Jar("org.example", "thing", "1.0", hashlib.sha256(b"content").hexdigest())


def test_jar_is_fetched_from_the_mirror(mirror, tmp_path):
    fetch_jars([mirror], tmp_path / "cache", "Fetching")
    assert [path.read_bytes() for path in (tmp_path / "cache").iterdir()] == [b"content"]


def test_mirror_under_a_companys_own_authority_is_trusted_once_named(mirror, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    files = partial(SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("STREAMTRAIN_MAVEN_MIRROR", f"https://127.0.0.1:{server.server_port}")
        with pytest.raises(JavaError, match="not download"):
            fetch_jars([mirror], tmp_path / "cache", "")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        fetch_jars([mirror], tmp_path / "cache", "")
        server.shutdown()
    assert mirror.is_intact_in(tmp_path / "cache")


@pytest.mark.parametrize(("version", "message"), [("1.0", "checksum"), ("2.0", "not download")])
def test_wrong_or_absent_jar_never_enters_the_cache(mirror, tmp_path, version, message):
    with pytest.raises(JavaError, match=message):
        fetch_jars([Jar(mirror.group, mirror.artifact, version, "0")], tmp_path / "cache", "")
    assert not list((tmp_path / "cache").iterdir())


def test_pinned_jars_match_the_installed_packages():
    versions = {jar.artifact: jar.version for jar in pinned_jars("spark")}
    assert versions["xgboost4j-spark_2.12"] == xgboost.__version__
    assert versions["spark-sql-kafka-0-10_2.12"] == metadata.version("pyspark")
