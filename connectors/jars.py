"""Fetches the pinned jars into a cache, with the Ivy that ships inside pyspark."""

import hashlib
import os
import re
import subprocess
import tempfile
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata, resources
from pathlib import Path
from typing import Literal
from xml.sax.saxutils import quoteattr

from connectors.cache import cache_dir
from connectors.errors import JavaError, UsageError
from connectors.java import find_java, trust_options
from connectors.progress import progress_bar

Classpath = Literal["spark", "broker", "msk"]

_JAR_SETTINGS = ("spark.jars", "spark.jars.packages", "spark.driver.extraClassPath")


@dataclass(frozen=True)
class Jar:
    group: str
    artifact: str
    version: str
    sha256: str
    classifier: str = ""

    @property
    def file_name(self) -> str:
        return "-".join(filter(None, (self.artifact, self.version, self.classifier))) + ".jar"

    def is_intact_in(self, folder: Path) -> bool:
        path = folder / self.file_name
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == self.sha256


def pinned_jars(classpath: Classpath) -> list[Jar]:
    pins = tomllib.loads(resources.files("connectors").joinpath("jars.toml").read_text("utf-8"))
    jars = []
    for coordinates, sha256 in pins[classpath].items():
        group, artifact, version, *classifier = coordinates.split(":")
        jars.append(Jar(group, artifact, version, sha256, *classifier))
    return jars


def check_jar_names(settings: Mapping[str, str]) -> None:
    """A jar for another Scala or XGBoost fails only in the middle of a fit, and obscurely."""
    given = [
        name for key in _JAR_SETTINGS for name in re.split(r",|:(?=/[^/])", settings.get(key, ""))
    ]
    home = os.environ.get("SPARK_HOME")
    [ours] = (jar for jar in pinned_jars("spark") if jar.artifact.startswith("xgboost4j"))
    scala = ours.artifact.rpartition("_")[2]
    for name in filter(None, [*given, *map(str, Path(home, "jars").glob("*.jar") if home else ())]):
        path = Path(name.removeprefix("file://"))
        if (found := re.search(r"_(2\.1\d)[-:]", path.name)) and found[1] != scala:
            raise UsageError(
                f"{name} is for Scala {found[1]}: use the _{scala} build, as pyspark does"
            )
        if "xgboost4j" in path.name and not re.search(rf"[-:]{ours.version}(\.jar)?$", path.name):
            raise UsageError(f"{name} is not XGBoost {ours.version}: remove it, and ours is used")
        if path.suffix == ".jar" and path.is_absolute() and "*" not in name and not path.exists():
            raise UsageError(f"{name} does not exist: mend its path in the Spark settings")


def ensure_jars(classpath: Classpath) -> list[Path]:
    """The verified jars. Only those that are absent or damaged need the network."""
    folder = cache_dir() / "jars"
    jars = pinned_jars(classpath)
    if missing := [jar for jar in jars if not jar.is_intact_in(folder)]:
        fetch_jars(missing, folder, f"Fetching {classpath} jars")
    return [folder / jar.file_name for jar in jars]


def fetch_jars(jars: list[Jar], folder: Path, title: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # A jar enters the cache by rename, so another process never sees half of one.
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        _run_ivy(jars, scratch, title)
        for jar in jars:
            if not (scratch / jar.file_name).exists():
                raise JavaError(
                    f"could not download {jar.file_name}: check the network, set "
                    "STREAMTRAIN_MAVEN_MIRROR to a Maven repository that this machine reaches, or "
                    f"run `streamtrain jars` on another machine and copy its jars to {folder}"
                )
            if not jar.is_intact_in(scratch):
                raise JavaError(
                    f"the downloaded {jar.file_name} does not have its pinned checksum: "
                    "set STREAMTRAIN_MAVEN_MIRROR to a repository that serves the original"
                )
            (scratch / jar.file_name).replace(folder / jar.file_name)


def _run_ivy(jars: list[Jar], scratch: Path, title: str) -> None:
    mirror = os.environ.get("STREAMTRAIN_MAVEN_MIRROR")
    root = f"root={quoteattr(mirror)}" if mirror else ""
    # The pins list every dependency and checksum, so Ivy need read neither POMs nor digests.
    (scratch / "settings.xml").write_text(
        '<ivysettings><settings defaultResolver="maven"/>'
        '<caches artifactPattern="[artifact]-[revision](-[classifier]).[ext]"/><resolvers>'
        f'<ibiblio name="maven" m2compatible="true" usepoms="false" checksums="" {root}/>'
        "</resolvers></ivysettings>",
        "utf-8",
    )
    dependencies = "".join(
        f'<dependency org="{jar.group}" name="{jar.artifact}" rev="{jar.version}">'
        + f'<artifact name="{jar.artifact}" e:classifier="{jar.classifier}"/>'
        * bool(jar.classifier)
        + "</dependency>"
        for jar in jars
    )
    (scratch / "ivy.xml").write_text(
        '<ivy-module version="2.0" xmlns:e="http://ant.apache.org/ivy/extra">'
        '<info organisation="streamtrain" module="jars"/>'
        f"<dependencies>{dependencies}</dependencies></ivy-module>",
        "utf-8",
    )
    spark_jars = Path(str(metadata.distribution("pyspark").locate_file("pyspark/jars")))
    java, ivy_jar = find_java(), next(spark_jars.glob("ivy-*.jar"))
    command: list[str | Path] = [java, *trust_options(java, scratch), "-jar", ivy_jar]
    command += ["-settings", "settings.xml", "-ivy", "ivy.xml", "-cache", scratch]
    with (
        progress_bar() as progress,
        # Ivy's output is never shown, since it repeats any password in the mirror's address.
        subprocess.Popen(
            command, cwd=scratch, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as ivy,
    ):
        task = progress.add_task(title, total=len(jars))
        try:
            for line in ivy.stdout or ():
                progress.advance(task, b"[SUCCESSFUL ]" in line)
        finally:
            ivy.kill()
