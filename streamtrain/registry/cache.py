"""Where a step takes its samples and models from, and leaves new ones."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import pyarrow as pa

from connectors.storage import Store
from streamtrain.boosting.model import Model
from streamtrain.records.encoding import Matrix
from streamtrain.records.schema import Schema
from streamtrain.registry.models import read_model, write_model
from streamtrain.store.commits.entries import ModelFiles, Version
from streamtrain.store.commits.state import CommitState
from streamtrain.store.formats import StoredFile
from streamtrain.store.tables import read_table, write_table


@dataclass
class ArtifactCache:
    """Keeps what is in use in memory. With no store, as in a backtest, that is the only copy."""

    store: Store | None
    _tables: dict[StoredFile, pa.Table] = field(default_factory=dict)
    _models: dict[ModelFiles, Model] = field(default_factory=dict)

    def table(self, file: StoredFile) -> pa.Table:
        if self.store and file not in self._tables:
            self._tables[file] = read_table(self.store, file)
        return self._tables[file]

    def model(self, version: Version) -> Model:
        if self.store and version.model not in self._models:
            self._models[version.model] = read_model(self.store, version)
        return self._models[version.model]

    def row_schema(self, schema: Schema, state: CommitState) -> Schema:
        """`schema`, and the features that it lacks but that a version in use is scored on."""
        for version in state.versions.in_use:
            schema = schema.also_for(self.model(version).encoding.schema)
        return schema

    def put_table(self, stem: str, table: pa.Table) -> StoredFile:
        file = write_table(self.store, stem, table) if self.store else StoredFile(stem, "")
        self._tables[file] = table
        return file

    def put_model(self, number: int, model: Model, reference_rows: Matrix) -> ModelFiles:
        if self.store:
            files = write_model(self.store, number, model, reference_rows)
        else:
            files = ModelFiles(StoredFile(str(number), ""), StoredFile(str(number), ""))
        self._models[files] = model
        return files

    def keep_in_use(self, state: CommitState) -> None:
        models = {version.model for version in state.versions.in_use}
        held: Iterable[StoredFile] = () if self.store else (window.rows for window in state.held)
        tables = {*(state.samples.files if state.samples else ()), *held}
        self._models = {files: kept for files, kept in self._models.items() if files in models}
        self._tables = {file: kept for file, kept in self._tables.items() if file in tables}
