"""Worker processes for runs that go side by side."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

# A forked worker can wait for ever for the native threads of a parent that has run a backtest.
process_pool = partial(ProcessPoolExecutor, mp_context=get_context("spawn"))
