"""Saves and loads a version's model, and keeps the models and samples in use in memory."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import xgboost

from connectors.errors import StoreError
from streamtrain.boosting.model import Model
from streamtrain.boosting.trees import booster_bytes, load_booster
from streamtrain.records.encoding import Matrix
from streamtrain.records.schema import Schema
from streamtrain.store.backends import Store
from streamtrain.store.commits.entries import ModelFiles, Version
from streamtrain.store.commits.log import CommitState
from streamtrain.store.formats import StoredFile
from streamtrain.store.models import Manifest, read_model_files, write_model_files

REFERENCE_ROWS = 8
_REFERENCE_TOLERANCE = 1e-5


def write_model(store: Store, number: int, model: Model, reference_rows: Matrix) -> ModelFiles:
    scores = model.score(reference_rows).ravel().tolist()
    rows = reference_rows.tolist()
    manifest = Manifest(xgboost.__version__, model.encoding, model.profile, rows, [*scores])
    return write_model_files(store, number, booster_bytes(model.booster), manifest)


def read_model(store: Store, version: Version) -> Model:
    """The model, verified against its checksums and its reference scores."""
    booster, manifest = read_model_files(store, version.model)
    try:
        model = Model(load_booster(booster), manifest.encoding, manifest.profile)
        scores = model.score(np.array(manifest.reference_rows, np.float32)).ravel()
        expected = np.array(manifest.reference_scores, np.float32)
        if np.allclose(scores, expected, _REFERENCE_TOLERANCE, atol=1e-7):
            return model
        fault = "misses its reference scores"
    except xgboost.core.XGBoostError:
        fault = "does not load"
    raise StoreError(
        f"version {version.number} {fault} in XGBoost {xgboost.__version__}: "
        f"install XGBoost {manifest.xgboost_version}, which trained it"
    )


@dataclass
class ArtifactCache:
    store: Store
    _tables: dict[StoredFile, pa.Table] = field(default_factory=dict)
    _models: dict[ModelFiles, Model] = field(default_factory=dict)

    def table(self, file: StoredFile) -> pa.Table:
        if file not in self._tables:
            self._tables[file] = self.store.read_table(file)
        return self._tables[file]

    def model(self, version: Version) -> Model:
        if version.model not in self._models:
            self._models[version.model] = read_model(self.store, version)
        return self._models[version.model]

    def row_schema(self, schema: Schema, state: CommitState) -> Schema:
        """`schema`, and the features that it lacks but that a version in use is scored on."""
        for version in state.versions.in_use:
            schema = schema.also_for(self.model(version).encoding.schema)
        return schema

    def put_table(self, stem: str, table: pa.Table) -> StoredFile:
        self._tables[file := self.store.write_table(stem, table)] = table
        return file

    def put_model(self, number: int, model: Model, reference_rows: Matrix) -> ModelFiles:
        self._models[files := write_model(self.store, number, model, reference_rows)] = model
        return files

    def keep_in_use(self, state: CommitState) -> None:
        models = {version.model for version in state.versions.in_use}
        tables = state.samples.files if state.samples else ()
        self._models = {files: kept for files, kept in self._models.items() if files in models}
        self._tables = {file: kept for file, kept in self._tables.items() if file in tables}
