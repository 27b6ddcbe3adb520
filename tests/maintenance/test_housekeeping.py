import os
import tempfile
from datetime import timedelta
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamtrain.config.settings import RetentionSettings
from streamtrain.demo.simulator import with_report_times
from streamtrain.ingest.landed_dead_letters import dead_letter_plan
from streamtrain.maintenance.parts import listed_paths
from streamtrain.store import retention
from streamtrain.store.backends import Store
from streamtrain.store.catalog import DeadLetterFile
from streamtrain.store.commits import versions
from streamtrain.store.formats import StoredFile
from streamtrain.store.logs import StoreLogs
from tests.payments import HOUR, payments
from tests.rig import Rig

RECORDS = with_report_times(payments(range(6), 400))


@cache
def story_of_one_batch():
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder))
        rig.land(0, RECORDS)
        rig.work(maintain=False)
        return rig.story()


@settings(max_examples=25)
@given(st.integers(1, 4), st.randoms(use_true_random=True))
def test_windows_and_reservoir_depend_on_no_split_or_compaction(partitions, random):
    queues = [[] for _ in range(partitions)]
    for record in RECORDS:
        random.choice(queues).append(record)
    batches = {}
    for partition, queue in enumerate(queues):
        cuts = sorted({0, len(queue), *random.choices(range(len(queue)), k=random.randrange(12))})
        batches[partition] = [queue[start:end] for start, end in pairwise(cuts)]
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(retention, "FILES_MERGED", 3)
        patch.setattr(retention, "LEAST_MERGED_ON_CLOSING", 2)
        patch.setattr(retention, "_PERIODS_A_LIFETIME", 2)
        rig = Rig(Path(folder), partitions)
        while waiting := [partition for partition in batches if batches[partition]]:
            partition = random.choice(waiting)
            rig.land(partition, batches[partition].pop(0))
            rig.keeper.maintain()
            if random.random() < 0.5:
                rig.work()
        assert rig.story() == story_of_one_batch()
    assert sum(counts.late_labels for _, counts, _ in story_of_one_batch()[0]) > 0


def test_store_stays_bounded_and_a_restart_reads_only_recent_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(versions, "VERSIONS_KEPT", 3)
    monkeypatch.setattr("streamtrain.config.settings.LABEL_GRACE", timedelta())
    rig, sizes, monitoring_sizes = Rig(tmp_path), [], []
    stray = payments([24 * 300], 1)
    for hour in range(70):
        records = with_report_times(payments([hour], 300))
        for start in range(0, 300, 100):
            rig.land(0, [*stray * (start == 0), *records[start : start + 100], "junk"])
        rig.work()
        log_folders = ("commits", "ingest")
        others = (*log_folders, "monitoring")
        sizes.append(sum(not path.startswith(others) for path in rig.store.list("")))
        monitoring_sizes.append(len(rig.store.list("monitoring")))
    # Final figures outlive their rows, so their files are merged and not dropped.
    assert max(monitoring_sizes) < 32
    assert max(sizes[50:]) <= max(sizes[:50]) + 10 < 110
    assert sum(sum(f.windows.values()) for f in rig.logs.ingest.state.catalog.rows) < 300 * 12
    needed = listed_paths(rig.logs)
    assert {
        p for p in rig.store.list("") if not p.startswith((*log_folders, "snapshots"))
    } == needed

    reads, find = [], Store.find
    monkeypatch.setattr(Store, "find", lambda store, path: reads.append(path) or find(store, path))
    restarted = StoreLogs(rig.store)
    assert len(reads) < 210 < restarted.ingest.state.entries
    for snapshot in rig.config.store.glob("snapshots/*/*"):
        snapshot.write_bytes(b"damaged")
    for logs in (restarted, StoreLogs(rig.store)):
        assert (logs.ingest.state, logs.commits.state) == (
            rig.logs.ingest.state,
            rig.logs.commits.state,
        )


def test_sweep_takes_only_old_files_that_no_entry_lists(tmp_path):
    rig = Rig(tmp_path)
    rig.land(0, RECORDS)
    rig.work(maintain=False)
    before = set(rig.store.list(""))
    for path in ("landed/old", "versions/000009/old"):
        rig.store.create(path, b"")
    for path in rig.store.list(""):
        os.utime(rig.config.store / path, (0, 0))
    rig.store.create("landed/being-committed", b"")
    rig.keeper.maintain()
    assert set(rig.store.list("")) == before | {"landed/being-committed"}


def test_dead_letters_go_by_age_and_by_number():
    files = [DeadLetterFile(StoredFile(str(day), ""), 100, 0, day * 24 * HOUR) for day in range(5)]
    for limits, dropped in ({"dead_letters": "3d"}, 2), ({"dead_letter_records": 200}, 3):
        plan = dead_letter_plan(files, RetentionSettings(**limits), 100 * HOUR)
        assert set(plan.dropped) == set(files[:dropped])
