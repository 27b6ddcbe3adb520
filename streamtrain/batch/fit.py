"""The `fit` command's work."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import xgboost

from connectors.errors import UsageError
from streamtrain.batch.file_activity import columns_of
from streamtrain.batch.preparation import Preparation
from streamtrain.batch.registration import check_store, register
from streamtrain.batch.staging import StagedRows
from streamtrain.boosting.engines.contract import FitJob
from streamtrain.boosting.engines.limits import check_fit, workers_for
from streamtrain.boosting.engines.selection import open_engine
from streamtrain.boosting.model import Model
from streamtrain.boosting.naming import check_names
from streamtrain.boosting.parameters import Parameters
from streamtrain.boosting.trees import objective_of
from streamtrain.boosting.warm_start import with_fresh_seed
from streamtrain.config.settings import Config
from streamtrain.errors import FitError
from streamtrain.labels.files import LabelCounts
from streamtrain.learning.column_choice import TRIAL_ROWS, choose_columns
from streamtrain.learning.quality.evaluation import measure, outlook_of, totals_of
from streamtrain.learning.specs import batch_parameters
from streamtrain.records.encoding import Encoding, GivenOut
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.schema import Schema
from streamtrain.records.tables import labels, weights_of
from streamtrain.registry.export import check_export_path, write_exported
from streamtrain.registry.importing import as_model, read_model_file
from streamtrain.store import paths
from streamtrain.store.backends import Store, open_store
from streamtrain.store.commits.entries import Fit
from streamtrain.store.commits.log import CommitState
from streamtrain.store.commits.measurements import Quality
from streamtrain.store.door import Door


@dataclass(frozen=True)
class FitRequest:
    records: RecordFile
    test_records: RecordFile | None = None
    test_share: float = 0
    init_model: Path | None = None
    out: Path | None = None
    register: bool = False
    named: bool = True
    force: bool = False
    """Registers the model and its file even if the gate rejects it."""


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
    labels: LabelCounts | None = None
    entities: str | None = None
    """Which activity columns are used, and why."""
    erased: int = 0
    """The file's rows that were left out, since the store has erased them."""
    promoted: bool | None = None
    """This and the rest are set by `--register`."""
    outcome: str | None = None
    """What became of the version, and what to run."""
    gate: str | None = None
    stream: str | None = None
    """What the stream does with the file."""


def run_fit(request: FitRequest, config: Config) -> FitResult:
    engine = config.training.engine_name
    parameters = batch_parameters(config, request.register)
    state, given_out = CommitState(), None
    if request.register:
        state, given_out = check_store(config, request.records)
    start, known = _parent(request.init_model, config, parameters, given_out)
    check_fit(engine, parameters, start is not None, "training.engine")
    if request.out:
        check_export_path(request.out)
        check_names(config.schema.features if request.named else ())
    seconds: dict[str, float] = {}
    with _staging(config, engine) as (store, folder):
        with _timed(seconds, "load"):
            staged = StagedRows.of(
                request.records, config, store, folder, request.test_share, Door.of(state)
            )
            secret = state.secret or os.urandom(32)
            _give_columns([staged], config, state, secret)
            rows = _count_classes(staged, config, needs_two=start is None)
            encoding, reason = _encoding(staged, config, known, given_out)
            prepared = Preparation.of(staged, config, encoding, parameters, start is None)
        parameters = prepared.cold.parameters
        # Opened first, so that Spark's start is no part of the training time.
        with (
            open_engine(engine, workers_for(parameters), config, config.scratch_dir) as opened,
            _timed(seconds, "train"),
        ):
            if engine == "local":
                train = prepared(pa.concat_tables(staged.tables("train")))
                booster = opened.fit(FitJob(train, with_fresh_seed(parameters, start), start))
            else:
                from streamtrain.batch.spark_fit import fit_on_spark

                booster = fit_on_spark(
                    config, staged, prepared, encoding, parameters | {"init_model": start}
                )
        model = Model(booster, encoding)
        with _timed(seconds, "test"):
            tested_on, tested, side = _test_set(request, staged, config, f"{folder}/test")
            quality = _tested(model, config, tested, side)
        if request.out:
            write_exported(model, request.out, named=request.named)
        result = FitResult(
            engine=engine,
            rounds=model.rounds,
            train_rows=rows,
            rejected=request.records.rejected,
            seconds=seconds,
            tested_on=tested_on,
            quality=quality,
            out=str(request.out) if request.out else None,
            version=None,
            labels=staged.label_counts,
            entities=reason or None,
            erased=staged.erased,
        )
        if not request.register:
            return result
        fit = _registered_fit(result, parameters, prepared.frauds)
        source = request.records.file.name
        admission, handover = register(config, model, fit, staged, source, secret, request.force)
    return msgspec.structs.replace(
        result,
        version=admission.version.number,
        promoted=admission.version.promoted,
        outcome=admission.outcome,
        gate=admission.verdict or None,
        stream=handover,
    )


