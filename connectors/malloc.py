"""Tunes glibc's allocator. With any other C library these do nothing.

It imports nothing that starts a thread, since a thread's first allocation makes an arena.
"""

import ctypes

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")
_M_ARENA_MAX = -8  # from malloc.h


def use_one_arena() -> None:
    """Call it before any thread starts, since the arenas that exist by then stay in use.

    glibc gives threads arenas of their own, and `trim` cannot shrink the top of any but the
    first. Each would keep the most that it has ever needed, up to 64 MB.
    """
    if _IS_GLIBC:
        _LIBC.mallopt(_M_ARENA_MAX, 1)


def trim() -> None:
    """Gives free pages back to the system."""
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)
