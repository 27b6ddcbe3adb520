import subprocess
import sys

import psutil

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
