"""Keeps a process small: it hands freed memory back, and leaves out what it never uses."""

import ctypes
import sys
from contextlib import suppress

import numpy as np
import pyarrow as pa

_MALLOC_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it


def release_freed_memory() -> None:
    """Arrow keeps its peak, and glibc keeps one for each arena that passing threads have used."""
    pa.default_memory_pool().release_unused()
    if _MALLOC_TRIM:
        _MALLOC_TRIM(0)


def do_without_pandas() -> None:
    """XGBoost and Arrow import it wherever it is installed."""
    sys.modules.setdefault("pandas", None)  # type: ignore[arg-type]
    # Arrow looks for it once, and takes that None for the module. Better here than in a request.
    with suppress(AttributeError):
        pa.array(np.empty(0))
