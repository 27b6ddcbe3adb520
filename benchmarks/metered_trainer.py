"""`streamtrain train`, which also writes down where activity's CPU time is spent.

`benchmarks.cluster` runs it, with the config's path as its argument.

Spark's own work to shuffle, in the JVM and in Python, is left out of the executors' time.
"""

import json
import sys
import threading
import time
from collections.abc import Callable
from functools import cache, partial, wraps
from pathlib import Path

from pyspark import Accumulator, SparkContext, TaskContext

from streamtrain.cli.main import main
from streamtrain.features.aggregates.lookup import ActivityColumns
from streamtrain.features.aggregates.parts import StoredCheckpoint, StoredEventLog
from streamtrain.features.aggregates.publisher import Publisher
from streamtrain.store.workers import Sent, Stage
from streamtrain.trainer.spark_workers import SparkWorkers

_ON_THE_DRIVER = {
    Publisher: ("publish", "prepare", "checkpoint", "is_due"),
    ActivityColumns: ("__call__", "of_sampled"),
    StoredEventLog: ("retain",),
    StoredCheckpoint: ("retain",),
}


def seconds_path(config: Path) -> Path:
    return config.with_name("activity-seconds.json")


class Meter:
    def __init__(self, path: Path) -> None:
        self._path, self._driver, self._executors = path, 0.0, None
        self._lock, self._thread = threading.Lock(), threading.local()

    def on_the_driver(self, method: Callable) -> Callable:
        @wraps(method)
        def metered(*given: object, **named: object) -> object:
            if getattr(self._thread, "is_metered", False):
                return method(*given, **named)
            self._thread.is_metered, began = True, time.thread_time()
            try:
                return method(*given, **named)
            finally:
                self._thread.is_metered = False
                self._add(time.thread_time() - began)

        return metered

    def on_executors(self, shuffle: Callable) -> Callable:
        def metered(workers: SparkWorkers, items: list, stages: list[Stage], *sizes: int) -> list:
            self._executors = seconds = _accumulator(workers.context)
            return shuffle(workers, items, [partial(_timed, seconds, s) for s in stages], *sizes)

        return metered

    def _add(self, seconds: float) -> None:
        with self._lock:
            self._driver += seconds
            executors = self._executors.value if self._executors else 0
            draft = self._path.with_suffix(".draft")
            draft.write_text(json.dumps({"Python driver": self._driver, "executors": executors}))
            draft.replace(self._path)


@cache
def _accumulator(context: SparkContext) -> Accumulator:
    return context.accumulator(0.0)


def _timed(seconds: Accumulator, stage: Stage, number: int, messages: list) -> Sent:
    """Small work stays on the driver, where it is counted already."""
    began = time.process_time()
    for sent in stage(number, messages):
        seconds.add((time.process_time() - began) * bool(TaskContext.get()))
        yield sent
        began = time.process_time()


if __name__ == "__main__":
    meter = Meter(seconds_path(Path(sys.argv[1])))
    for owner, names in _ON_THE_DRIVER.items():
        for name in names:
            setattr(owner, name, meter.on_the_driver(getattr(owner, name)))
    SparkWorkers.shuffle = meter.on_executors(SparkWorkers.shuffle)
    sys.argv[1:] = ["train", "-c", sys.argv[1]]
    main()
