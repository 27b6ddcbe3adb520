"""300 windows on xgboost4j. Fails if anything at window 300 is over 15% above window 100.

python -m benchmarks.soak
"""

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import psutil
import xgboost

from benchmarks.results import REPEATS, Figures, write_config
from benchmarks.synthetic import matrix_and_labels
from benchmarks.trainers import await_windows, running_trainer, send_records
from connectors.kafka.broker import embedded_broker
from connectors.ports import free_port
from streamtrain.config.loading import load_config
from streamtrain.config.settings import Config
from streamtrain.demo.simulator import SCHEMA, STOLEN_CARDS, simulate_hour, with_report_times
from streamtrain.records.parser import encode_json
from streamtrain.store.backends import open_store
from streamtrain.store.commits.log import CommitLog
from streamtrain.store.logs import StoreLogs

MARKS = (100, 300)
PER_WINDOW = 2000
MOST_GROWTH = 1.15
_LOGS = ("commits", "ingest")
_YARDSTICK_ROWS = matrix_and_labels(30_000, 30)


def _megabytes(trainer: psutil.Process, store: Path) -> dict[str, float]:
    [jvm] = trainer.children()
    files = (
        p for p in store.rglob("*") if p.is_file() and p.relative_to(store).parts[0] not in _LOGS
    )
    return {
        "Python driver MB": trainer.memory_info().rss / 1e6,
        "Python workers MB": sum(p.memory_full_info().pss for p in jvm.children(True)) / 1e6,
        "JVM MB": jvm.memory_info().rss / 1e6,
        "Store MB, log entries aside": sum(file.stat().st_size for file in files) / 1e6,
    }


def _note_time(found: dict, what: str, mark: int, seconds: float) -> None:
    """Also in yardsticks, a fixed fit timed just after, since a shared machine's speed wanders."""
    began = time.monotonic()
    xgboost.train({"nthread": 1}, xgboost.DMatrix(*_YARDSTICK_ROWS, nthread=1), 10)
    yardstick = time.monotonic() - began
    found[f"Seconds {what}"][f"window {mark}"].append(seconds)
    found[f"Yardsticks {what}"][f"window {mark}"].append(seconds / yardstick)


def _restart_seconds(config: Config, folder: Path) -> float:
    """Of a copy of the store, so that the trainer under test keeps its age."""
    folder.mkdir()
    subprocess.run(
        ["cp", "-r", config.store, config.store.with_name("config.yaml"), folder], check=True
    )
    began = time.monotonic()
    with running_trainer(folder / "config.yaml"):
        return time.monotonic() - began


def soak(folder: Path, broker: str) -> dict[str, dict[str, list[float]]]:
    path = write_config(
        folder,
        kafka={"bootstrap_servers": broker, "topic": "payments", "batch_interval": "200ms"},
        schema=SCHEMA | {"label_time": "reported_at"},
        window={
            "size": "1h",
            "label_delay": "1h",
            "label_horizon": "12h",
            "unlabelled": "negative",
        },
        # Both classes fill this well before window 100.
        training={"reservoir_rows": 1000},
    )
    config, found = load_config(path, {}), defaultdict(lambda: defaultdict(list))
    registry = CommitLog(open_store(config.store))
    send_records(config, [])
    with running_trainer(path) as trainer:
        for hour in range(MARKS[-1] + 2):
            records = with_report_times(simulate_hour(hour, PER_WINDOW, STOLEN_CARDS), hour)
            send_records(config, [*map(encode_json, records)])
            began, windows = time.monotonic(), hour - 1
            await_windows(registry, windows, trainer)
            for mark in (mark for mark in MARKS if mark - 20 < windows <= mark):
                seconds = time.monotonic() - began
                time.sleep(0.2)  # for the housekeeping that follows a step
                _note_time(found, "a window", mark, seconds)
                for name, value in _megabytes(trainer, config.store).items():
                    found[name][f"window {mark}"].append(value)
            for copy in range(REPEATS * (windows in MARKS)):
                seconds = _restart_seconds(config, folder / f"{windows}-{copy}")
                _note_time(found, "to restart", windows, seconds)
    assert (
        StoreLogs(open_store(config.store)).ingest.state.counts["landed"]
        == (MARKS[-1] + 2) * PER_WINDOW
    )
    assert not registry.state.decisions.get("failed")
    return found


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as scratch,
        embedded_broker(Path(scratch, "kafka"), free_port()) as kafka,
        Figures("soak") as figures,
    ):
        measured = soak(Path(scratch), kafka.address)
        for title, runs in measured.items():
            figures.compare(title, runs)
    judged = {title: runs for title, runs in measured.items() if not title.startswith("Seconds")}
    medians = {title: [median(run) for run in runs.values()] for title, runs in judged.items()}
    if grown := [title for title, (early, late) in medians.items() if late > MOST_GROWTH * early]:
        sys.exit(f"Grew by over 15%: {', '.join(grown)}")
