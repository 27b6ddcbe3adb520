"""Gives a cluster's executors the plugin that frees xgboost4j's boosters.

Python cannot reach an executor's JVM. The plugin is compiled by the compiler that Spark brings, so
that the package holds no binary and needs no JDK.
"""

import hashlib
import io
import tempfile
import zipfile
from importlib import resources
from pathlib import Path
from typing import Any

from pyspark import SparkConf

from connectors.cache import writable_cache
from connectors.folders import make_private_folder

PLUGIN = "streamtrain.BoosterSweeper"
_ARENAS = "spark.executorEnv.MALLOC_ARENA_MAX"


def add_sweeper(conf: SparkConf, jvm: Any) -> None:
    """Before the context starts. The user's own jars, plugins and settings stay."""
    jar = _saved(_compiled(jvm)).as_uri()
    # The driver loads each plugin too.
    jvm.Thread.currentThread().getContextClassLoader().addURL(jvm.java.net.URL(jar))
    for setting, ours in {"spark.jars": jar, "spark.plugins": PLUGIN}.items():
        given = conf.get(setting) or jvm.System.getProperty(setting)
        conf.set(setting, f"{given},{ours}" if given else ours)
    # Each fit's new threads would scatter freed memory over glibc's eight arenas for each core.
    conf.setIfMissing(_ARENAS, jvm.System.getProperty(_ARENAS, "2"))


def _compiled(jvm: Any) -> bytes:
    compiler = jvm.org.codehaus.janino.SimpleCompiler()
    compiler.cook(resources.files(__package__).joinpath("BoosterSweeper.java").read_text("utf-8"))
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as jar:
        entry = zipfile.ZipInfo(f"{PLUGIN.replace('.', '/')}.class")
        jar.writestr(entry, bytes(compiler.getBytecodes().get(PLUGIN)))
    return content.getvalue()


def _saved(content: bytes) -> Path:
    """Not in a temporary folder, since new executors fetch it for months."""
    folder = writable_cache() / "plugins"
    make_private_folder(folder)
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
        draft.write(content)
    name = f"booster-sweeper-{hashlib.sha256(content).hexdigest()[:16]}.jar"
    return Path(draft.name).replace(folder / name)
