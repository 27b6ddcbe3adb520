"""A step's CPU time and bytes read, with 10 and with 100 million remembered ids.

The past is put straight into the index and activity's event log, a window at a time. Then each
store's own process publishes, indexes, steps and keeps house, in turns. It needs 13 GB of disk.

python -m benchmarks.remembered_ids [MILLIONS ...]
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import mean
from unittest import mock

import numpy as np
import psutil
import pyarrow as pa
import structlog
from msgspec.structs import replace

from benchmarks.disputes import FEATURES, HOUR, START, settings
from benchmarks.pools import process_pool
from benchmarks.results import Figures, write_config
from benchmarks.synthetic import matrix_and_labels
from streamtrain.boosting.engines.local import LocalEngine
from streamtrain.config.loading import load_config
from streamtrain.features.aggregates.event_log import EventLog, record_type
from streamtrain.features.aggregates.publisher import Publisher
from streamtrain.learning.learner import Learner
from streamtrain.learning.policy import Policy
from streamtrain.records import times
from streamtrain.records.columns import plain_table
from streamtrain.records.keys import id_keys
from streamtrain.records.schema import Schema
from streamtrain.records.tables import TIME, plain_labels, with_order
from streamtrain.registry.models import ArtifactCache
from streamtrain.store.activity import ActivityChange
from streamtrain.store.backends import open_store
from streamtrain.store.catalog import LabelFile, RowFile
from streamtrain.store.commits.entries import TrainerStarted
from streamtrain.store.events import COPY, EVENT
from streamtrain.store.index import IdIndex, write_index
from streamtrain.store.ingest_log import Ingested
from streamtrain.store.logs import StoreLogs
from streamtrain.store.workers import Workers
from streamtrain.trainer.housekeeping import Housekeeper
from streamtrain.trainer.scheduler import StepScheduler

ROWS, CARDS, LATE_LABELS = 100_000, 200_000, 100
WARM_UP, STEPS, STEPS_WITHOUT_GUIDES = 3, 10, 2


def ids(numbers: np.ndarray) -> pa.Array:
    return pa.array(numbers).cast(pa.string())


def cost_of(work: Callable[[], object]) -> tuple[float, float]:
    """CPU seconds, and MB read. The guides are mapped, so they show in the first alone."""
    began, read = time.process_time(), psutil.Process().io_counters().read_chars
    work()
    return time.process_time() - began, (psutil.Process().io_counters().read_chars - read) / 1e6


class Stream:
    trusts_gaps = False

    def __init__(self, folder: Path, windows: int) -> None:
        given = settings("127.0.0.1:1", "t", delay_hours=0, horizon_hours=2 * windows)
        given["schema"] |= {"amount": "amount", "entities": {"card": ["card"]}}
        given["training"] = {"engine": "local", "params": {"nthread": 1}}
        config = load_config(write_config(folder, **given), {})
        self.past, self.hour, self.store = windows, 0, open_store(config.store)
        self.logs, cache = StoreLogs(self.store), ArtifactCache(self.store)
        trainer = self.logs.announce(TrainerStarted.of(config), "t")
        self.schema = cache.row_schema(Schema.of(config), self.logs.commits.state)
        workers = Workers(self.store, HOUR, self.schema)
        learner = Learner(Policy.of(config), LocalEngine(), workers, cache, self.schema)
        self.publisher = Publisher(config, self.logs, workers, trainer)
        self.steps = StepScheduler(learner, self.logs, self, trainer, bool, self.publisher)
        self.keeper = Housekeeper(config, self.logs, workers, trainer)

    def clock(self, _: bool) -> int:
        return START + self.hour * HOUR

    def labels_read_to(self, clock: int, _: bool) -> int:
        return clock

    def remember(self) -> list[float]:
        """Gives the CPU seconds of each window's search for copies, with the guides' merges."""
        self.publisher.publish()
        before, files, seconds = self.logs.ingest.state.catalog.activity, [], []
        log = EventLog(self.store, before)
        for window in range(self.past):
            own = np.zeros(ROWS, EVENT)
            own["key"] = id_keys(pa.table({"id": ids(np.arange(ROWS) + window * ROWS)}))
            own["time"] = START + (window - self.past - 1) * HOUR + np.arange(ROWS) * HOUR // ROWS
            own["entry"], own["kind"], own["label"] = 1, COPY, np.nan
            files += write_index(self.store, "records", own, START)
            index = IdIndex(self.store, files)
            seconds.append(cost_of(lambda i=index, o=own: i.other_copies_of(o, START))[0])
            paid = np.zeros(ROWS, record_type("payments", 1))
            paid["key"], paid["time"] = own["key"], own["time"]
            log.write("payments", paid)
            if window % 20 == 19:
                log.find("payments", log.files("payments"), own["key"][:1])
        log.update(
            checkpoint=replace(before.checkpoint, through=START - HOUR, cut=START - 2 * HOUR)
        )
        change = ActivityChange.between(before, log.state)
        assert self.logs.append(Ingested(index_files=files, activity=change))
        return seconds

    def land(self) -> None:
        """An hour's payments and frauds, and late labels for ids from all of the past."""
        random, start = np.random.default_rng(self.hour), START + self.hour * HOUR
        matrix, labels = matrix_and_labels(ROWS, len(FEATURES), self.hour)
        numbers = np.arange(ROWS) + 10**9 + self.hour * ROWS
        columns = dict(zip(FEATURES, matrix.T, strict=True)) | {
            "id": ids(numbers),
            "time": pa.array(start + np.arange(ROWS) * HOUR // ROWS, TIME),
            "card": ids(random.integers(CARDS, size=ROWS)),
            "amount": np.ones(ROWS),
        }
        rows = plain_table(pa.record_batch(columns), self.schema, times.now())
        frauds = numbers[(labels == 1) & (matrix[:, 11] > 1.4)]
        told = np.r_[frauds, random.integers(self.past * ROWS, size=LATE_LABELS)]
        at = pa.array(np.full(len(told), start + HOUR - 1), TIME)
        reports = pa.table({"time": at, "id": ids(told), "label": np.ones(len(told), np.float32)})
        assert self.logs.append(
            Ingested(
                row_files=[RowFile.write(self.store, with_order(rows, start, numbers), HOUR)],
                label_files=[LabelFile.write(self.store, plain_labels(reports))],
            )
        )
        self.hour += 1

    def work(self) -> None:
        self.publisher.publish()
        while self.steps.run_next(read_everything=True):
            self.keeper.maintain()


def begin(folder: Path, windows: int) -> list[float]:
    global stream
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    stream = Stream(folder, windows)
    return stream.remember()


def step(has_guides: bool) -> tuple[float, float]:
    stream.land()
    windows = stream.logs.commits.state.progress.windows
    with ExitStack() as stack:
        if not has_guides:
            stack.enter_context(mock.patch("streamtrain.store.guides.LOOSE_RECORDS", 10**12))
        cost = cost_of(stream.work)
    assert stream.hour == 1 or stream.logs.commits.state.progress.windows == windows + 1
    return cost


if __name__ == "__main__":
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["STREAMTRAIN_CACHE_DIR"] = str(scratch / "cache")
        figures, pools, searches = stack.enter_context(Figures("remembered_ids")), {}, {}
        for millions in map(int, sys.argv[1:] or (10, 100)):
            name, count = f"{millions} million ids", millions * 10**6 // ROWS
            pools[name] = stack.enter_context(process_pool(1))
            seconds = pools[name].submit(begin, scratch / str(millions), count).result()
            searches[name] = [mean(seconds[count // 2 :])]
            print(f"{name}: the longest search took {max(seconds):.2f} CPU seconds")
        figures.compare("CPU seconds of a search for copies, over the past's second half", searches)
        for has_guides, spare, count in ((True, WARM_UP, STEPS), (False, 1, STEPS_WITHOUT_GUIDES)):
            turns = [
                [pool.submit(step, has_guides).result() for pool in pools.values()]
                for _ in range(spare + count)
            ]
            for title, costs in zip(
                ("CPU seconds", "MB read"), np.array(turns[spare:]).T, strict=True
            ):
                how = "with" if has_guides else "without"
                figures.compare(
                    f"{title} of a step, {how} guides",
                    dict(zip(pools, costs.tolist(), strict=True)),
                )
                print(f"  The means' ratio: {costs[-1].mean() / costs[0].mean():.2f}")
