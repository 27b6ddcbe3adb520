"""Writes a small store with every kind of entry and file, and what it is known to hold.

python -m tests.store.write_store
"""

import json
import tarfile
import tempfile
from functools import partial
from pathlib import Path

import msgspec

from connectors.spark.session import borrowed_session
from streamtrain import XGBoostClassifier
from streamtrain.demo.simulator import with_report_times
from streamtrain.ingest.dead_letters import list_reasons
from streamtrain.registry import operations
from streamtrain.registry.export import export_version
from streamtrain.registry.history import read_events
from streamtrain.registry.models import read_model
from streamtrain.store.backends import open_store
from streamtrain.store.commits import actions
from streamtrain.store.commits.log import CommitLog
from streamtrain.store.formats import FORMAT
from streamtrain.store.logs import StoreLogs
from tests.payments import as_table, payments
from tests.replays import register, with_frauds
from tests.rig import Rig

STORES = Path(__file__).with_name("stores")
HOURS = 10


def contents(config, probes):
    store = open_store(config.store)
    rows, kept = as_table(probes, config), CommitLog(store).refresh().versions.kept
    found = {
        "events": read_events(store),
        "records": StoreLogs(store).ingest.state.counts,
        "dead_letters": list_reasons(store),
        "scores": {n: read_model(store, v).score_rows(rows).tolist() for n, v in kept.items()},
    }
    return json.loads(msgspec.json.encode(found))


def fill(rig):
    register(payments([0], 1000), rig.config)
    rig.config.store.with_name("history.parquet").unlink()
    choices = {
        2: [lambda _: actions.Paused()],
        3: [partial(operations.promote, 2, True), partial(operations.rollback, 1, False)],
        4: [lambda _: actions.Resumed()],
        5: [lambda _: operations.exclude("2025-03-01T01:00:00", "2025-03-01T01:10:00")],
    }
    for hour in range(1, HOURS):
        records = payments([hour], 300)
        is_spoilt = hour == HOURS - 3
        records = with_frauds(records, 0.5) if is_spoilt else with_report_times(records, hour)
        rig.logs.refresh()
        rig.land(0, [*records, "junk"])
        rig.work()
        for choose in choices.get(hour, ()):
            operations.act(rig.store, choose, "a note")
        if hour == HOURS - 2:
            rig.logs.commits.save_snapshot(every=1)
            rig.logs.ingest.save_snapshot(every=1)
    assert rig.logs.commits.state.held.waiting


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, borrowed_session(1) as spark:
        folder, probes = Path(scratch), payments([HOURS], 5)
        fill(rig := Rig(folder))
        export_version(rig.store, None, folder / "exported.ubj")
        frame = spark.createDataFrame([(n, "ab"[n % 2], n % 3 // 2) for n in range(90)])
        model = XGBoostClassifier(label_col="_3", num_round=2, engine="local").fit(frame)
        model.save(str(folder / "saved"))
        known = contents(rig.config, probes) | {"probes": probes}
        known["saved"] = [
            row.asDict() | {"probability": row.probability[1]}
            for row in model.transform(frame.limit(3)).select("_1", "_2", "probability").collect()
        ]
        (folder / "known.json").write_text(json.dumps(known))
        STORES.mkdir(exist_ok=True)
        with tarfile.open(STORES / f"format-{FORMAT}.tar.xz", "x:xz") as archive:
            archive.add(folder, ".")
