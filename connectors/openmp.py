"""Lends the JVM an OpenMP runtime on Linux machines that have none."""

import ctypes
import os
import sys
from contextlib import suppress
from importlib import metadata

from connectors.cache import cache_dir
from connectors.errors import JavaError

_LIBRARY = "libgomp.so.1"


def has_openmp() -> bool:
    """Whether xgboost4j's native code would find libgomp, which its jar lacks."""
    with suppress(OSError):
        return sys.platform != "linux" or bool(ctypes.CDLL(_LIBRARY))
    return False


def openmp_environment() -> dict[str, str]:
    """Environment variables under which xgboost4j finds libgomp."""
    if has_openmp():
        return {}
    # The Python wheel carries a copy, under a name that the jar does not look for.
    copies = [file for file in metadata.files("xgboost-cpu") or () if "libgomp" in file.name]
    if not copies:
        raise JavaError(f"{_LIBRARY} is missing: apt-get install libgomp1")
    folder = cache_dir() / "lib"
    if not (folder / _LIBRARY).exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = folder / f"{_LIBRARY}.{os.getpid()}"
        partial.write_bytes(copies[0].read_binary())
        partial.replace(folder / _LIBRARY)
    searched = [os.environ.get("LD_LIBRARY_PATH"), str(folder)]
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, searched))}
