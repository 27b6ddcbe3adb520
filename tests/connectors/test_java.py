import os
import subprocess

import pytest

from connectors.errors import JavaError
from connectors.java import find_java


@pytest.fixture
def only_java_21(tmp_path, monkeypatch):
    """Gives a Java 17 that is out of sight."""
    fitting, java = find_java(), tmp_path / "bin" / "java"
    java.parent.mkdir()
    java.write_text("#!/bin/sh\necho '    java.specification.version = 21' >&2\n")
    java.chmod(0o755)
    for name, value in {
        "JAVA_HOME": tmp_path,
        "PATH": java.parent,
        "STREAMTRAIN_CACHE_DIR": tmp_path / "cache",
    }.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("STREAMTRAIN_CONDA_CHANNEL", (tmp_path / "no-channel").as_uri())
    return fitting


def test_java_that_fits_is_used_wherever_it_is(tmp_path, only_java_21, monkeypatch):
    monkeypatch.setenv("PATH", os.fspath(only_java_21.parent))
    assert find_java() == only_java_21
    assert not (tmp_path / "cache").exists()


def test_offline_the_error_says_what_to_put_where_and_that_works(tmp_path, only_java_21):
    place = tmp_path / "cache" / "java-17"
    with pytest.raises(JavaError, match=f"OpenJDK 17 so that {place}/bin/java exists"):
        find_java()
    place.symlink_to(only_java_21.parents[1])
    assert find_java() == only_java_21


@pytest.mark.clouds
def test_missing_java_is_fetched_once(tmp_path, only_java_21, monkeypatch):
    with monkeypatch.context() as online:
        online.delenv("STREAMTRAIN_CONDA_CHANNEL")
        online.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.defpath}")
        java = find_java()
    assert java.is_relative_to(tmp_path / "cache")
    assert b" 17." in subprocess.check_output([java, "--version"])
    assert find_java() == java
