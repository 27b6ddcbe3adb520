"""What earlier releases stored must open whole."""

import json
import shutil
import subprocess
from itertools import count

import pytest

from streamtrain.demo.simulator import with_report_times
from streamtrain.ml.models import XGBoostClassificationModel
from streamtrain.records.schema import Schema
from streamtrain.registry.importing import as_model, read_model_file
from streamtrain.store import indexing, sorted_files
from streamtrain.store.formats import FORMAT
from streamtrain.store.verify import examine
from tests.kills import killed_after
from tests.payments import as_table, payments
from tests.rig import Rig, goods
from tests.store.write_store import HOURS, STORES, contents
from tests.streaming import commits


@pytest.fixture(params=range(1, FORMAT + 1))
def known(request, tmp_path):
    subprocess.run(
        ["tar", "xf", STORES / f"format-{request.param}.tar.xz"], cwd=tmp_path, check=True
    )
    return json.loads((tmp_path / "known.json").read_text())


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
    rig = Rig(tmp_path)
    found = contents(rig.config, known["probes"])
    assert has_all_of(found, {key: known[key] for key in found})
    state, before = rig.logs.commits.state, len(commits(rig.config))
    [held] = state.held
    assert rig.store.read_table(held.rows).num_rows == 300

    rig.land(0, with_report_times(payments([HOURS, HOURS + 1], 300)))
    rig.work()
    later = commits(rig.config)[before:]
    assert [commit.counts.rows for commit in later] == [300, 300]
    assert (later[0].version.number, later[0].version.parent) == (
        state.versions.count + 1,
        state.live.number,
    )


def test_exported_and_saved_models_load(tmp_path, known, spark):
    rig, found = Rig(tmp_path), read_model_file(tmp_path / "exported.ubj", "import")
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
        subprocess.run(["tar", "xf", STORES / "format-1.tar.xz"], cwd=folder, check=True)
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
