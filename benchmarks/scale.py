"""The window step's time, and the Python driver's peak memory, as windows grow and widen.

The rows are put straight into the store, since benchmarks.ingest measures how they get there.

python -m benchmarks.scale
"""

import re
import tempfile
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.results import REPEATS, Figures, write_config
from benchmarks.stores import window_commits
from benchmarks.synthetic import feature_names, matrix_and_labels
from benchmarks.trainers import await_windows, running_trainer, send_records
from connectors.kafka.broker import embedded_broker
from connectors.ports import free_port
from streamtrain.config.loading import load_config
from streamtrain.records import times
from streamtrain.records.columns import plain_table
from streamtrain.records.schema import Schema
from streamtrain.records.tables import TIME
from streamtrain.store.backends import open_store
from streamtrain.store.catalog import RowFile
from streamtrain.store.commits.log import CommitLog
from streamtrain.store.ingest_log import Ingested, TopicRead
from streamtrain.store.logs import StoreLogs

SHAPES = ((200_000, 30), (2_000_000, 30), (50_000, 1000))
WINDOWS = 1 + REPEATS
"""The first is a cold fit on a cold JVM, and is not timed."""
_FILE_ROWS = 10_000
_START, _HOUR = 1_740_787_200_000_000, 3_600_000_000


def measure(folder: Path, broker: str, rows: int, width: int) -> tuple[list[float], float]:
    names = feature_names(width)
    path = write_config(
        folder,
        kafka={"bootstrap_servers": broker, "topic": folder.name},
        schema={"id": "id", "time": "time", "label": "label", "features": names},
        window={"size": "1h", "idle_after": "0s"},
    )
    config, files = load_config(path, {}), []
    store, schema = open_store(config.store), Schema.of(config)
    store.ensure()
    for start in range(0, WINDOWS * rows, _FILE_ROWS):
        matrix, labels = matrix_and_labels(_FILE_ROWS, width, seed=start)
        ids = np.arange(start, start + _FILE_ROWS)
        others = {"id": ids, "label": labels, "time": pa.array(_START + ids * _HOUR // rows, TIME)}
        batch = pa.record_batch(dict(zip(names, matrix.T, strict=True)) | others)
        files.append(RowFile.write(store, plain_table(batch, schema, times.now()), _HOUR))
    clock = {folder.name: TopicRead(None, {}, {0: [_START + WINDOWS * _HOUR] * 3})}
    StoreLogs(store).append(Ingested(folder.name, clock, files, counts={"landed": WINDOWS * rows}))
    send_records(config, [])
    with running_trainer(path) as trainer:
        await_windows(CommitLog(store), WINDOWS, trainer)
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{trainer.pid}/status").read_text())
    ends = [wall_time / 1e6 for wall_time, commit in window_commits(store) if commit.version]
    assert len(ends) == WINDOWS
    return [later - earlier for earlier, later in pairwise(ends)], int(peak[1]) / 1000


if __name__ == "__main__":
    seconds, megabytes = {}, defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as scratch,
        embedded_broker(Path(scratch, "kafka"), free_port()) as kafka,
        Figures("scale") as figures,
    ):
        for count, features in SHAPES:
            name, place = f"{count:,} x {features:,}", Path(scratch, f"{count}x{features}")
            seconds[name], most = measure(place, kafka.address, count, features)
            megabytes[name].append(most)
        figures.compare("Seconds a window", seconds)
        figures.compare("The Python driver's peak MB", megabytes)
