import psutil

from connectors.memory import release_freed_memory


def test_holes_between_live_blocks_go_back_to_the_system():
    blocks = [b"x" * (50_000 + n) for n in range(2000)]
    survivors = blocks[::20]
    del blocks
    before = psutil.Process().memory_info().rss
    release_freed_memory()
    assert before - psutil.Process().memory_info().rss > 10 * sum(map(len, survivors))
