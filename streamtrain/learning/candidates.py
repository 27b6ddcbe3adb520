"""Turns the choice to fit into a version: fitted, gated, profiled and stored."""

import time
from concurrent.futures import Future
from dataclasses import dataclass, replace

import msgspec
import pyarrow as pa

from streamtrain.boosting.binning import with_coarse_bins
from streamtrain.boosting.engines.contract import FitJob
from streamtrain.boosting.engines.local import LocalEngine
from streamtrain.boosting.model import Model
from streamtrain.boosting.rows import TrainingRows
from streamtrain.boosting.warm_start import check_continuation
from streamtrain.errors import FitError
from streamtrain.labels.delays import DelayModel
from streamtrain.labels.weights import purities, weights_in_a_fit
from streamtrain.learning import gate
from streamtrain.learning.cold_fit import ColdFit
from streamtrain.learning.column_choice import (
    EARLY_TRIALS,
    TRIAL_ROWS,
    choose_columns,
    windows_with,
    with_presets,
)
from streamtrain.learning.incumbent import LEAST_TO_ADD, LEAST_TO_REPLACE, Incumbent, with_rounds
from streamtrain.learning.learner import Learner
from streamtrain.learning.policy import FitChoice, scarce_examples
from streamtrain.learning.sampling.reservoir import Sampler
from streamtrain.learning.sampling.window import SampledRows
from streamtrain.learning.sightings import Sightings
from streamtrain.learning.specs import FitSpec
from streamtrain.records.encoding import Encoding
from streamtrain.records.keys import hash_text
from streamtrain.records.schema import Schema
from streamtrain.records.tables import Floats
from streamtrain.registry.publishing import publish
from streamtrain.store.commits.entries import Fit, Samples, Version
from streamtrain.store.commits.log import CommitState

_WITHHELD = {
    "paused": "not promoted, since promotion is paused",
    "pinned": "not promoted, since a rollback pins the live version",
    "manual": "it waits for `streamtrain promote`",
}


