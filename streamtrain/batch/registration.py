"""Hands a batch fit to the stream: the model, a reservoir of its rows, and where to start."""

from collections import Counter
from functools import partial
from itertools import islice

import msgspec
import numpy as np
import pyarrow as pa

from connectors.errors import StreamtrainError, UsageError
from streamtrain.batch.activity import history_of
from streamtrain.batch.staging import StagedRows
from streamtrain.boosting.model import Model
from streamtrain.config.settings import Config
from streamtrain.decisions import review
from streamtrain.errors import FitError
from streamtrain.features.activity.publisher import Publisher
from streamtrain.labels.join import distinct_rows
from streamtrain.learning.sampling.ages import after_window, longest
from streamtrain.learning.sampling.reservoir import Sampler, empty_sample
from streamtrain.learning.sampling.window import SampledRows, WindowSampler, load_sample_state
from streamtrain.learning.scan import score_column
from streamtrain.learning.schedule import Schedule
from streamtrain.learning.specs import PolicySpec
from streamtrain.records.encoding import GivenOut
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.schema import Schema
from streamtrain.records.spans import is_excluded
from streamtrain.records.tables import conformed, labels, window_starts, with_column, with_segments
from streamtrain.records.times import NEVER, iso
from streamtrain.registry.models import ArtifactCache
from streamtrain.registry.publishing import publish
from streamtrain.store import paths
from streamtrain.store.backends import open_store
from streamtrain.store.commits.entries import Fit, Registered, TrainerStarted, Window
from streamtrain.store.commits.log import CommitState
from streamtrain.store.commits.measurements import Stakes
from streamtrain.store.cutoffs import EVERY_ENTRY, Cutoff, Moment, RowRange
from streamtrain.store.ingest_log import Ingested
from streamtrain.store.logs import StoreLogs
from streamtrain.store.samples import SampleState
from streamtrain.store.workers import Workers

# A few stray times must not make the stream skip a year. As for the stream clock, three decide.
_ROWS_THAT_DECIDE = 3


def check_store(config: Config, records: RecordFile) -> tuple[CommitState, GivenOut]:
    """Gives the store's state, and the category codes that its versions have used."""
    if records.file.format == "libsvm":
        raise UsageError("--register: LIBSVM has no times to start the stream after; give a table")
    logs = StoreLogs(open_store(config.store))
    logs.check_settings(TrainerStarted.of(config), None)
    return logs.commits.state, ArtifactCache(logs.store).codes_given_out(logs.commits.state)


def register(
    config: Config,
    model: Model,
    fit: Fit,
    staged: StagedRows,
    source: str,
    secret: bytes,
) -> int:
    """Makes the model live, and gives its version. It is safe while the trainer runs."""
    logs = StoreLogs(open_store(config.store))
    cache, (counts, last) = ArtifactCache(logs.store), _windows(staged, Schedule.of(config.window))
    first, state = min(counts), logs.commits.state
    seeded = _with_file(load_sample_state(state, cache, config.training.seed), state, counts, last)
    sampler, from_file = _sample(config, model, staged, last, seeded)
    settings = msgspec.structs.replace(TrainerStarted.of(config), secret=secret)
    row_schema = cache.row_schema(settings.schema, state)
    schema = row_schema.for_samples()
    from_file = SampledRows(*(conformed(rows, schema) for rows in vars(from_file).values()))
    stakes = _stakes(config, model, staged)
    logs.store.ensure()
    # First, so that the version is never live without it.
    if config.schema.entities:
        _check_secret(logs, secret)
        workers = Workers(logs.store, settings.window_size, row_schema)
        Publisher(config, logs, workers, secret=secret).register(
            partial(history_of, [staged]), last.end
        )
    while True:
        logs.refresh()
        logs.check_settings(settings, None)
        if config.schema.entities:
            _check_secret(logs, secret)
        state, ingest = logs.commits.state, logs.ingest.state
        if state.erasures.requests != staged.door.requests:
            raise StreamtrainError("records were erased while the fit ran: run it again")
        # The file's rows take the place of the stream's for the time that it covers.
        past = SampledRows.load(state, cache, schema)
        outside = (
            rows.filter(~is_excluded(rows, [(first, last.end)])) for rows in vars(past).values()
        )
        rows = sampler.carry(
            SampledRows(*outside), from_file, empty_sample(schema), state.exclusions
        )
        sample_state = _with_file(load_sample_state(state, cache, seeded.seed), state, counts, last)
        stem_of = partial(paths.registered_sample, state.versions.count + 1)
        samples = rows.save(cache, stem_of, sample_state)
        version = publish(cache, state.versions, model, fit, samples, from_file.traffic)
        if version.objection:
            raise FitError("the model gives scores that are not finite, so it is not registered")
        clock = ingest.clock if state.progress.last_plan else None
        reason = (
            f"registered from {source}: {fit.rows:,} rows; the stream goes on from {iso(last.end)}"
        )
        entry = Registered(
            version,
            settings,
            last,
            max(last.end, clock or last.end),
            reason,
            first,
            stakes=stakes,
        )
        if logs.commits.try_append(entry):
            break
    if staged.traced:
        logs.append(Ingested(traced=sorted(staged.traced)))
    return version.number