def _registered_fit(result: FitResult, parameters: Parameters, frauds: int | None) -> Fit:
    return Fit(
        mode="cold",
        cause="registered",
        engine=result.engine,
        rounds=result.rounds,
        kept_rounds=0,
        cold_rounds=result.rounds,
        trees=result.rounds * parameters.get("num_class", 1),
        rows=result.train_rows,
        seconds=result.seconds["train"],
        parameters=parameters,
        cold_examples=frauds,
    )


def _parent(
    path: Path | None, config: Config, parameters: Parameters, given_out: GivenOut | None
) -> tuple[xgboost.Booster | None, Encoding | None]:
    if path is None:
        return None, None
    option = "--init-model"
    model = as_model(read_model_file(path, option), Schema.of(config), option, given_out)
    if objective_of(model.booster) != parameters["objective"]:
        raise UsageError(
            f"{option}: give one with trees and the objective {parameters['objective']}"
        )
    if model.encoding.schema.frozen_columns:
        raise UsageError(
            f"{option}: it uses an earlier release's entity memory, which a file cannot give; "
            "leave this option out"
        )
    return model.booster, model.encoding


def _encoding(
    staged: StagedRows, config: Config, parent: Encoding | None, given_out: GivenOut | None
) -> tuple[Encoding, str]:
    """With the reason for its activity columns, if it has chosen them."""
    encoding = Encoding.following(parent, parent.schema if parent else Schema.of(config))
    found = staged.categories(encoding.schema)
    encoding = encoding.with_categories(found, not parent, None if parent else given_out)
    if parent or not config.schema.entities:
        return encoding, ""
    tried = staged.sample(TRIAL_ROWS, f"trial {config.training.seed}")
    choice = choose_columns(tried, weights_of(tried), encoding, staged.rules.window_size)
    schema = encoding.schema.remembering(choice.columns)
    return msgspec.structs.replace(encoding, schema=schema), choice.reason


def _give_columns(
    files: list[StagedRows], config: Config, state: CommitState, secret: bytes
) -> None:
    """To the last of them, in place. The others only add to its activity."""
    if config.schema.entities or config.schema.derived:
        with tempfile.TemporaryDirectory(prefix="streamtrain-") as scratch:
            files[-1].rewrite(columns_of(files, config, state, secret, open_store(Path(scratch))))


def _count_classes(staged: StagedRows, config: Config, needs_two: bool) -> int:
    """Checks that there are classes enough to fit, and gives the number of training rows."""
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
) -> tuple[str, StagedRows, str]:
    if given := request.test_records:
        rows = StagedRows.of(given, config, staged.store, folder, 0, staged.door)
        _give_columns([staged, rows], config, CommitState(), os.urandom(32))
        return given.file.name, rows, "both"
    if request.test_share:
        return f"the latest {request.test_share:.0%} of the file", staged, "test"
    return "its own training rows, so the metrics are too good", staged, "both"


def _tested(model: Model, config: Config, staged: StagedRows, side: str) -> Quality:
    parts = [
        (rows.select(["time", "label", "weight", "amount"]), model.score_rows(rows))
        for rows in staged.tables(side)
    ]
    if not parts:
        return Quality()
    rows, scores = pa.concat_tables(t for t, _ in parts), np.concatenate([s for _, s in parts])
    known = staged.completeness(rows)
    outlook = outlook_of(scores, labels(rows), weights_of(rows), known) if known else None
    totals = totals_of(rows, scores, labels(rows), config, outlook)
    return measure(totals, config.monitoring.review_share)


@contextmanager
def _timed(seconds: dict[str, float], name: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    seconds[name] = round(time.perf_counter() - began, 3)


@contextmanager
def _staging(config: Config, engine: str) -> Iterator[tuple[Store, str]]:
    """A folder for parsed rows: in the store if executors on other machines must reach it."""
    folder = paths.staging()
    with tempfile.TemporaryDirectory(prefix="streamtrain-") as scratch:
        store = open_store(
            Path(scratch) if engine == "local" or config.spark.is_local else config.store
        )
        store.ensure()
        try:
            yield store, folder
        finally:
            store.delete(store.list(folder), with_folders=True)
