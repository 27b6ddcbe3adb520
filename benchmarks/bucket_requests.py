"""The requests that a trainer and ten servers make of a bucket, idle and busy, as MinIO counts.

python -m benchmarks.bucket_requests
"""

import os
import re
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import structlog

from benchmarks.outages import System, Traffic
from benchmarks.results import Figures
from streamtrain.store.backends import open_store
from streamtrain.store.ingest_log import IngestLog
from streamtrain.store.logs import StoreLogs
from tests.services import fetched

SERVERS, SECONDS, DAY = 10, 60, 86_400
DOLLARS_A_MILLION = {"reads": 0.4, "writes and listings": 5.0, "deletes": 0.0}
"""S3 Standard's, in us-east-1."""
_IDLE_AFTER_SECONDS = 45


def counted(system: System) -> Counter[str]:
    text = fetched(f"http://127.0.0.1:{system.store_port}/minio/metrics/v3/api/requests")
    counts = Counter()
    for name, count in re.findall(r'^minio_api_requests_total\{name="(\w+)".*\} (\S+)', text, re.M):
        is_a_read = name.startswith(("Get", "Head"))
        kind = "deletes" if "Delete" in name else "reads" if is_a_read else "writes and listings"
        counts[kind] += float(count)
    assert counts
    return counts


def a_day(system: System, log: IngestLog) -> dict[str, float]:
    # Refreshing the log reads the bucket too, so it is done before and after the counted minute.
    entries_before = log.refresh().entries
    before = counted(system)
    time.sleep(SECONDS)
    millions = {kind: n * DAY / SECONDS / 1e6 for kind, n in (counted(system) - before).items()}
    entries_a_second = (log.refresh().entries - entries_before) / SECONDS
    dollars = 30 * sum(DOLLARS_A_MILLION[kind] * count for kind, count in millions.items())
    figures = {f"millions of {kind} a day": round(count, 3) for kind, count in millions.items()}
    figures["entries of the ingest log a second"] = round(entries_a_second, 2)
    return figures | {"dollars a month": round(dollars)}


def await_idleness(log: IngestLog) -> None:
    """The trainer's last few entries say that the topic is quiet."""
    entries, since = None, 0.0
    while log.refresh().entries != entries or time.monotonic() - since < _IDLE_AFTER_SECONDS:
        if log.state.entries != entries:
            entries, since = log.state.entries, time.monotonic()
        time.sleep(1)


if __name__ == "__main__":
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    os.environ["MINIO_PROMETHEUS_AUTH_TYPE"] = "public"
    with (
        tempfile.TemporaryDirectory() as scratch,
        Figures("bucket_requests") as results,
        ExitStack() as stack,
        ThreadPoolExecutor(1) as thread,
    ):
        own = System(Path(scratch), False, stack, SERVERS)
        ingest_log = StoreLogs(open_store(own.config.store)).ingest
        await_idleness(ingest_log)
        results.note("Idle", a_day(own, ingest_log))
        traffic = Traffic(own.config, own.clients, own.history)
        thread.submit(traffic.run)
        try:
            time.sleep(20)
            results.note("With payments, answers and logins", a_day(own, ingest_log))
        finally:
            traffic.stop()
