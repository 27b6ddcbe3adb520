"""What earlier releases stored must open whole."""

import json
import shutil
import subprocess
from dataclasses import replace
from itertools import count

import msgspec
import numpy as np
import pytest

from streamtrain import load_model
from streamtrain.batch.explain import explain_record
from streamtrain.demo.simulator import with_report_times
from streamtrain.learning.corrections import Corrector
from streamtrain.learning.monitoring.summary import shadow_quality
from streamtrain.maintenance.verify import examine
from streamtrain.ml.models import XGBoostClassificationModel
from streamtrain.records.schema import Schema
from streamtrain.records.times import iso
from streamtrain.registry.importing import as_model, read_model_file
from streamtrain.store import indexing, sorted_files
from streamtrain.store.commits import actions, versions
from streamtrain.trainer import housekeeping
from streamtrain.trainer.report.period import Period
from streamtrain.trainer.report.review import read_review
from tests.commands import streamtrain_json
from tests.features.shops import at_shops
from tests.kills import killed_after
from tests.payments import FIRST_HOUR, HOUR, as_table, delayed, make_config, payments
from tests.replays import with_frauds
from tests.rig import Rig, frauds, goods
from tests.servers import serving
from tests.store.write_store import (
    FLOODED_AT_ONCE,
    FLOODED_LATE,
    HOURS,
    STORES,
    answers,
    contents,
    feed_hour,
    report,
)
from tests.streaming import commits
from tests.traces import Traces


def unpacked(name, folder):
    subprocess.run(["tar", "xf", STORES / f"{name}.tar.xz"], cwd=folder, check=True)
    return json.loads((folder / "known.json").read_text())


@pytest.fixture(params=["format-1", "format-2"])
def known(request, tmp_path):
    return unpacked(request.param, tmp_path)


def has_all_of(found, known):
    """A later release may add keys."""
    if isinstance(known, dict):
        return all(has_all_of(found[key], value) for key, value in known.items())
    if isinstance(known, list):
        return all(has_all_of(*pair) for pair in zip(found, known, strict=True))
    return found == (pytest.approx(known, rel=1e-5) if isinstance(known, float) else known)


@pytest.mark.parametrize("with_snapshots", [True, False])
def test_store_opens_whole_and_training_goes_on(tmp_path, known, with_snapshots):
    if not with_snapshots:
        shutil.rmtree(tmp_path / "state" / "snapshots")
    found = contents(make_config(tmp_path), known["probes"])
    assert has_all_of(found, {key: known[key] for key in found})
    rig = Rig(tmp_path)
    state, before = rig.logs.commits.state, len(commits(rig.config))
    [held] = state.held.waiting
    assert rig.store.read_table(held.rows).num_rows == 300

    rig.land(0, with_report_times(payments([HOURS, HOURS + 1], 300)))
    rig.work()
    later = commits(rig.config)[before:]
    assert [commit.counts.rows for commit in later] == [300, 300]
    assert (later[0].version.number, later[0].version.parent) == (
        state.versions.count + 1,
        state.live.number,
    )


@pytest.mark.parametrize("with_snapshots", [True, False])
def test_store_with_a_memory_a_shadow_a_repair_and_erasures_goes_on(tmp_path, with_snapshots):
    known = unpacked("format-2-maintained", tmp_path)
    if not with_snapshots:
        shutil.rmtree(tmp_path / "state" / "snapshots")
    rig, probes = Rig(tmp_path, **known["settings"]), known["probes"]
    found = contents(rig.config, probes)
    assert has_all_of(found, {key: known[key] for key in found})
    assert examine(rig.store).faults() == []
    assert explain_record(rig.config, "p7-3").score == pytest.approx(known["explained"])
    with serving(rig.config) as client:
        assert has_all_of([a["score"] for a in client.post("/predict", probes)[1]], known["served"])

    rig.act(actions.Released((rig.state.held.waiting[0].start,)))
    rig.feed([*at_shops([1, 9, 10], 200)])
    shadow = shadow_quality(rig.state, rig.logs.ingest.state.monitoring)
    assert (rig.state.progress.windows, shadow.rows > 1000) == (10, True)
    assert Traces(rig.config.store).with_ids({"p1-5", "p7-7"}) == []
    assert examine(rig.store).faults() == []


@pytest.mark.parametrize("with_snapshots", [True, False])
def test_store_of_format_3_opens_whole(tmp_path, with_snapshots):
    known = unpacked("format-3", tmp_path)
    if not with_snapshots:
        shutil.rmtree(tmp_path / "state" / "snapshots")
    rig = Rig(tmp_path, **known["settings"])
    found = contents(rig.config, known["probes"])
    assert has_all_of(found, {key: known[key] for key in found})
    assert examine(rig.store).faults() == []
    assert rig.learned() == known["learned"]
    assert has_all_of(msgspec.to_builtins(dict(rig.state.controls.measured)), known["rules"])
    assert sorted(held.key for held in rig.state.held.waiting) == [
        (FIRST_HOUR + FLOODED_LATE * HOUR, True),
        (FIRST_HOUR + FLOODED_AT_ONCE * HOUR, False),
    ]
    # These have each list's and rule's decision, and every column of activity.
    assert has_all_of(answers(rig.config, known["probes"]), known["answers"])
    for listed in rig.logs.ingest.state.catalog.rows:
        assert np.isnan(rig.store.read_table(listed.file)["incumbent_score"]).all()


