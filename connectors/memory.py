"""Hands freed memory back to the operating system."""

import ctypes

import pyarrow as pa

_MALLOC_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it


def release_freed_memory() -> None:
    """Arrow keeps its peak, and glibc keeps one for each arena that passing threads have used."""
    pa.default_memory_pool().release_unused()
    if _MALLOC_TRIM:
        _MALLOC_TRIM(0)
