"""Hands a batch fit to the stream: the model, a reservoir of its rows, and where to start."""

from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import islice

import msgspec
import numpy as np
import pyarrow as pa

from connectors.errors import StreamtrainError, UsageError
from streamtrain.batch.admission import Admission, judge
from streamtrain.batch.file_activity import history_of
from streamtrain.batch.staging import StagedRows
from streamtrain.boosting.model import Model
from streamtrain.config.settings import Config
from streamtrain.decisions import review
from streamtrain.errors import FitError
from streamtrain.features.aggregates.publisher import Publisher
from streamtrain.labels.join import distinct_rows
from streamtrain.learning import gate
from streamtrain.learning.sampling.ages import after_window, longest
from streamtrain.learning.sampling.reservoir import Sampler, empty_sample
from streamtrain.learning.sampling.window import SampledRows, WindowSampler, load_sample_state
from streamtrain.learning.scan import score_column
from streamtrain.learning.schedule import Schedule
from streamtrain.learning.specs import PolicySpec
from streamtrain.records.encoding import GivenOut
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import sample_schema_of
from streamtrain.records.spans import is_excluded
from streamtrain.records.tables import conformed, labels, window_starts, with_column, with_segments
from streamtrain.records.times import NEVER, iso
from streamtrain.registry.models import ArtifactCache
from streamtrain.registry.publishing import publish
from streamtrain.store import paths
from streamtrain.store.authors import author
from streamtrain.store.backends import open_store
from streamtrain.store.commits.entries import (
    FileEnd,
    Fit,
    Registered,
    Samples,
    TrainerStarted,
    Version,
    Window,
)
from streamtrain.store.commits.log import CommitState
from streamtrain.store.commits.measurements import Stakes
from streamtrain.store.cutoffs import EVERY_ENTRY, Cutoff, Moment, RowRange
from streamtrain.store.ingest_log import Ingested
from streamtrain.store.logs import StoreLogs
from streamtrain.store.samples import SampleState
from streamtrain.store.workers import Workers

# A few stray times must not make the stream skip a year. As for the stream clock, three decide.
_ROWS_THAT_DECIDE = 3
_NO_HANDOVER = "the trainer takes nothing from the file, and skips no row for it"


def check_store(config: Config, records: RecordFile) -> tuple[CommitState, GivenOut]:
    """Gives the store's state, and the category codes that its versions have used."""
    if records.file.format == "libsvm":
        raise UsageError(
            "--register: LIBSVM has no times, so the trainer could not go on from it; give a table"
        )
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
    force: bool = False,
) -> tuple[Admission, str]:
    """Gives the new version, and what the stream does with the file. A trainer may be running.

    `force` overrules the gate, but neither a pause, a pin nor manual promotion.
    """
    registration = _Registration(config, model, staged, secret)
    logs, cache = registration.logs, registration.cache
    result = judge(model, config, logs.commits.state, cache)
    if force and result.objection:
        result = gate.GateResult(f"{result.reason}; --force overruled it", None, result.comparison)
    logs.store.ensure()
    # First, so that the version is never live without it.
    if config.schema.entities and not result.objection:
        registration.hand_over_activity()
    while True:
        state = registration.checked_state()
        samples = state.samples if result.objection else registration.samples(state)
        control = gate.withholding(config, state.versions)
        version = publish(
            cache,
            state.versions,
            model,
            fit,
            samples,
            registration.from_file.traffic,
            is_withheld=control is not None,
            comparison=result.comparison,
            objection=result.objection,
        )
        if version.objection == "not_finite":
            raise FitError("the model gives scores that are not finite, so it is not registered")
        admission = Admission.of(version, result, control)
        handover = _NO_HANDOVER if version.objection else registration.handover(state)
        reason = admission.reason(f"registered from {source}: {fit.rows:,} rows; {handover}")
        if logs.commits.try_append(registration.entry(version, reason, state)):
            break
    if staged.traced:
        logs.append(Ingested(traced=sorted(staged.traced)))
    return admission, handover


