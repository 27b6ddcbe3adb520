import hashlib
from importlib import metadata

import pytest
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


@pytest.mark.parametrize(("version", "message"), [("1.0", "checksum"), ("2.0", "not download")])
def test_wrong_or_absent_jar_never_enters_the_cache(mirror, tmp_path, version, message):
    with pytest.raises(JavaError, match=message):
        fetch_jars([Jar(mirror.group, mirror.artifact, version, "0")], tmp_path / "cache", "")
    assert not list((tmp_path / "cache").iterdir())


def test_pinned_jars_match_the_installed_packages():
    versions = {jar.artifact: jar.version for jar in pinned_jars("spark")}
    assert versions["xgboost4j-spark_2.12"] == xgboost.__version__
    assert versions["spark-sql-kafka-0-10_2.12"] == metadata.version("pyspark")
