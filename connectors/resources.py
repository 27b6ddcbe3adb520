"""How many cores this process may use. In a container that is not the machine's count."""

import math
import os
from contextlib import suppress
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")
# The JVM and the driver take the first, and each task's Python worker up to the second.
_FIXED_BYTES, _BYTES_A_CORE = 3 * 2**30, 2**29


def usable_cores() -> int:
    """Bounded by the container's CPU limit, and by the workers that its memory limit holds."""
    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    bounds = [len(own) or os.cpu_count() or 1]
    # Version 2 of cgroups, and then version 1.
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        if quota := _limits(*files):
            bounds.append(math.ceil(quota[0] / quota[1]))
    for file in ("memory.max", "memory/memory.limit_in_bytes"):
        bounds += ((limit - _FIXED_BYTES) // _BYTES_A_CORE for limit in _limits(file))
    return max(min(bounds), 1)


def _limits(*files: str) -> list[int]:
    """Empty where there is no limit, which is written as max or -1."""
    with suppress(OSError):
        words = [word for file in files for word in (CGROUP / file).read_text().split()]
        return list(map(int, words)) if all(map(str.isdecimal, words)) else []
    return []
