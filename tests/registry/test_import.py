import gzip
import json
import pickle
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import xgboost

from streamtrain import load_model, read_history, run_backtest
from streamtrain.batch.fit import FitRequest, run_fit
from streamtrain.batch.importing import import_model
from streamtrain.boosting.engines.contract import FitJob
from streamtrain.boosting.engines.selection import engine_on
from streamtrain.boosting.foreign import read_booster
from streamtrain.boosting.rows import TrainingRows
from streamtrain.errors import ConfigError
from streamtrain.records.encoding import Encoding
from streamtrain.records.files.options import FileOptions
from streamtrain.records.schema import Schema
from streamtrain.registry import operations
from streamtrain.registry.models import read_model
from tests.foreign import FEATURES, HISTORY, classifier, frame, saved
from tests.payments import as_table, make_config, payments, write_lines
from tests.rig import Rig
from tests.servers import serving
from tests.streaming import send, train

PROBES = payments([50], 200)
NUMBERS = [name for name in FEATURES if name != "merchant"]


def served(config, records=PROBES):
    with serving(config) as client:
        few = [
            client.post("/predict", records[at : at + 50])[1] for at in range(0, len(records), 50)
        ]
    return np.array([answer["score"] for answers in few for answer in answers])


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        (FEATURES, {"n_estimators": 300}),
        (FEATURES[::-1], {"scale_pos_weight": 20}),
        (FEATURES[:2], {"max_cat_to_onehot": 1}),
        (FEATURES, {"early_stopping_rounds": 10, "n_estimators": 200, "learning_rate": 1}),
        (FEATURES, {"missing": 0}),
        (FEATURES, {"num_parallel_tree": 3, "subsample": 0.8}),
        (FEATURES, {"booster": "dart", "n_estimators": 12, "rate_drop": 0.3}),
    ],
)
def test_imported_model_is_served_with_its_own_scores_and_continued(tmp_path, columns, settings):
    theirs = classifier(columns=columns, **settings)
    rig = Rig(tmp_path, gate={"label_check": False})
    paths = [saved(theirs, tmp_path / name) for name in ("model.json", "model.ubj")]
    assert len({bytes(read_booster(path, "import").save_raw()) for path in paths}) == 1
    done = import_model(paths[0], rig.config, True, settings.get("missing"))
    assert served(rig.config) == pytest.approx(
        theirs.predict_proba(frame(PROBES, columns))[:, 1], abs=1e-6
    )

    rig.feed(payments(range(2)))
    [commit] = rig.commits
    assert commit.scored_by == (1,)
    assert commit.version.fit.kept_rounds == (0 if "booster" in settings else done.rounds)
    assert read_model(rig.store, commit.version).encoding.missing == settings.get("missing")


def test_model_of_xgboost4j_is_continued_on_it(tmp_path, kafka, spark):
    training = {"engine": "xgboost4j", "params": {"num_workers": 1}}
    config = make_config(
        tmp_path, kafka=kafka, schema={"features": NUMBERS, "categorical": []}, training=training
    )
    rows = TrainingRows.of(as_table(HISTORY, config), Encoding(Schema.of(config), {}))
    theirs = engine_on(spark, "xgboost4j").fit(
        FitJob(rows, {"objective": "binary:logistic", "num_round": 9, "num_workers": 1})
    )
    done = import_model(saved(theirs, tmp_path / "m.ubj"), config, True, None)
    assert "no feature names" in done.notes[0]
    assert served(config) == pytest.approx(
        theirs.inplace_predict(frame(PROBES, NUMBERS).to_numpy(float)), abs=1e-6
    )
    send(config, payments(range(2)))
    train(config, spark)
    assert [(v["parent"], v["kept_rounds"]) for v in read_history(config)] == [(None, 0), (1, 9)]


def test_import_into_a_running_store_reuses_no_code_and_can_wait(tmp_path):
    rig, theirs = Rig(tmp_path, training={"tail": "growing"}), classifier()
    rig.feed(
        [r | {"merchant": "aaa"} if r["merchant"] == "fuel" else r for r in payments(range(3))]
    )
    ours = read_model(rig.store, rig.state.live).encoding.categories["merchant"].codes
    number = import_model(saved(theirs, tmp_path / "m.json"), rig.config, False, None).version
    assert rig.state.live == rig.state.versions.parent != rig.state.versions.kept[number]

    rig.act(partial(operations.promote, number, False))
    assert served(rig.config) == pytest.approx(theirs.predict_proba(frame(PROBES))[:, 1], abs=1e-6)
    codes = read_model(rig.store, rig.state.live).encoding.categories["merchant"].codes
    assert codes | {"aaa": 0} == ours | {"fuel": len(ours)}