class _Registration:
    """The parts of a `Registered` entry. Those that take a state are made anew if it goes stale."""

    def __init__(self, config: Config, model: Model, staged: StagedRows, secret: bytes) -> None:
        self._config = config
        self._staged = staged
        self._settings = msgspec.structs.replace(TrainerStarted.of(config), secret=secret)
        self.logs = StoreLogs(open_store(config.store))
        self.cache = ArtifactCache(self.logs.store)
        self._counts, self._last = _windows(staged, Schedule.of(config.window))
        self._until = staged.latest[self._last.start] + 1
        self._stakes = _stakes(config, model, staged)

        state = self.logs.commits.state
        self._row_schema = self.cache.row_schema(self._settings.schema, state)
        seeded = self._sample_state(state, config.training.seed)
        self._sampler, rows = _sample(config, model, staged, self._last, seeded)
        schema = sample_schema_of(self._row_schema)
        self.from_file = SampledRows(*(conformed(table, schema) for table in vars(rows).values()))

    def hand_over_activity(self) -> None:
        secret = self._settings.secret
        _check_secret(self.logs, secret)
        workers = Workers(self.logs.store, self._settings.window_size, self._row_schema)
        publisher = Publisher(self._config, self.logs, workers, secret=secret)
        history = partial(history_of, [self._staged], self._row_schema)
        publisher.add_history(history, self._until, replaces=False)

    def checked_state(self) -> CommitState:
        self.logs.refresh()
        self.logs.check_settings(self._settings, None)
        if self._config.schema.entities:
            _check_secret(self.logs, self._settings.secret)
        state = self.logs.commits.state
        if state.erasures.requests != self._staged.door.requests:
            raise StreamtrainError("records were erased while the fit ran: run it again")
        return state

    def samples(self, state: CommitState) -> Samples:
        """The file's rows take the place of the stream's for the time that it covers."""
        schema = sample_schema_of(self._row_schema)
        covered = [(min(self._counts), self._until)]
        past = SampledRows.load(state, self.cache, schema)
        outside = SampledRows(*(t.filter(~is_excluded(t, covered)) for t in vars(past).values()))
        # No version has learned the holdout, so the gate can go on judging by it.
        rows = self._sampler.carry(
            replace(outside, holdout=empty_sample(schema)),
            replace(self.from_file, holdout=outside.holdout),
            empty_sample(schema),
            state.exclusions,
        )
        stem_of = partial(paths.registered_sample, state.versions.count + 1)
        return rows.save(self.cache, stem_of, self._sample_state(state, self._sampler.sampler.seed))

    def handover(self, state: CommitState) -> str:
        until = max(self._until, state.progress.registered_until)
        return f"the trainer goes on after {iso(until - 1)}, and skips the rows up to then"

    def entry(self, version: Version, reason: str, state: CommitState) -> Registered:
        last = self._last
        clock = self.logs.ingest.state.clock if state.progress.last_plan else None
        end = FileEnd(self._until, self._staged.window_rows[last.start])
        # The bar for reviews is set by this model's scores, which another live one does not give.
        sets_the_bar = version.promoted or not (state.live or version.objection)
        return Registered(
            version,
            self._settings,
            last,
            at=max(self._until, clock or self._until),
            reason=reason,
            first=min(self._counts),
            stakes=self._stakes if sets_the_bar else None,
            end=end if end.time < last.end else None,
            by=author(),
        )

    def _sample_state(self, state: CommitState, seed: int) -> SampleState:
        past = load_sample_state(state, self.cache, seed)
        return _with_file(past, state, self._counts, self._last, self._until)


def _stakes(config: Config, model: Model, staged: StagedRows) -> Stakes | None:
    found = None
    for rows in staged.tables() if config.decision.review else ():
        own = review.stakes_of(config.decision, model.score_rows(rows), np.asarray(rows["amount"]))
        found = review.pooled(found or Stakes(), own, config.decision)
    return found


def _check_secret(logs: StoreLogs, secret: bytes) -> None:
    if logs.commits.refresh().secret not in (b"", secret):
        raise StreamtrainError("a trainer created the store while the fit ran: run the fit again")


def _windows(staged: StagedRows, schedule: Schedule) -> tuple[Counter[int], Window]:
    """The file's rows by their windows' starts, and its last window."""
    counts: Counter[int] = Counter()
    for rows in staged.tables():
        starts, sizes = np.unique(window_starts(rows, schedule.size), return_counts=True)
        counts.update(dict(zip(starts.tolist(), sizes.tolist(), strict=True)))
    latest = (start for start in sorted(counts, reverse=True) for _ in range(counts[start]))
    return counts, schedule.window(min(islice(latest, _ROWS_THAT_DECIDE)))


def _with_file(
    past: SampleState, state: CommitState, counts: Counter[int], last: Window, until: int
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
        as_of = Moment(as_of.taken, until, EVERY_ENTRY)
    return msgspec.structs.replace(marked, as_of=as_of, silences=silences)


def _sample(
    config: Config, model: Model, staged: StagedRows, last: Window, state: SampleState
) -> tuple[WindowSampler, SampledRows]:
    schema = Schema.of(config)

    def scored(rows: pa.Table) -> pa.Table:
        rows = conformed(with_segments(distinct_rows(rows), schema), sample_schema_of(schema))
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