def test_store_of_format_3_trains_on(tmp_path):
    known = unpacked("format-3", tmp_path)
    rig = Rig(tmp_path, **known["settings"])
    before = rig.state
    cleared = frauds(at_shops([7]))[0]
    disputed = goods(at_shops([7]))[0]
    report(rig, "disputes", [cleared, disputed], 1, HOURS)
    for hour in range(HOURS, HOURS + 2):
        feed_hour(rig, hour)
    learned = rig.learned()
    assert (learned[cleared["payment_id"]], learned[disputed["payment_id"]]) == (0, 1)
    assert [commit.counts.rows for commit in rig.commits[-2:]] == [300, 300]
    assert rig.state.live.number > before.live.number
    [large, _] = streamtrain_json("rules", "-c", tmp_path / "config.yaml")
    assert large["matched"] == sum(r["amount"] > 150 for r in at_shops(range(2, HOURS + 2)))
    late_flood = goods(at_shops([FLOODED_LATE]))
    assert not any(record["payment_id"] in learned for record in late_flood)
    review = read_review(replace(rig.config, kafka=None), Period())
    windows = {window.start: window for window in review.windows}
    flooded = windows[iso(FIRST_HOUR + FLOODED_LATE * HOUR)]
    assert (flooded.restated, flooded.frauds) == (True, 299)  # a reviewer cleared the other

    rig.act(actions.Released(tuple(held.start for held in before.held.waiting)))
    feed_hour(rig, HOURS + 2)
    learned = rig.learned()
    flood = goods(at_shops([FLOODED_LATE, FLOODED_AT_ONCE]))
    assert {learned[record["payment_id"]] for record in flood} == {1}
    assert examine(rig.store).faults() == []


def test_version_scores_from_its_frozen_memory_until_activity_replaces_it(tmp_path, monkeypatch):
    known = unpacked("format-2-maintained", tmp_path)
    rig, probes = Rig(tmp_path, **known["settings"]), known["probes"]
    old, memory = rig.state.live, rig.state.memory
    assert old.takes_frozen_memory
    rig.act(actions.Shadowed(None))
    rig.act(actions.Paused())
    rig.feed(at_shops(range(9, 13), 200))
    assert (rig.state.memory, rig.commits[-1].quality.auc > 0.6) == (memory, True)
    assert "activity takes the place of the entity memory" in str([c.reason for c in rig.commits])
    with serving(rig.config) as client:
        scores = [answer["score"] for answer in client.post("/predict", probes)[1]]
    assert scores == pytest.approx(load_model(rig.config).score(probes), abs=1e-6)

    content = (
        path := rig.config.store / memory.entities["shop"].states[-1].runs[0].files[0].file.path
    ).read_bytes()
    path.write_bytes(b"damaged")
    with serving(rig.config) as client:
        assert client.call("GET", "/v2/health/ready")[0] == 503
    path.write_bytes(content)

    monkeypatch.setattr(versions, "VERSIONS_KEPT", 2)
    rig.act(actions.Resumed())
    for hour in range(13, 20):
        rig.feed(at_shops([hour], 200))
    assert "reports" in rig.state.live.families["shop"]
    assert (rig.store.list("memory"), examine(rig.store).faults()) == ({}, [])


def test_window_that_format_1_held_gains_the_labels_that_came_since(tmp_path, monkeypatch):
    unpacked("format-1", tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(housekeeping, "upgrade", lambda *_: None)
        rig = Rig(tmp_path)
        [held] = rig.state.held.waiting
        fraud = frauds(with_frauds(payments([HOURS - 3], 300), 0.5))[0]
        rig.land(0, [delayed(fraud | {"fraud": 0}, 1)])
        # As a step of that release would, this one knows of the label and leaves held rows alone.
        patch.setattr(Corrector, "_within", lambda _, changes, rows: changes[:0])
        rig.feed(payments([HOURS], 300))
    rig.restart()
    rig.act(actions.Released((held.start,)))
    rig.feed(payments([HOURS + 1], 300))
    assert rig.learned()[fraud["payment_id"]] == 0


@pytest.mark.parametrize("name", ["format-1", "format-2", "format-3"])
def test_exported_and_saved_models_load(tmp_path, name, spark):
    known = unpacked(name, tmp_path)
    rig = Rig(tmp_path, **known.get("settings", {}))
    found = read_model_file(tmp_path / "exported.ubj", "import")
    exported = as_model(found, Schema.of(rig.config), "import")
    scores = exported.score_rows(as_table(known["probes"], rig.config))
    assert has_all_of(scores, known["scores"][str(rig.logs.commits.state.live.number)])

    model = XGBoostClassificationModel.load(str(tmp_path / "saved"))
    scored = model.transform(spark.createDataFrame(known["saved"]).drop("probability")).collect()
    assert has_all_of(
        [r.probability[1] for r in scored], [r["probability"] for r in known["saved"]]
    )


def test_store_of_format_1_gains_its_index_however_often_that_is_killed(tmp_path, monkeypatch):
    def upgraded(folder, puts_a_life):
        folder.mkdir()
        unpacked("format-1", folder)
        rig = Rig(folder)
        late = goods(payments([HOURS - 2], 300))[0] | {"fraud": 1}
        rig.land(0, [late, *with_report_times(payments([HOURS, HOURS + 1], 300))])

        for life in count(1):
            with killed_after(puts_a_life(life), ("index", "ingest")):
                rig.work(maintain=False)
                break
            rig.restart()
        assert examine(rig.store).faults() == []
        return rig.story(), life

    monkeypatch.setattr(sorted_files, "SHARD_RECORDS", 1000)
    monkeypatch.setattr(indexing, "BATCH_ROWS", 500)
    undisturbed, _ = upgraded(tmp_path / "undisturbed", lambda _: 1000)
    story, lives = upgraded(tmp_path / "killed", lambda life: life % 6)
    assert (story, lives > 3) == (undisturbed, True)
    assert undisturbed[0][-2][1].duplicate == 1