def renamed_merchants(old, new):
    return [r | {"merchant": new} if r["merchant"] == old else r for r in HISTORY]


def test_categories_that_the_booster_has_lost_can_be_listed_beside_it(tmp_path):
    records, config = renamed_merchants("fuel", "café"), make_config(tmp_path)
    path = saved(theirs := classifier(records), tmp_path / "m.json")
    with pytest.raises(ConfigError, match=r"ASCII; list them .* \.schema\.json"):
        import_model(path, config, True, None)
    listed = frame(records)["merchant"].cat.categories.tolist()
    (tmp_path / "m.schema.json").write_text(json.dumps({"categories": {"merchant": listed}}))
    import_model(path, config, True, None)
    assert load_model(config).score(records) == pytest.approx(
        theirs.predict_proba(frame(records))[:, 1], abs=1e-6
    )


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


def booster_bytes_of(parameters, width=6):
    rows = xgboost.DMatrix(np.eye(width), np.arange(width) % 2)
    return bytes(xgboost.train(parameters, rows, 1).save_raw("json"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: pickle.dumps(Trap()), "a pickle, which is never loaded"),
        (lambda: pickle.dumps(Trap(), 0), "a pickle, which is never loaded"),
        (lambda: gzip.compress(pickle.dumps(Trap())), "compressed"),
        (lambda: b"\0\0\0?" + bytes(140) + b"binary:logistic", "binary format .* save_model"),
        (lambda: b'[{"nodeid": 0}]', "a dump of trees"),
        (lambda: b"", "not a booster"),
        (lambda: b'{"learner": {', "not a booster"),
        (
            lambda: booster_bytes_of({}).replace(b'"version":[3,', b'"version":[9,'),
            "saved by XGBoost 9",
        ),
        (lambda: bytes(classifier(n_estimators=1).get_booster().save_raw())[:-99], "not a booster"),
        (
            lambda: booster_bytes_of({}).replace(b"reg:squarederror", b"reg:expectileerror"),
            "Unknown objective function: `reg:expectileerror`",
        ),
        (lambda: booster_bytes_of({"booster": "gblinear"}), "linear"),
        (lambda: booster_bytes_of({"objective": "binary:logitraw"}), "binary:logitraw"),
        (lambda: booster_bytes_of({"objective": "binary:logistic"}, 4), "4 with no names"),
        (lambda: booster_bytes_of({"objective": "binary:logistic"}), "takes merchant as a number"),
        (
            lambda: classifier([r | {"tip": 1} for r in HISTORY], ["tip"]).get_booster().save_raw(),
            "add tip to",
        ),
        (
            lambda: classifier(renamed_merchants("fuel", "games ")).get_booster().save_raw(),
            "differ only in spaces",
        ),
    ],
)
def test_model_that_cannot_be_scored_exactly_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "model").write_bytes(content())
    with pytest.raises(ConfigError, match=cause):
        import_model(tmp_path / "model", make_config(tmp_path), True, None)
    assert not (tmp_path / "state").exists()


def test_fit_matches_its_parents_columns_by_name(tmp_path):
    theirs = classifier(columns=FEATURES[::-1])
    config = make_config(tmp_path, training={"cold": {"num_round": 1, "eta": 1e-9}})
    records = FileOptions().records(write_lines(tmp_path / "p.jsonl", PROBES), Schema.of(config))
    run_fit(
        FitRequest(records, init_model=saved(theirs, tmp_path / "m.json"), register=True), config
    )
    assert load_model(config).score(PROBES) == pytest.approx(
        theirs.predict_proba(frame(PROBES, FEATURES[::-1]))[:, 1], abs=1e-6
    )


def test_backtest_measures_a_model_on_the_policies_rows_with_features_of_its_own(tmp_path):
    config = make_config(tmp_path, schema={"features": NUMBERS, "categorical": []})
    theirs, records = classifier(), payments(range(4))
    done = run_backtest(
        pa.Table.from_pylist(records), config, models=[saved(theirs, tmp_path / "live.json")]
    )
    ours, fixed = done.result.policies
    assert (fixed.policy, fixed.quality.rows, fixed.max_trees) == ("live", ours.quality.rows, 30)
    expected = theirs.predict_proba(frame(records))[600:, 1]
    assert done.scores["score_live"].drop_null().to_pylist() == pytest.approx(expected, abs=1e-6)
