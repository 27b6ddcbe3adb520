"""From the record that matures a window entering Kafka, to the new version answering a request.

python -m benchmarks.freshness DATA_FOLDER
"""

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd
import psutil
import yaml

from benchmarks.results import REPEATS, Figures, write_config
from benchmarks.trainers import await_that, await_windows, running, running_trainer, send_records
from connectors.kafka.broker import embedded_broker
from connectors.kafka.producer import Producer
from connectors.ports import free_port
from streamtrain.config.loading import load_config
from streamtrain.config.settings import Config
from streamtrain.demo.traffic import ask
from streamtrain.store.backends import open_store
from streamtrain.store.commits.entries import StepPlanned, WindowCommitted
from streamtrain.store.commits.log import CommitLog

FIRST_TIMED_DAY = 100
TIMED_DAYS = 10
"""One cold step and nine warm ones."""
THEIR_TIMED_DAYS = 1
# The stream clock goes by the median of five records, so it takes three to mature a window.
MATURING = 3
ENTITIES = {"customer": "CUSTOMER_ID", "terminal": "TERMINAL_ID"}
_DAY_SECONDS = 86_400
_QUIET_SECONDS = 5
"""For either job to finish with the day that has been sent all at once."""


def _payloads(rows: pd.DataFrame) -> list[bytes]:
    return (
        rows.to_json(orient="records", lines=True, date_format="iso").encode().strip().splitlines()
    )


class Handbook:
    def __init__(self, data: Path) -> None:
        self.settings = yaml.safe_load((data / "handbook.yaml").read_text())
        schema = self.settings["schema"]
        names = [
            schema["id"],
            schema["time"],
            schema["label"],
            *schema["features"],
            *ENTITIES.values(),
        ]
        rows = pd.read_parquet(data / "handbook.parquet", columns=names)
        frauds = rows[rows[schema["label"]] == 1]
        days_late = pd.to_timedelta(np.where(frauds.index % 3, 1, 30), "D")
        reports = frauds[[schema["id"], schema["label"]]].assign(
            reported_at=frauds[schema["time"]] + days_late
        )
        by_day = rows.groupby(rows[schema["time"]].dt.floor("D"))
        self.starts = [int(day.timestamp()) for day, _ in by_day]
        # The other job gets each label with its record, and so has no join to do.
        self.labelled_days = [_payloads(part) for _, part in by_day]
        self.days = [_payloads(part.drop(columns=schema["label"])) for _, part in by_day]
        self.reports = [
            _payloads(reports[reports.reported_at.dt.floor("D") == day]) for day, _ in by_day
        ]

    def config(self, folder: Path, broker: str) -> Config:
        kafka = {
            "bootstrap_servers": broker,
            "topic": folder.name,
            "label_topic": f"{folder.name}-labels",
        }
        given = {
            "schema": self.settings["schema"]
            | {"label_time": "reported_at", "amount": "TX_AMOUNT", "entities": ENTITIES},
            "window": self.settings["window"] | {"label_horizon": "45d", "unlabelled": "negative"},
            # The gate does its work and rejects nothing, so that each step ends in a new answer.
            "gate": {"tolerance": 1000},
        }
        return load_config(
            write_config(folder, kafka=kafka, serving={"port": free_port()}, **given), {}
        )


def _before(days: list[list[bytes]], day: int, since: int) -> list[bytes]:
    """What comes between the records that mature the two days' windows."""
    return [*chain(*days[since:day])][MATURING * bool(since) :]


def _timed(
    config: Config, records: list[bytes], is_done: Callable[[], object], job: psutil.Process
) -> float:
    with Producer(config.kafka.access(), config.kafka.topic) as producer:
        time.sleep(_QUIET_SECONDS)
        for record in records[:MATURING]:
            producer.send(record)
        producer.flush()
        began = time.perf_counter()
        await_that(is_done, job, pause=0.02)
        return time.perf_counter() - began