def _stakes(config: Config, model: Model, staged: StagedRows) -> Stakes | None:
    found = None
    for rows in staged.tables() if config.decision.review else ():
        own = review.stakes_of(config.decision, model.score_rows(rows), np.asarray(rows["amount"]))
        found = review.pooled(found or Stakes(), own, config.decision)
    return found


def _check_secret(logs: StoreLogs, secret: bytes) -> None:
    if logs.commits.refresh().secret not in (b"", secret):
        raise StreamtrainError("the trainer began the store while the fit ran: run it again")


def _windows(staged: StagedRows, schedule: Schedule) -> tuple[Counter[int], Window]:
    """The file's rows by their windows' starts, and its last window."""
    counts: Counter[int] = Counter()
    for rows in staged.tables():
        starts, sizes = np.unique(window_starts(rows, schedule.size), return_counts=True)
        counts.update(dict(zip(starts.tolist(), sizes.tolist(), strict=True)))
    latest = (start for start in sorted(counts, reverse=True) for _ in range(counts[start]))
    return counts, schedule.window(min(islice(latest, _ROWS_THAT_DECIDE)))


def _with_file(
    past: SampleState, state: CommitState, counts: Counter[int], last: Window
) -> SampleState:
    """The samples gain the file's windows. The stream skips earlier ones that it has not taken."""
    first, size, silences = min(counts), last.end - last.start, past.silences
    for start in sorted(start for start in counts if start <= last.start):
        silences = after_window(silences, Window(start, start + size, 0), counts[start])
    if past.silences.through and past.silences.through > last.end:
        later = [(max(a, last.end), b) for a, b in past.silences.spans if b > last.end]
        silences = msgspec.structs.replace(past.silences, spans=longest([*silences.spans, *later]))
    before, through = ((Cutoff(start, EVERY_ENTRY),) for start in (first - 1, last.start))
    marked = past.marking(RowRange(state.progress.taken, before), False).marking(
        RowRange(before, through), True
    )
    as_of = msgspec.structs.replace(past.as_of, taken=(*through, *past.as_of.taken))
    if not state.progress.last_plan:
        as_of = Moment(as_of.taken, last.end, EVERY_ENTRY)
    return msgspec.structs.replace(marked, as_of=as_of, silences=silences)


def _sample(
    config: Config, model: Model, staged: StagedRows, last: Window, state: SampleState
) -> tuple[WindowSampler, SampledRows]:
    schema = Schema.of(config)

    def scored(rows: pa.Table) -> pa.Table:
        rows = conformed(with_segments(distinct_rows(rows), schema), schema.for_samples())
        rows = with_column(rows, "is_repeat", np.zeros(len(rows), bool))
        rows = with_column(rows, "score", score_column(model.score_rows(rows)))
        return with_column(rows, "excluded", is_excluded(rows, [(last.end, NEVER)]))

    mean = None
    if config.task == "binary":
        negatives = [model.score_rows(rows)[labels(rows) == 0] for rows in staged.tables()]
        mean = float(np.concatenate(negatives).sum(dtype=float)) / max(sum(map(len, negatives)), 1)
    capacity, by_label = PolicySpec.of(config).capacity, config.task != "regression"
    sampler = WindowSampler(
        Sampler(last, state.seed, capacity, by_label, silences=state.silences.spans),
        NEVER,
        mean or None,
    )
    return sampler, sampler.sample_of(map(scored, staged.tables()))
