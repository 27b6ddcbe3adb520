"""The `fit` command's work."""

import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import xgboost

from connectors.errors import UsageError
from connectors.storage import Store
from streamtrain.batch.registration import check_store, register
from streamtrain.batch.staging import StagedRows, training_rows
from streamtrain.boosting.engines.local import LocalEngine
from streamtrain.boosting.engines.selection import check_fit, workers_for
from streamtrain.boosting.model import Model
from streamtrain.boosting.parameters import Parameters
from streamtrain.boosting.rows import TrainingRows
from streamtrain.boosting.trees import objective_of, rounds_of
from streamtrain.config.settings import Config
from streamtrain.errors import FitError
from streamtrain.learning.quality.evaluation import ScoreTotals, measure
from streamtrain.learning.specs import FitSpec, batch_parameters
from streamtrain.records.encoding import Encoding
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.schema import Schema
from streamtrain.records.tables import labels
from streamtrain.registry.export import check_export_path, read_exported, write_exported
from streamtrain.store.commits.entries import Fit
from streamtrain.store.commits.measurements import Quality

Train = Callable[[StagedRows, Encoding, xgboost.Booster | None], xgboost.Booster]


@dataclass(frozen=True)
class FitRequest:
    records: RecordFile
    test_records: RecordFile | None = None
    test_share: float = 0
    init_model: Path | None = None
    out: Path | None = None
    register: bool = False


class FitResult(msgspec.Struct, frozen=True):
    engine: str
    rounds: int
    train_rows: int
    rejected: int
    seconds: dict[str, float]
    tested_on: str
    quality: Quality
    out: str | None
    version: int | None


def run_fit(request: FitRequest, config: Config) -> FitResult:
    engine = config.training.engine_name
    parameters = batch_parameters(config, request.register)
    start, known = _parent(request.init_model, config, parameters)
    check_fit(engine, parameters, start is not None, "training.engine")
    if request.out:
        check_export_path(request.out)
    if request.register:
        check_store(config, request.records)
    seconds: dict[str, float] = {}
    with _staging(config, engine) as (store, folder):
        with _timed(seconds, "load"):
            staged = StagedRows.of(request.records, config, store, folder, request.test_share)
            encoding = Encoding.following(known, Schema.of(config))
            encoding = encoding.with_categories(
                staged.categories(encoding.categories), start is None
            )
            rows = _count_classes(staged, config, needs_two=start is None)
        with _trainer(config, engine, parameters) as train, _timed(seconds, "train"):
            model = Model(train(staged, encoding, start), encoding)
        with _timed(seconds, "test"):
            tested_on, tables = _test_set(request, staged, config, f"{folder}/test")
            totals = (ScoreTotals.of(config.task, model.score_rows(t), labels(t)) for t in tables)
            quality = measure(
                reduce(ScoreTotals.__add__, totals, ScoreTotals()), config.monitoring.review_share
            )
        if request.out:
            write_exported(model, request.out)
        version = None
        if request.register:
            trees = model.rounds * parameters.get("num_class", 1)
            rounds = (model.rounds, 0, model.rounds, trees)
            fit = Fit("cold", "registered", engine, *rounds, rows, seconds["train"], parameters)
            version = register(config, model, fit, staged, request.records.file.path.name)
    out, rejected = str(request.out) if request.out else None, request.records.rejected
    return FitResult(
        engine, model.rounds, rows, rejected, seconds, tested_on, quality, out, version
    )


def _parent(
    path: Path | None, config: Config, parameters: Parameters
) -> tuple[xgboost.Booster | None, Encoding | None]:
    if path is None:
        return None, None
    booster, encoding = read_exported(path, "--init-model")
    schema, booster.feature_names = Schema.of(config), None
    fits = encoding.schema.has_features_of(schema) if encoding else not schema.categorical
    if not fits or booster.num_features() != len(schema.features):
        raise UsageError(
            f"--init-model: {path} has other features than the config, "
            "or lacks the .schema.json beside it that has its category codes"
        )
    if objective_of(booster) != parameters["objective"] or not rounds_of(booster):
        raise UsageError(
            f"--init-model: give one with trees and the objective {parameters['objective']}"
        )
    return booster, encoding


def _count_classes(staged: StagedRows, config: Config, needs_two: bool) -> int:
    """Gives the number of training rows."""
    rows, classes = 0, set()
    for table in staged.tables("train"):
        rows += table.num_rows
        classes.update(np.unique(labels(table))[:2].tolist())
    if not rows:
        raise FitError("no row is earlier than those held out for the test: pass --test-share 0")
    if needs_two and config.task != "regression" and len(classes) < 2:
        raise FitError("every row has the same label, which gives a constant model: add rows")
    return rows


def _test_set(
    request: FitRequest, staged: StagedRows, config: Config, folder: str
) -> tuple[str, Iterator[pa.Table]]:
    if given := request.test_records:
        return given.file.path.name, StagedRows.of(given, config, staged.store, folder, 0).tables()
    if request.test_share:
        return f"the latest {request.test_share:.0%} of the file", staged.tables("test")
    return "the training rows, which flatters it", staged.tables()


@contextmanager
def _timed(seconds: dict[str, float], name: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    seconds[name] = round(time.perf_counter() - began, 3)


@contextmanager
def _staging(config: Config, engine: str) -> Iterator[tuple[Store, str]]:
    """Executors on other machines can reach only the store."""
    folder = f"staging/{uuid.uuid4().hex}"
    with tempfile.TemporaryDirectory(prefix="streamtrain-") as scratch:
        store = Store(Path(scratch) if engine == "local" or config.spark.is_local else config.store)
        store.ensure()
        try:
            yield store, folder
        finally:
            store.delete(store.list(folder), with_folders=True)


@contextmanager
def _trainer(config: Config, engine: str, parameters: Parameters) -> Iterator[Train]:
    """Starts Spark if the engine needs it, so that this is no part of the training time."""
    if engine == "local":

        def train(
            staged: StagedRows, encoding: Encoding, start: xgboost.Booster | None
        ) -> xgboost.Booster:
            rows = training_rows(pa.concat_tables(staged.tables("train")), encoding)
            return LocalEngine().fit(rows, parameters, start)

        yield train
        return
    from connectors.spark.session import borrowed_session
    from streamtrain.boosting.engines.spark import fit_parts

    workers, log_file = workers_for([FitSpec("cold", parameters)]), config.scratch_dir / "spark.log"
    with borrowed_session(workers, config.spark.settings(), log_file) as spark:

        def train(
            staged: StagedRows, encoding: Encoding, start: xgboost.Booster | None
        ) -> xgboost.Booster:
            def read(position: int) -> TrainingRows:
                return training_rows(staged.part(position, "train"), encoding)

            given: Parameters = {"init_model": start, "feature_types": list(encoding.feature_types)}
            if parameters.get("checkpoint_interval", 0) > 0:
                given["checkpoint_path"] = config.scratch_dir / "fit"
            return fit_parts(spark, engine, parameters | given, len(staged.parts), read)

        yield train