def _stages(registry: CommitLog, whole: float) -> dict[str, float]:
    """Of the step that has just been answered with."""
    answered = time.time()
    recent = registry.read(registry.state.entries - 10)
    times = {type(logged.entry): logged.wall_time / 1e6 for logged in recent}
    planned, committed = times[StepPlanned], times[WindowCommitted]
    return {
        "  until the step is planned": planned - (answered - whole),
        "  the step, with its fit": committed - planned,
        "  until the server answers": answered - committed,
    }


def ours(handbook: Handbook, folder: Path, broker: str) -> dict[str, float]:
    config, seconds, sent = handbook.config(folder, broker), defaultdict(list), 0
    registry, server = CommitLog(open_store(config.store)), f"127.0.0.1:{config.serving.port}"
    delay, request = config.window.label_delay.days, [{config.schema.features[0]: 1}]
    send_records(config, [])
    with ExitStack() as stack:
        trainer = stack.enter_context(running_trainer(folder / "config.yaml"))

        def is_served(windows: int) -> bool:
            state = registry.refresh()
            return (
                state.progress.windows >= windows
                and (ask(server, request) or [{}])[0].get("version") == state.live.number
            )

        for day in range(FIRST_TIMED_DAY, FIRST_TIMED_DAY + TIMED_DAYS):
            send_records(config, chain(*handbook.reports[sent:day]), topic=config.kafka.label_topic)
            send_records(config, _before(handbook.days, day, sent))
            if not sent:
                await_windows(registry, day - delay - 1, trainer)
                serve = ("-m", "streamtrain", "serve", "-c", folder / "config.yaml")
                stack.enter_context(running(*serve, log=folder / "serve.log", ready="listening"))
            await_that(partial(is_served, day - delay - 1), trainer, pause=0.1)
            versions, is_done = registry.state.versions.count, partial(is_served, day - delay)
            seconds["streamtrain"].append(_timed(config, handbook.days[day], is_done, trainer))
            assert registry.state.live.number == versions + 1
            for name, took in _stages(registry, seconds["streamtrain"][-1]).items():
                seconds[name].append(took)
            seconds["its fit alone"].append(registry.state.live.fit.seconds)
            sent = day
    return {mark: fmean(found) for mark, found in seconds.items()}


def theirs(handbook: Handbook, folder: Path, broker: str) -> float:
    """Only until the model's file is written: loading and serving it are left out."""
    config, seconds, sent, first = handbook.config(folder, broker), [], 0, FIRST_TIMED_DAY

    def has_model(day: int) -> bool:
        return (
            folder / f"{handbook.starts[day] - config.window.label_delay.days * _DAY_SECONDS}.ubj"
        ).exists()

    send_records(config, _before(handbook.labelled_days, first - 1, 0))
    command = ("-m", "benchmarks.refitting_job", folder / "config.yaml")
    with running(*command, log=folder / "job.log", ready="started") as job:
        await_that(lambda: has_model(first - 2), job)
        for day in range(first - 1, first + THEIR_TIMED_DAYS):
            send_records(config, _before(handbook.labelled_days, day, sent) if sent else [])
            seconds.append(
                _timed(config, handbook.labelled_days[day], lambda day=day: has_model(day), job)
            )
            sent = day
    return fmean(seconds[1:])  # the first still warms the JVM


if __name__ == "__main__":
    book, found = Handbook(Path(sys.argv[1])), defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as scratch,
        embedded_broker(Path(scratch, "kafka"), free_port()) as kafka,
        Figures("freshness") as figures,
    ):
        for run in range(REPEATS):
            for name, mean in ours(book, Path(scratch, f"ours-{run}"), kafka.address).items():
                found[name].append(mean)
            found["refitting on all history"].append(
                theirs(book, Path(scratch, f"theirs-{run}"), kafka.address)
            )
        figures.compare(f"Seconds to a fresh model, at day {FIRST_TIMED_DAY}", found)
