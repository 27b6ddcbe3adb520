"""Tunes glibc's allocator. With any other C library these do nothing.

It imports nothing that starts a thread, since a thread's first allocation makes an arena.
"""

import ctypes
import os

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8  # from malloc.h
# Each new mapping costs page faults. With a limit of 128 kB, they add about 8% to the CPU time.
_LARGE_BLOCK_BYTES = 2**20
_ARROW_POOL = "ARROW_DEFAULT_MEMORY_POOL"


def use_one_arena() -> None:
    """Call it before any thread starts, since the arenas that exist by then stay in use.

    glibc gives threads arenas of their own, and `trim` cannot shrink the top of any but the
    first. Each would keep the most that it has ever needed, up to 64 MB.
    """
    if _IS_GLIBC:
        _LIBC.mallopt(_M_ARENA_MAX, 1)


def map_large_blocks() -> None:
    """Fixes glibc's mmap threshold, so that a large block goes back to the system once it is freed.

    By default the threshold rises to the largest block freed so far, up to 32 MB. Arrays below it
    then fragment the heap, which cannot shrink past the last block that is still in use.
    """
    if _IS_GLIBC:
        _LIBC.mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)


def use_for_arrow() -> None:
    """Call it before Arrow is imported. Its own mimalloc fragments, and doubles over some weeks.

    Arrow reads the variable once. Child processes do not get it, since they have many arenas.
    """
    if not _IS_GLIBC or _ARROW_POOL in os.environ:
        return
    os.environ[_ARROW_POOL] = "system"
    import pyarrow as pa

    pa.default_memory_pool()
    del os.environ[_ARROW_POOL]


def trim() -> None:
    """Gives free pages back to the system."""
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)
