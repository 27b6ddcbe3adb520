import subprocess
import sys

import psutil
import pytest

from connectors.memory import release_freed_memory


def test_holes_between_live_blocks_go_back_to_the_system():
    blocks = [b"x" * (50_000 + n) for n in range(2000)]
    survivors = blocks[::20]
    del blocks
    before = psutil.Process().memory_info().rss
    release_freed_memory()
    assert before - psutil.Process().memory_info().rss > 10 * sum(map(len, survivors))


def test_first_arrow_array_is_made_without_pandas():
    program = (
        "import sys, numpy, pyarrow, connectors.memory;"
        "connectors.memory.do_without_pandas();"
        "print(pyarrow.array(numpy.arange(2)).to_pylist(), sys.modules['pandas'])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[0, 1] None\n"


# Freeing 30 MB raises glibc's thresholds, as a trainer's first large array does.
AFTER_A_LARGE_ARRAY = """
import contextlib, sys, threading, psutil
from streamtrain.__main__ import main
sys.argv[1:] = [sys.argv[1], "--help"]
with contextlib.suppress(SystemExit):
    main()
from connectors.memory import release_freed_memory
len(b"x" * 30_000_000)
"""
# Eight threads each need 24 MB for a moment, in blocks too small for mappings of their own.
THREADS_THAT_PEAK = """
together = threading.Barrier(8)
def peak():
    held = [b"x" * 500_000 for _ in range(48)]
    together.wait()
threads = [threading.Thread(target=peak) for _ in range(8)]
before = psutil.Process().memory_info().rss
[thread.start() for thread in threads], [thread.join() for thread in threads]
release_freed_memory()
print((psutil.Process().memory_info().rss - before) / 1e6)
"""
ARRAYS_BELOW_A_SURVIVOR = """
before = psutil.Process().memory_info().rss
*arrays, survivor = [b"x" * 4_000_000 for _ in range(30)]
del arrays
print((psutil.Process().memory_info().rss - before) / 1e6)
"""


@pytest.mark.parametrize(
    "peak", [THREADS_THAT_PEAK, ARRAYS_BELOW_A_SURVIVOR], ids=["threads", "arrays"]
)
def test_trainer_keeps_nothing_of_a_peak_where_another_command_would(peak):
    def megabytes_kept(command):
        program = [sys.executable, "-c", AFTER_A_LARGE_ARRAY + peak, command]
        return float(subprocess.check_output(program).split()[-1])

    assert megabytes_kept("status") > 100
    assert megabytes_kept("train") < 10


ARROWS_ALLOCATOR = """
import contextlib, os, sys
from streamtrain.__main__ import main
sys.argv[1:] = ["train", "--help"]
with contextlib.suppress(SystemExit):
    main()
import pyarrow
print(pyarrow.default_memory_pool().backend_name, os.environ.get("ARROW_DEFAULT_MEMORY_POOL"))
"""


def test_trainers_arrow_uses_malloc_and_its_children_keep_their_own_allocator():
    printed = subprocess.check_output([sys.executable, "-c", ARROWS_ALLOCATOR], text=True)
    assert printed.split()[-2:] == ["system", "None"]
