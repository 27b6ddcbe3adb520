"""A version's folder, as MLflow's own loaders read it."""

import re
import sys
import zipfile
from importlib.metadata import packages_distributions, version
from pathlib import Path

import grimp
import numpy as np
import pandas as pd
import pytest
import xgboost

from streamtrain import StreamtrainError, load_model
from streamtrain.batch.importing import import_model
from streamtrain.boosting.model import Model
from streamtrain.records.encoding import Encoding
from streamtrain.records.schema import Schema
from streamtrain.registry.mlflow_copy import PACKAGES, write_copy
from streamtrain.registry.models import read_version
from streamtrain.store.backends import open_store
from tests.payments import make_config

# MLflow warns of its own types as it is imported.
pytestmark = pytest.mark.filterwarnings("ignore:.*Any type hint is inferred:UserWarning")

RANDOM = np.random.default_rng(0)
SCHEMA = {
    "features": ["amount", "age", "card.limit", "hour", "shop"],
    "categorical": ["shop"],
    "amount": "amount",
    "currency": "currency",
    "rates": {"USD": 1, "JPY": 0.01},
    "derived": {"hour": "time.getHours()"},
}
COLUMNS = pd.DataFrame(
    {
        "amount": RANDOM.integers(1, 99, 300),
        "age": RANDOM.choice([-999, 20, 40, 60], 300),
        "card.limit": RANDOM.random(300),
        "hour": RANDOM.integers(0, 24, 300),
        "shop": pd.Categorical(RANDOM.choice(["fuel", "inn", "toys", None], 300)),
    }
)
RECORDS = [
    {
        "time": f"2025-03-01T{hour:02}:30:00Z",
        "amount": amount * 100,
        "currency": "JPY",
        "age": age,
        "card": {"limit": limit},
        "shop": f" {shop}" if isinstance(shop, str) else None,
    }
    for amount, age, limit, hour, shop in COLUMNS.itertuples(index=False)
]


@pytest.fixture
def mlflow(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setattr(sys, "path", [*sys.path])  # loading a copy puts its code there
    import mlflow.pyfunc

    return mlflow


def copied(model, config, folder):
    folder.mkdir()
    write_copy(model, 1, Schema.of(config), folder, "run")
    return folder


def test_pyfunc_scores_raw_records_as_we_do_and_has_a_signature_and_an_environment(
    tmp_path, mlflow
):
    theirs = xgboost.XGBClassifier(n_estimators=9, missing=-999, enable_categorical=True, n_jobs=1)
    theirs.fit(COLUMNS, RANDOM.integers(0, 2, 300)).save_model(tmp_path / "m.ubj")
    assert theirs.get_booster().get_score().keys() == set(COLUMNS)
    config = make_config(tmp_path, schema=SCHEMA)
    import_model(tmp_path / "m.ubj", config, True, -999)
    folder = copied(read_version(open_store(config.store), None)[1], config, tmp_path / "copy")
    copy = mlflow.pyfunc.load_model(str(folder))

    assert copy.predict(RECORDS) == pytest.approx(theirs.predict_proba(COLUMNS)[:, 1], abs=1e-6)
    records = [*RECORDS, RECORDS[0] | {"shop": "new", "age": "41"}]
    flat = pd.json_normalize(records).astype({"shop": "category"})
    flat["time"] = pd.to_datetime(flat["time"])
    assert copy.predict(flat).tolist() == load_model(config).score(records).tolist()
    with pytest.raises(StreamtrainError, match="record 1: age"):
        copy.predict([RECORDS[0], RECORDS[1] | {"age": "old"}])
    with pytest.raises(mlflow.MlflowException, match=r"missing inputs \['age'\]"):
        copy.predict(flat.drop(columns="age"))

    assert copy.metadata.signature.outputs.inputs[0].shape == (-1,)
    pins = Path(mlflow.pyfunc.get_model_dependencies(str(folder))).read_text()
    assert re.search(rf"^xgboost(-cpu)?=={xgboost.__version__}$", pins, re.MULTILINE)
    assert f"numpy=={version('numpy')}" in pins
    with zipfile.ZipFile(folder / "code.zip") as code:
        assert {"streamtrain/batch/mlflow_pyfunc.py", "connectors/errors.py"} < {*code.namelist()}


def test_version_that_takes_activity_claims_no_pyfunc(tmp_path, mlflow):
    entities = {"entities": {"shop": ["shop"]}, "features": ["age"], "categorical": []}
    config = make_config(tmp_path, schema=entities)
    schema = Schema.of(config).remembering([*Schema.of(config).activity][:1])
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(np.eye(2), [0, 1]), 1)
    folder = copied(Model(booster, Encoding(schema, {})), config, tmp_path / "copy")

    described = mlflow.models.Model.load(folder)
    assert [*described.flavors] == ["xgboost"]
    assert described.signature.inputs.input_names() == [*schema.features]


def test_environment_has_all_that_the_pyfunc_imports():
    graph = grimp.build_graph(
        "streamtrain", "connectors", include_external_packages=True, cache_dir=None
    )
    reached = graph.find_upstream_modules("streamtrain.batch.mlflow_pyfunc")
    # boto3 is imported only for a login to AWS.
    others = {"streamtrain", "connectors", "xgboost", "boto3", *sys.stdlib_module_names}
    outside = {name.partition(".")[0] for name in reached} - others - {"pydantic_core"}
    providers = packages_distributions()
    providers["google"] = ["protobuf"]  # many packages share that name
    assert {providers[name][0].replace("_", "-") for name in outside} <= set(PACKAGES)
