"""Keeps a process small: it hands freed memory back, and leaves out what it never uses."""

import sys
from contextlib import suppress

import numpy as np
import pyarrow as pa

from connectors import malloc


def release_freed_memory() -> None:
    """Arrow's allocator and glibc's each keep their peak until they are asked."""
    pa.default_memory_pool().release_unused()
    malloc.trim()


def do_without_pandas() -> None:
    """XGBoost and Arrow import it wherever it is installed."""
    sys.modules.setdefault("pandas", None)  # type: ignore[arg-type]
    # Arrow looks for it once, and takes that None for the module. Better here than in a request.
    with suppress(AttributeError):
        pa.array(np.empty(0))
