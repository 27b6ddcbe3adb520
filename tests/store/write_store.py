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
from streamtrain.batch.chosen_keys import ChosenKeys
from streamtrain.batch.listing import change_list
from streamtrain.decisions.rule_files import WrittenRule, checked_rules
from streamtrain.ingest.dead_letters import list_reasons
from streamtrain.records.times import iso
from streamtrain.registry import operations
from streamtrain.registry.export import export_version
from streamtrain.registry.history import read_events
from streamtrain.registry.models import read_model
from streamtrain.store.backends import open_store
from streamtrain.store.commits import actions
from streamtrain.store.commits.log import CommitLog
from streamtrain.store.formats import FORMAT
from streamtrain.store.logs import StoreLogs
from tests.features.shops import SHOPS, at_shops
from tests.payments import COSTS, FIRST_HOUR, HOUR, LENIENT, as_table
from tests.replays import register
from tests.rig import Rig, frauds, goods
from tests.servers import serving

STORES = Path(__file__).with_name("stores")
HOURS = 10
FLOODED_LATE, FLOODED_AT_ONCE = 6, 8
"""The hours whose good payments are all disputed: after their window is learned, and before."""
BLOCKED_SHOP, ALLOWED_SHOP = "shop-3", "shop-4"
SETTINGS = {
    "schema": SHOPS,
    "labels": [
        {"name": "reviews", "topic": "reviews"},
        {"name": "disputes", "topic": "disputes", "default": 1},
    ],
    "window": {"label_delay": "0s", "label_horizon": "12h"},
    "training": {"reservoir_rows": "all", "cold": {"num_round": 20}},
    "gate": LENIENT,
    "decision": {"costs": COSTS},
}
RULES = [
    WrittenRule("large", "amount > 150", "review"),
    WrittenRule("busy", "activity.shop.count_1h > 8", "block", trial=True),
]


def contents(config, probes):
    store = open_store(config.store)
    state = CommitLog(store).refresh()
    rows = as_table(probes, config)
    scores = {
        number: read_model(store, version).score_rows(rows).tolist()
        for number, version in state.versions.kept.items()
    }
    found = {
        "events": read_events(store),
        "records": StoreLogs(store).ingest.state.counts,
        "dead_letters": list_reasons(store),
        "scores": scores,
    }
    return json.loads(msgspec.json.encode(found))


def answers(config, probes):
    with serving(config) as client:
        return client.post("/predict?columns=true", probes)[1]


def report(rig, feed, records, label, hour):
    at = iso(FIRST_HOUR + round(hour * HOUR))
    labels = [{"payment_id": r["payment_id"], "fraud": label, "reported_at": at} for r in records]
    rig.land(0, labels, feed)


def feed_hour(rig, hour):
    """Its frauds are disputed, and the first of them is cleared by the stronger feed."""
    records = at_shops([hour])
    report(rig, "reviews", frauds(records)[:1], 0, hour + 0.98)
    report(rig, "disputes", frauds(records), 1, hour + 0.99)
    rig.land(0, [*(record | {"fraud": None} for record in records), "junk"])
    rig.work()


def fill(rig):
    register(at_shops([0, 1]), rig.config)
    rig.config.store.with_name("history.parquet").unlink()
    rig.act(actions.RulesApplied(checked_rules(RULES, rig.config)))
    choices = {
        3: [actions.Paused()],
        4: [partial(operations.promote, 2, True), partial(operations.rollback, 1, False)],
        5: [actions.Resumed(), operations.exclude("2025-03-01T02:00:00", "2025-03-01T02:10:00")],
    }
    for hour in range(2, HOURS):
        if hour == FLOODED_AT_ONCE:
            report(rig, "disputes", goods(at_shops([FLOODED_LATE])), 1, hour + 0.5)
            report(rig, "disputes", goods(at_shops([hour])), 1, hour + 0.99)
        feed_hour(rig, hour)
        for choice in choices.get(hour, ()):
            rig.act(choice)
        if hour == FLOODED_AT_ONCE:
            change_list(rig.config, ChosenKeys(f"shop={BLOCKED_SHOP}"), "block", note="a note")
            change_list(rig.config, ChosenKeys(f"shop={ALLOWED_SHOP}"), "allow")
            rig.logs.refresh()
            rig.logs.commits.save_snapshot(every=1)
            rig.logs.ingest.save_snapshot(every=1)
    assert sorted(held.is_late for held in rig.state.held.waiting) == [False, True]
    assert all(rig.state.controls.measured[rule.name].matched for rule in RULES)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, borrowed_session(1) as spark:
        folder = Path(scratch)
        rig = Rig(folder, **SETTINGS)
        fill(rig)
        shops = (BLOCKED_SHOP, ALLOWED_SHOP, "shop-5", "shop-6", "shop-7", "shop-8")
        pairs = zip(at_shops([HOURS]), shops, strict=False)
        probes = [record | {"shop": shop} for record, shop in pairs]
        probes[-1]["amount"] = 160.0
        export_version(rig.store, None, folder / "exported.ubj")
        frame = spark.createDataFrame([(n, "ab"[n % 2], n % 3 // 2) for n in range(90)])
        model = XGBoostClassifier(label_col="_3", num_round=2, engine="local").fit(frame)
        model.save(str(folder / "saved"))
        known = contents(rig.config, probes) | {"probes": probes, "settings": SETTINGS}
        known["answers"] = answers(rig.config, probes)
        known["learned"] = rig.learned()
        known["rules"] = msgspec.to_builtins(dict(rig.state.controls.measured))
        known["saved"] = [
            row.asDict() | {"probability": row.probability[1]}
            for row in model.transform(frame.limit(3)).select("_1", "_2", "probability").collect()
        ]
        (folder / "known.json").write_text(json.dumps(known))
        STORES.mkdir(exist_ok=True)
        with tarfile.open(STORES / f"format-{FORMAT}.tar.xz", "x:xz") as archive:
            archive.add(folder, ".")
