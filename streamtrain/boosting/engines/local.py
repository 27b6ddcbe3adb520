"""The `local` engine: XGBoost in this process."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

import xgboost

from streamtrain.boosting.engines.contract import FitJob
from streamtrain.boosting.engines.stepwise import StepRunner, StepwiseFit
from streamtrain.boosting.fit_step import FitStep
from streamtrain.boosting.parameters import booster_parameters
from streamtrain.boosting.rows import TrainingRows
from streamtrain.boosting.trees import booster_bytes, load_booster, xgboost_errors
from streamtrain.errors import FitError


class _Cancellation(xgboost.callback.TrainingCallback):
    is_wanted = False

    def after_iteration(self, *_: object) -> bool:
        if self.is_wanted:
            raise FitError("the fit was cancelled")
        return False


def fit_step(
    rows: TrainingRows,
    step: FitStep,
    watched: TrainingRows | None,
    callbacks: Sequence[xgboost.callback.TrainingCallback] = (),
) -> tuple[xgboost.Booster, Sequence[float]]:
    parameters = step.parameters
    settings = {"nthread": 1} | booster_parameters(parameters, warm=step.start is not None)
    # The parent must not see the values that stand in for missing ones.
    on_margins = step.missing_as is not None
    # Through bytes, so that the settings of the parent's own fit do not carry over.
    parent = None if step.start is None or on_margins else bytearray(booster_bytes(step.start))
    with xgboost_errors():
        evals = []
        if watched is not None:
            settings |= (
                {"eval_metric": metrics[-1]} if (metrics := parameters.get("eval_metric")) else {}
            )
            evals = [
                (FitStep(parameters, step.start).prepared(watched, on_margins).matrix(), "watched")
            ]
        fitted = xgboost.train(
            settings,
            step.prepared(rows, on_margins).matrix(settings["nthread"]),
            parameters["num_round"],
            evals=evals,
            obj=parameters.get("custom_obj"),
            early_stopping_rounds=parameters["num_early_stopping_rounds"] if evals else None,
            verbose_eval=False,
            xgb_model=parent,
            callbacks=callbacks,
        )
    return step.finished(load_booster(booster_bytes(fitted)), on_margins), ()


class LocalEngine:
    name: ClassVar[str] = "local"
    _cancellation = _Cancellation()

    def cancel(self) -> None:
        self._cancellation.is_wanted = True

    def fit(self, job: FitJob) -> xgboost.Booster:
        self._cancellation = _Cancellation()
        runner = StepRunner(self.name, partial(fit_step, callbacks=[self._cancellation]))
        sets = {name: rows.sample() for name, rows in job.eval_sets.items()}
        return StepwiseFit(runner, replace(job, rows=job.rows.collect(), eval_sets=sets)).run()
