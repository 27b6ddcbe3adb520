"""Hands a batch fit to the stream: the model, a reservoir of its rows, and where to start."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from connectors.errors import UsageError
from streamtrain.batch.staging import StagedRows
from streamtrain.boosting.model import Model
from streamtrain.config.settings import Config
from streamtrain.errors import FitError
from streamtrain.labels.duplicates import distinct_rows
from streamtrain.learning.sampling.reservoir import Sampler, empty_sample
from streamtrain.learning.sampling.window import SampledRows, WindowSampler
from streamtrain.learning.scan import is_excluded, score_column
from streamtrain.learning.schedule import Schedule
from streamtrain.learning.specs import PolicySpec
from streamtrain.records.clock import stream_clock
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.profile import Profile
from streamtrain.records.schema import Schema
from streamtrain.records.tables import labels, window_starts, with_column
from streamtrain.records.times import iso
from streamtrain.registry.models import REFERENCE_ROWS, ArtifactCache
from streamtrain.store import paths
from streamtrain.store.backends import open_store
from streamtrain.store.commits.entries import Fit, Registered, TrainerStarted, Version, Window
from streamtrain.store.logs import StoreLogs

# A few stray times must not make the stream skip a year. As for the stream clock, three decide.
_ROWS_THAT_DECIDE = 3


def check_store(config: Config, records: RecordFile) -> None:
    if records.file.format == "libsvm":
        raise UsageError("--register: LIBSVM has no times to start the stream after; give a table")
    StoreLogs(open_store(config.store)).check_settings(TrainerStarted.of(config), None)


def register(config: Config, model: Model, fit: Fit, staged: StagedRows, source: str) -> int:
    """Makes the model live, and gives its version. It is safe while the trainer runs."""
    logs, schema = StoreLogs(open_store(config.store)), Schema.of(config)
    cache, (first, last) = ArtifactCache(logs.store), _span(staged, Schedule.of(config.window))
    sampler, from_file = _sample(config, model, staged, last)
    traffic = model.encoding.encode_table(from_file.traffic)
    if not np.isfinite(scores := model.score(traffic)).all():
        raise FitError("the model gives scores that are not finite, so it is not registered")
    model = replace(model, profile=Profile.of(model.encoding, traffic, scores))
    logs.store.ensure()
    while True:
        logs.refresh()
        logs.check_settings(TrainerStarted.of(config), None)
        state, ingest = logs.commits.state, logs.ingest.state
        number = state.versions.count + 1
        # The file's rows take the place of the stream's for the time that it covers.
        past = SampledRows.load(state.samples, cache, schema)
        outside = (
            rows.filter(~is_excluded(rows, [(first, last.end)])) for rows in vars(past).values()
        )
        rows = sampler.carry(
            SampledRows(*outside), from_file, empty_sample(schema), state.exclusions
        )
        version = Version(
            number=number,
            parent=None,
            promoted=True,
            fit=fit,
            model=cache.put_model(number, model, traffic[:REFERENCE_ROWS]),
            samples=rows.save(cache, partial(paths.registered_sample, number)),
        )
        clock = stream_clock(ingest.progress(ingest.topic).clocks, ()) if state.last_plan else None
        reason = (
            f"registered from {source}: {fit.rows:,} rows; the stream goes on from {iso(last.end)}"
        )
        entry = Registered(
            version, TrainerStarted.of(config), last, max(last.end, clock or last.end), reason
        )
        if logs.commits.try_append(entry):
            return number


def _span(staged: StagedRows, schedule: Schedule) -> tuple[int, Window]:
    """The start of the file's first window, and its last."""
    earliest, latest = [], []
    for rows in staged.tables():
        starts = np.sort(window_starts(rows, schedule.size))
        earliest.append(int(starts[0]))
        latest += starts[-_ROWS_THAT_DECIDE:].tolist()
    return min(earliest), schedule.window(sorted(latest)[-_ROWS_THAT_DECIDE:][0])


def _sample(
    config: Config, model: Model, staged: StagedRows, last: Window
) -> tuple[WindowSampler, SampledRows]:
    def scored(rows: pa.Table) -> pa.Table:
        rows = distinct_rows(rows, np.empty(0, np.uint64))
        rows = with_column(rows, "score", score_column(model.score_rows(rows)))
        return with_column(rows, "excluded", is_excluded(rows, [(last.end, 2**62)]))

    mean = None
    if config.task == "binary":
        negatives = [model.score_rows(rows)[labels(rows) == 0] for rows in staged.tables()]
        mean = float(np.concatenate(negatives).sum(dtype=float)) / max(sum(map(len, negatives)), 1)
    capacity, by_label = PolicySpec.of(config).capacity, config.task != "regression"
    sampler = WindowSampler(
        Sampler(last, config.training.seed, capacity, by_label), 2**62, mean or None
    )
    return sampler, sampler.sample_of(map(scored, staged.tables()))
