"""Saves and loads a version's model, and keeps the models and samples in use in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import structlog
import xgboost

from connectors.errors import StoreError
from streamtrain.boosting.model import Model
from streamtrain.boosting.trees import booster_bytes, load_booster
from streamtrain.errors import DamageError
from streamtrain.records.encoding import Encoding, GivenOut, Matrix
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import widened_for
from streamtrain.store.backends import Store
from streamtrain.store.commits.entries import ModelFiles, Version
from streamtrain.store.commits.log import CommitLog, CommitState
from streamtrain.store.formats import StoredFile, from_json, to_json
from streamtrain.store.models import Manifest, read_manifest, write_model_files
from streamtrain.store.samples import SampleState

_REFERENCE_TOLERANCE = 1e-5

log = structlog.get_logger()


def write_model(store: Store, number: int, model: Model, reference_rows: Matrix) -> ModelFiles:
    scores = model.score(reference_rows).ravel().tolist()
    rows = reference_rows.tolist()
    manifest = Manifest(xgboost.__version__, model.encoding, model.profile, rows, [*scores])
    return write_model_files(store, number, booster_bytes(model.booster), manifest)


def plain_rows(model: Model) -> Matrix:
    """Reference rows that are nobody's record."""
    values = np.array([[np.nan], [0], [1]], np.float32)
    return values.repeat(len(model.encoding.schema.features), axis=1)


def read_model(store: Store, version: Version) -> Model:
    """The model, verified against its checksums and its reference scores."""
    manifest, booster = read_manifest(store, version.model), store.read_file(version.model.booster)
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


def read_version(store: Store, number: int | None) -> tuple[int, Model]:
    """The version that a user named, or else the live one, with its number."""
    version = CommitLog(store).refresh().versions.find(number)
    return version.number, read_model(store, version)


@dataclass
class ArtifactCache:
    """Keeps the live version, the parent and the latest samples. Others load when needed."""

    store: Store
    _samples: dict[StoredFile, Any] = field(default_factory=dict)
    _models: dict[ModelFiles, Model] = field(default_factory=dict)

    def table(self, file: StoredFile) -> pa.Table:
        if file not in self._samples:
            self._samples[file] = self.store.read_table(file)
        return self._samples[file]

    def sample_state(self, file: StoredFile) -> SampleState:
        return self._samples.get(file) or from_json(
            self.store.read_file(file), SampleState, file.path
        )

    def model(self, version: Version | None) -> Model | None:
        """None, with a warning, for a damaged version, since training can do without any."""
        if version and version.model not in self._models:
            with _doing_without(version):
                self._models[version.model] = read_model(self.store, version)
        return self._models.get(version.model) if version else None

    def encoding(self, version: Version | None) -> Encoding | None:
        if version and version.model in self._models:
            return self._models[version.model].encoding
        if version:
            with _doing_without(version):
                return read_manifest(self.store, version.model).encoding
        return None

    def row_schema(self, schema: Schema, state: CommitState) -> Schema:
        """`schema`, and the features that it lacks but that a version that is kept is scored on."""
        known = set()
        for version in reversed(state.versions.kept.values()):
            is_new = version.feature_set is None or version.feature_set not in known
            if is_new and (encoding := self.encoding(version)):
                known.add(version.feature_set)
                schema = widened_for(schema, encoding.schema)
        return schema

    def codes_given_out(self, state: CommitState) -> GivenOut:
        newest = state.versions.kept.get(max(state.versions.kept, default=0))
        has_codes = newest and (newest.next_codes or newest.feature_set is None)
        return GivenOut(self.encoding(newest) if has_codes else None, state.versions.next_codes)

    def put_table(self, stem: str, table: pa.Table) -> StoredFile:
        self._samples[file := self.store.write_table(stem, table)] = table
        return file

    def put_sample_state(self, stem: str, state: SampleState) -> StoredFile:
        self._samples[file := self.store.write_file(stem, ".json", to_json(state))] = state
        return file

    def put_model(self, number: int, model: Model, reference_rows: Matrix) -> ModelFiles:
        self._models[files := write_model(self.store, number, model, reference_rows)] = model
        return files

    def keep_in_use(self, state: CommitState) -> None:
        versions = state.versions
        # The one live before is about to be measured for drift.
        numbers = (
            versions.parent_number,
            versions.shadow,
            *(number for _, number in versions.timeline[-2:]),
        )
        models = {versions.kept[number].model for number in numbers if number}
        samples = state.samples.files if state.samples else ()
        self._models = {files: kept for files, kept in self._models.items() if files in models}
        self._samples = {file: kept for file, kept in self._samples.items() if file in samples}


@contextmanager
def _doing_without(version: Version) -> Iterator[None]:
    try:
        yield
    except DamageError as error:
        log.warning("going on without a damaged version", damaged=version.number, reason=str(error))