@dataclass(frozen=True)
class Candidate:
    learner: Learner
    state: CommitState
    sampler: Sampler
    delays: DelayModel
    rows: SampledRows

    def choosing_columns(self, choice: FitChoice) -> FitChoice:
        """A cold fit takes the columns that help. A change of mind makes a warm fit a cold one."""
        policy = self.learner.policy
        reservoir = self.rows.reservoir
        size = self.learner.workers.window_size
        schema = Schema.of(policy.config)
        parent = self.state.versions.parent
        if choice.fit_spec is None or not schema.entities:
            return choice
        is_cold = choice.fit_spec.mode == "cold"
        windows = (len(windows_with(reservoir, schema, entity, size)) for entity in schema.entities)
        if not (is_cold or (policy.is_guarded and any(count in EARLY_TRIALS for count in windows))):
            return choice
        in_use = with_presets(parent.families) if parent else set()
        with self.learner.training_cpu.counting():
            rows, weights = self._draw(replace(policy.spec.cold, rows=TRIAL_ROWS), None)
            encoding = Encoding.following(None, schema).learn(rows, cold=True)
            tried = choose_columns(rows, weights, encoding, size, in_use)
        if is_cold:
            reason = "; ".join(filter(None, (choice.reason, tried.reason)))
            return replace(choice, reason=reason, columns=tried.columns)
        names = with_presets(schema.remembering(tried.columns).families_used)
        if not tried.reason or (parent and in_use == names):
            return choice
        return FitChoice(
            f"cold refit: {tried.reason}", policy.spec.cold, "change", 0, tried.columns
        )

    def train(self, choice: FitChoice, samples: Future[Samples]) -> tuple[Version | None, str]:
        """The version, if the choice is to fit, and what became of it."""
        if choice.fit_spec is None:
            return None, ""
        with self.learner.training_cpu.counting():
            try:
                model, fit = self._fit(choice, choice.fit_spec)
                model, fit, contest = self._beside_an_import(choice, choice.fit_spec, model, fit)
            except FitError as error:
                return None, f"the fit failed, and the rows are kept for the next: {error}"
            result = contest if contest.objection else contest.followed_by(self._gate(model))
        rows, versions = self.rows, self.state.versions
        control = gate.withholding(self.learner.policy.config, versions)
        withheld = _WITHHELD[control] if control else ""
        version = publish(
            self.learner.cache,
            versions,
            model,
            fit,
            samples.result(),
            rows.traffic or rows.reservoir,
            is_withheld=bool(withheld),
            comparison=result.comparison,
            objection=result.objection,
            trained_at=self.sampler.window.matures,
        )
        if version.objection:
            return version, gate.NOT_FINITE if version.objection == "not_finite" else result.reason
        return version, "; ".join(filter(None, (result.reason, withheld)))

    def _fit(self, choice: FitChoice, spec: FitSpec) -> tuple[Model, Fit]:
        learner, parent, kept = self.learner, self.state.versions.parent, choice.kept_rounds
        older = learner.cache.model(parent)
        columns = older.encoding.schema.remembered if older and kept else choice.columns
        schema = Schema.of(learner.policy.config).remembering(columns)
        encoding = Encoding.following(older.encoding if older else None, schema)
        given_out = learner.cache.codes_given_out(self.state)
        encoding = encoding.learn(self.rows.reservoir, not (older and kept), given_out)
        drawn, weights = self._draw(spec, older)
        job = self._job(choice, spec, encoding, drawn, weights)

        began = time.perf_counter()
        model = Model(learner.engine.fit(job), encoding)
        seconds = time.perf_counter() - began

        if job.start is not None:
            check_continuation(job.start, model.booster, job.parameters["num_round"])
        return model, Fit(
            mode=spec.mode,
            cause=choice.cause,
            engine=learner.engine.name,
            rounds=model.rounds,
            kept_rounds=kept,
            cold_rounds=parent.fit.cold_rounds if parent and kept else model.rounds,
            trees=model.rounds * job.parameters.get("num_class", 1),
            rows=drawn.num_rows,
            seconds=round(seconds, 3),
            parameters=job.parameters,
            cold_examples=parent.fit.cold_examples if parent and kept else self._examples,
            continues_import=bool(parent and kept and parent.fit.stands_on_import),
        )

    @property
    def _examples(self) -> int | None:
        return scarce_examples(self.rows.reservoir, self.learner.policy.config.task)

    def _job(
        self, choice: FitChoice, spec: FitSpec, encoding: Encoding, drawn: pa.Table, weights: Floats
    ) -> FitJob:
        config = self.learner.policy.config
        older = self.learner.cache.model(self.state.versions.parent)
        # XGBoost's round counter restarts with each fit, so one seed would repeat its samples.
        seed = hash_text(f"{config.training.seed} {self.sampler.window.start}") % 2**31
        parameters = spec.parameters | {"seed": seed}
        seen = Sightings.of([self.rows.reservoir], encoding, config.window)
        rows = seen.as_served(TrainingRows.of(drawn, encoding, weights), drawn)
        if older and choice.kept_rounds:
            parameters = with_coarse_bins(parameters) if encoding.schema.remembered else parameters
            return FitJob(rows, parameters, older.booster[: choice.kept_rounds])
        cold = ColdFit.of(rows, encoding.schema, parameters, self._examples)
        return FitJob(cold.binned(rows), cold.parameters)

    def _beside_an_import(
        self, choice: FitChoice, spec: FitSpec, model: Model, fit: Fit
    ) -> tuple[Model, Fit, gate.GateResult]:
        """Until a trial is won, a cold fit stays out, and a warm one keeps what is harmless."""
        learner, version = self.learner, self.state.versions.live
        live = learner.cache.model(version)
        if not (learner.policy.is_guarded and version and live and version.fit.stands_on_import):
            return model, fit, gate.GateResult("")
        drawn = self._draw(replace(learner.policy.spec.cold, rows=TRIAL_ROWS), None)
        imported = with_rounds(live, version.fit.cold_rounds)
        incumbent = Incumbent(imported, *drawn, learner.workers.window_size)
        is_on_it = fit.continues_import
        rounds = incumbent.harmless_rounds(model, fit.kept_rounds) if is_on_it else 0
        if rounds == model.rounds:
            return model, fit, gate.GateResult("")

        def fitted(rows: pa.Table, weights: Floats) -> Model:
            # A growing tail has seen the later rows already.
            own = replace(choice, kept_rounds=min(choice.kept_rounds, fit.cold_rounds))
            job = self._job(own, spec, model.encoding, rows, weights)
            return Model(LocalEngine().fit(job), model.encoding)

        trial = incumbent.trial(fitted, LEAST_TO_ADD if is_on_it else LEAST_TO_REPLACE)
        if trial.is_won:
            return model, fit, gate.GateResult(f"it beats the imported model: {trial.reason}")
        reason = f"the imported model stands until it is beaten: {trial.reason}"
        # An import that has met no traffic goes on even with no new round, to get its profile.
        if rounds <= fit.kept_rounds and (live.profile or not is_on_it):
            return model, fit, gate.GateResult(reason, "incumbent")
        reason += f"; so only {rounds - fit.kept_rounds} new rounds are kept"
        shorter = msgspec.structs.replace(fit, rounds=rounds, trees=rounds)
        return with_rounds(model, rounds), shorter, gate.GateResult(reason)

    def _draw(self, spec: FitSpec, parent: Model | None) -> tuple[pa.Table, Floats]:
        """Rows and their weights, which make up for the labels that are still on their way."""
        reservoir, now = self.rows.reservoir, self.sampler.window.start
        seed = self.learner.policy.config.training.seed
        known = self.delays.completeness_of(reservoir, now)
        weights = weights_in_a_fit(reservoir, known)
        drawn, weights = self.sampler.draw(reservoir, spec.rows, spec.decay, seed, weights)
        if parent and (known := self.delays.completeness_of(drawn, now)):
            weights *= purities(drawn, known, parent.score_rows)
        return drawn, weights

    def _gate(self, model: Model) -> gate.GateResult:
        baseline = gate.baseline_of(self.state.versions, self.learner.cache)
        known = self.delays.completeness()
        return gate.check(model, baseline, self.rows, self.learner.policy, known)
