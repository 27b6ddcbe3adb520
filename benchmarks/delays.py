"""What a step costs with a 30-day delay and a 90-day horizon, beside a 2-hour delay.

    python -m benchmarks.delays [stream] [backtest]

Each store is first aged in this process, until its oldest rows and ids have left it.
"""

import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path
from statistics import fmean

import numpy as np
import psutil
import pyarrow as pa
import structlog

from benchmarks.disputes import FEATURES, HOUR, START, Disputes, as_json, settings
from benchmarks.pools import process_pool
from benchmarks.results import REPEATS, Figures, write_config
from benchmarks.synthetic import matrix_and_labels
from benchmarks.trainers import await_that, await_windows, running_trainer
from connectors.kafka.broker import embedded_broker
from connectors.ports import free_port
from streamtrain.backtest.replay import Landed, replay
from streamtrain.boosting.engines.local import LocalEngine
from streamtrain.config.loading import load_config
from streamtrain.config.settings import Config
from streamtrain.features.aggregates.publisher import Publisher
from streamtrain.ingest.landing import LandingWriter, ingest_entry
from streamtrain.learning.learner import Learner
from streamtrain.learning.policy import Policy
from streamtrain.records.columns import plain_table
from streamtrain.records.schema import Schema
from streamtrain.records.tables import TIME
from streamtrain.registry.models import ArtifactCache
from streamtrain.store.backends import open_store
from streamtrain.store.commits.entries import TrainerStarted
from streamtrain.store.logs import StoreLogs
from streamtrain.store.workers import Workers
from streamtrain.trainer.housekeeping import Housekeeper
from streamtrain.trainer.scheduler import StepScheduler

SIDES = {"2-hour delay": (2, 6), "30-day delay": (30 * 24, 90 * 24)}
TIMED_WINDOWS = 64
"""Enough for several cold fits, and for the merges of the index."""
MOST, MOST_IN_A_BACKTEST = 1.2, 1.5
_BACKTEST_WINDOWS = (500, 50_000)
_BACKLOG_HOURS = 240
"""Most hours are landed so many at once, so that their labels restate each window only once."""


class _LandedClock:
    trusts_gaps = True

    def __init__(self, logs: StoreLogs) -> None:
        self.clock, self.labels_read_to = lambda _: logs.ingest.state.clock, lambda clock, _: clock


def _age(config: Config, feed: Disputes, hours: int, at_once: int = _BACKLOG_HOURS) -> None:
    """Lands so many more hours and learns from them, as the trainer would, without Spark."""
    logs, schema, kafka = StoreLogs(open_store(config.store)), Schema.of(config), config.kafka
    trainer = logs.announce(TrainerStarted.of(config), kafka.topic)
    workers = Workers(logs.store, HOUR, schema)
    learner = Learner(Policy.of(config), LocalEngine(), workers, ArtifactCache(logs.store), schema)
    publisher = Publisher(config, logs, workers, trainer)
    scheduler = StepScheduler(learner, logs, _LandedClock(logs), trainer, lambda _: None, publisher)
    keeper, writer = Housekeeper(config, logs, workers, trainer), LandingWriter.of(config, schema)
    for hour in range(1, hours + 1):
        rows, reports = map(as_json, feed.next_hour())
        topics = [kafka.topic] * len(rows) + [kafka.label_topic] * len(reports)
        values = rows + reports
        place = {"partition": [0] * len(values), "offset": range(len(values))}
        sent_at = pa.array([START + feed.hour * HOUR] * len(values), TIME)
        batch = pa.record_batch(place | {"topic": topics, "timestamp": sent_at, "value": values})
        landed = writer.write(writer.parse(batch))
        logs.append(ingest_entry(kafka.topic, {kafka.topic: None}, {kafka.topic: {}}, [landed]))
        if hour % at_once == 0 or hour == hours:
            while scheduler.run_next(read_everything=True):
                keeper.maintain()


def _aged(folder: Path, broker: str, delay: int, horizon: int) -> Disputes:
    path = write_config(folder, **settings(broker, folder.name, delay, horizon))
    feed = Disputes(delay)
    config = load_config(path, {})
    # Versions that will be gone by the end need no more than one tree.
    _age(
        load_config(path, {"STREAMTRAIN_TRAINING__PARAMS__NUM_ROUND": "1"}),
        feed,
        config.id_memory // timedelta(hours=1),
    )
    _age(config, feed, delay)
    _age(config, feed, 50, at_once=1)
    return feed


def _bytes_read(process: psutil.Process) -> int:
    return process.io_counters().read_chars


