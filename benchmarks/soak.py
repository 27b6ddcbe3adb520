"""1,000 windows with every feature on. Fails if anything grows.

It has activity, streams with aggregates, the decision topic, two label feeds, rules and erasures.

python -m benchmarks.soak
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil
import xgboost

from benchmarks.controls import apply_rules
from benchmarks.disputes import HOUR, PER_HOUR, START
from benchmarks.results import REPEATS, Figures
from benchmarks.stories import BROKER_SETTINGS, Stories, story_config
from benchmarks.synthetic import matrix_and_labels
from benchmarks.trainers import await_windows, running_trainer
from connectors.kafka.broker import embedded_broker
from connectors.ports import free_port
from streamtrain.batch.chosen_keys import ChosenKeys
from streamtrain.batch.listing import change_list
from streamtrain.config.loading import load_config
from streamtrain.config.settings import Config
from streamtrain.maintenance.erase import erase_records
from streamtrain.store import paths
from streamtrain.store.backends import open_store
from streamtrain.store.commits.log import CommitLog
from streamtrain.store.logs import StoreLogs

MARKS = (200, 400, 700, 1000)
DELAY_HOURS, HORIZON_HOURS = 7 * 24, 14 * 24
MOST_GROWTH, MOST_DRIVER_GROWTH = 1.15, 1.03
MOST_JVM_GROWTH = 1.07
"""Warming up adds about 3%. One booster left behind by each fit adds over 10%."""
MEASURED_WINDOWS, HOURS_SENT_TOGETHER = 20, 4
_DRIVER, _JVM = "Python driver MB, mapped files aside", "JVM MB"
_STORE = "Store MB, log entries and the event log aside"
_LOGS = ("commits", "ingest")
_YARDSTICK_ROWS = matrix_and_labels(30_000, 30)
ERASE_EVERY = 160
RULES = [
    {"name": "busy", "when": "activity.card.count_1h > 3.0 && score > 0.2", "then": "block"},
    {"name": "large", "when": "f0 > 3.0", "then": "review", "trial": True},
    {"name": "guessing", "when": "activity.card.failed_logins_1h > 1.0", "then": "challenge"},
]


def _intervene(config: Config, windows: int) -> None:
    change_list(config, ChosenKeys(f"card={windows}"), "block")
    erase_records(config, (), [f"card={windows + 1}"], "")


def _bytes_by_folder(store: Path) -> Counter[str]:
    stored = Counter()
    for file in filter(Path.is_file, store.rglob("*")):
        with suppress(FileNotFoundError):  # housekeeping may still be at work
            stored[file.relative_to(store).parts[0]] += file.stat().st_size
    return stored


def _sizes(trainer: psutil.Process, store: Path, payments: int) -> dict[str, float]:
    """The event log keeps 180 days, which outlast the soak, so it is judged by the payment."""
    [jvm] = trainer.children()
    held = trainer.memory_info()
    stored = _bytes_by_folder(store)
    logged = stored.pop(paths.EVENT_LOG)
    return {
        _DRIVER: (held.rss - held.shared) / 1e6,
        "Python workers MB": sum(p.memory_full_info().pss for p in jvm.children(True)) / 1e6,
        _JVM: jvm.memory_info().rss / 1e6,
        _STORE: sum(size for folder, size in stored.items() if folder not in _LOGS) / 1e6,
        "The event log's bytes a payment": logged / payments,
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
    os.sync()  # Otherwise the restart is timed while the copy is still being written to disk.
    began = time.monotonic()
    with running_trainer(folder / "config.yaml"):
        return time.monotonic() - began


def _oldest_label(commits: CommitLog) -> int:
    return min(listed.earliest for listed in StoreLogs(commits.store).ingest.state.catalog.labels)


def soak(folder: Path, broker: str, figures: Figures) -> dict[str, dict[str, list[float]]]:
    path = story_config(folder, broker, DELAY_HOURS, HORIZON_HOURS)
    config, found = load_config(path, {}), defaultdict(lambda: defaultdict(list))
    commits, feed = CommitLog(open_store(config.store)), Stories(DELAY_HOURS)
    feed.send(config, DELAY_HOURS + 1)
    with running_trainer(path) as trainer:
        apply_rules(config, folder, RULES)
        for mark in MARKS:
            while (windows := feed.hour - DELAY_HOURS - 1) < mark - MEASURED_WINDOWS:
                feed.send(config, HOURS_SENT_TOGETHER)
                await_windows(commits, windows + HOURS_SENT_TOGETHER, trainer)
                if windows % ERASE_EVERY == ERASE_EVERY // 2:
                    _intervene(config, windows)
                print(
                    f"window {windows}: {trainer.memory_info().rss / 1e6:.1f} MB", file=sys.stderr
                )
            for window in range(windows + 1, mark + 1):
                feed.send(config)
                began = time.monotonic()
                await_windows(commits, window, trainer)
                seconds = time.monotonic() - began
                time.sleep(0.2)  # for the housekeeping that follows a step
                _note_time(found, "a window", mark, seconds)
                for name, value in _sizes(trainer, config.store, feed.hour * PER_HOUR).items():
                    found[name][f"window {mark}"].append(value)
            folders = sorted(_bytes_by_folder(config.store).items())
            megabytes = {name: round(size / 1e6) for name, size in folders}
            figures.note(f"MB in each folder of the store, at window {mark}", megabytes)
            for copy in range(REPEATS * (mark in (MARKS[0], MARKS[-1]))):
                _note_time(
                    found, "to restart", mark, _restart_seconds(config, folder / f"{mark}-{copy}")
                )
    for title, runs in found.items():
        figures.compare(title, runs)
    counts = StoreLogs(open_store(config.store)).ingest.state.counts
    # What comes later of an erased card counts as tombstones.
    outcomes = ("landed", "label", "event", "tombstone")
    assert sum(counts[outcome] for outcome in outcomes) == feed.records, counts
    assert counts["tombstone"] < feed.records / 100, counts
    assert commits.state.tally.counts.late_labels
    assert _oldest_label(commits) > START + DELAY_HOURS * HOUR, "old labels never expired"
    assert StoreLogs(commits.store).ingest.state.monitoring.final_rules
    assert not commits.state.tally.fates.get("failed")
    return found


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as scratch,
        embedded_broker(Path(scratch, "kafka"), free_port(), BROKER_SETTINGS) as kafka,
        Figures("soak") as figures,
    ):
        measured = soak(Path(scratch), kafka.address, figures)
    judged = {title: runs for title, runs in measured.items() if not title.startswith("Seconds")}
    medians = {title: [median(run) for run in runs.values()] for title, runs in judged.items()}
    # The index fills until ids are forgotten, which is four weeks after the first.
    medians[_STORE] = medians[_STORE][2:]
    limits = defaultdict(lambda: MOST_GROWTH, {_DRIVER: MOST_DRIVER_GROWTH, _JVM: MOST_JVM_GROWTH})
    if grown := [
        title for title, (early, *later) in medians.items() if max(later) > limits[title] * early
    ]:
        sys.exit(f"Grew by too much: {', '.join(grown)}")
