"""The user's cache, for Java, the jars, the guides to large stores and servers' checkpoints."""

import os
import shutil
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

_ABANDONED_AFTER_SECONDS = 7 * 86_400


def cache_dir() -> Path:
    chosen = os.environ.get("STREAMTRAIN_CACHE_DIR")
    return Path(chosen).absolute() if chosen else platformdirs.user_cache_path("streamtrain")


def writable_cache() -> Path:
    """In a container the cache is read-only, and Spark's scratch folder stands in for it."""
    for folder in (cache_dir(), Path(os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0])):
        nearest = next(each for each in (folder, *folder.parents) if os.access(each, os.F_OK))
        if folder.is_absolute() and os.access(nearest, os.W_OK):
            return folder
    return Path(_temporary().name)


def delete_abandoned(parent: Path) -> None:
    """Of folders that each serve one store. Nothing tells this machine that a store is gone."""
    for folder in parent.iterdir():
        with suppress(FileNotFoundError):
            if folder.stat().st_mtime < time.time() - _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(folder)


@cache
def _temporary() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="streamtrain-")