def _cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def _cost_of_an_hour(logs: StoreLogs, due: int, trainer: psutil.Process) -> dict[str, float]:
    began, cpu, read = time.monotonic(), _cpu_seconds(trainer), _bytes_read(trainer)
    await_windows(logs.commits, due, trainer)
    step = {
        "Seconds until the version": time.monotonic() - began,
        "KB that the driver reads until the version": (_bytes_read(trainer) - read) / 1e3,
    }
    # Then the trainer recomputes the metrics of each earlier window that has got a label.
    entry = logs.commits.state.progress.last_plan.ingest_entry
    await_that(lambda: logs.ingest.refresh().monitoring.progress.entry >= entry, trainer)
    time.sleep(0.3)  # for the housekeeping that follows
    memory = trainer.memory_info()
    return step | {
        "The driver's CPU seconds for the whole hour": _cpu_seconds(trainer) - cpu,
        "KB that the driver reads for the whole hour": (_bytes_read(trainer) - read) / 1e3,
        "The driver's MB": memory.rss / 1e6,
        "The driver's MB without mapped files": (memory.rss - memory.shared) / 1e6,
    }


def stream(scratch: Path, figures: Figures) -> list[str]:
    found = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        broker = stack.enter_context(embedded_broker(scratch / "kafka", free_port())).address
        paths = {
            name: scratch / f"delay-{delay}" / "config.yaml" for name, (delay, _) in SIDES.items()
        }
        with process_pool(initializer=_quiet) as pool:
            aging = {
                name: pool.submit(_aged, path.parent, broker, *SIDES[name])
                for name, path in paths.items()
            }
        configs = {name: load_config(path, {}) for name, path in paths.items()}
        logs = {name: StoreLogs(open_store(config.store)) for name, config in configs.items()}

        def send_an_hour(name: str) -> int:
            due = logs[name].commits.refresh().progress.windows + 1
            aging[name].result().send(configs[name])
            return due

        for name in [*SIDES] * REPEATS:
            due, began = send_an_hour(name), time.monotonic()
            with running_trainer(paths[name]) as trainer:
                await_windows(logs[name].commits, due, trainer)
                found["Seconds from a restart to its first version"][name].append(
                    time.monotonic() - began
                )

        trainers = {
            name: stack.enter_context(running_trainer(path)) for name, path in paths.items()
        }
        hours = defaultdict(list)
        for name in [*SIDES] * (4 + TIMED_WINDOWS):
            hours[name].append(_cost_of_an_hour(logs[name], send_an_hour(name), trainers[name]))
    for name, costs in hours.items():
        for title in costs[0]:
            found[title][name].append(fmean(cost[title] for cost in costs[-TIMED_WINDOWS:]))
    ratios = {title: figures.compare(title, runs) for title, runs in found.items()}
    return [title for title, ratio in ratios.items() if ratio > MOST]


class _Enough(Exception):
    pass


def _seconds_a_window(landed: Landed, config: Config) -> float:
    marks = []

    def note() -> None:
        marks.append(time.process_time())
        if len(marks) == _BACKTEST_WINDOWS[0] - 50:
            raise _Enough

    with suppress(_Enough):
        replay(landed, Policy.of(config), LocalEngine(), note)
    return (marks[-1] - marks[50]) / (len(marks) - 51)


def backtest(scratch: Path, figures: Figures) -> list[str]:
    """The policy is `frozen`, so that no fit hides what else a window costs."""
    given = settings("127.0.0.1:1", "none", 0, 0) | {"training": {"policy": "frozen"}}
    given["window"] |= {"size": "5m", "label_delay": "10m", "label_horizon": "1h"}
    config, files = load_config(write_config(scratch, **given), {}), {}
    for windows in _BACKTEST_WINDOWS:
        numbers = np.arange(6 * windows)
        times = START + numbers * 50_000_000
        columns = dict(
            zip(FEATURES, matrix_and_labels(len(numbers), len(FEATURES))[0].T, strict=True)
        )
        columns |= {"id": numbers, "time": pa.array(times, TIME), "label": numbers % 3 == 0}
        columns["reported_at"] = pa.array(times + (numbers % 12 == 0) * HOUR // 2, TIME)
        rows = plain_table(pa.record_batch(columns), Schema.of(config), 2**62)
        files[f"among {windows:,}"] = Landed.of(rows.append_column("row", [numbers]), config)
    runs = defaultdict(list)
    for name in [*files] * REPEATS:
        runs[name].append(1000 * _seconds_a_window(files[name], config))
    title = "Milliseconds of CPU for a backtest's window"
    return [title] * (figures.compare(title, runs) > MOST_IN_A_BACKTEST)


def _quiet() -> None:
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())


if __name__ == "__main__":
    studies = {study.__name__: study for study in (stream, backtest)}
    with tempfile.TemporaryDirectory() as folder, Figures("delays") as results:
        missed = [
            title
            for name in sys.argv[1:] or studies
            for title in studies[name](Path(folder), results)
        ]
    sys.exit(f"Over the limit: {', '.join(missed)}" if missed else 0)
