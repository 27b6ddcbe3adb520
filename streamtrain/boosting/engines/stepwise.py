"""A fit as a sequence of warm-started steps, above the engines. A plain fit is one step.

Checkpoints, BoostKit's sampling strategies and its loss limit all come down to where the steps
end, and to each one's rows and gamma.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import xgboost

from streamtrain.boosting.engines.contract import FitJob, Rows
from streamtrain.boosting.fit_step import FitStep
from streamtrain.boosting.judge import Judge
from streamtrain.boosting.settling import settle_parameters
from streamtrain.boosting.subsampling import choose_rate
from streamtrain.boosting.trees import booster_bytes, load_booster, rounds_of
from streamtrain.boosting.ubj import Trees
from streamtrain.errors import ConfigError
from streamtrain.store.checkpoints import Checkpoints

_GOSS_SHARE = 0.3
_LOSS_LIMIT_STEPS = 10
_ROUNDS_BETWEEN_LOOKS = 50


@dataclass(frozen=True)
class StepRunner:
    engine: str
    fit: Callable[[Any, FitStep, Any], tuple[xgboost.Booster, Sequence[float]]]
    """Takes rows, a step and perhaps rows to stop early on. Gives JVM custom_eval values too."""
    watches: bool = True
    continues: bool = True


class StepwiseFit:
    def __init__(self, runner: StepRunner, job: FitJob) -> None:
        self.runner, self.rows, self.start = runner, job.rows, job.start
        self.parameters = settle_parameters(job.parameters, warm=job.start is not None)
        self.eval_sets, self.summary, self.checkpoints = job.eval_sets, job.summary, None
        if path := job.checkpoint_path:
            parent = b"" if job.start is None else booster_bytes(job.start)
            fit = (job.fingerprint, self.parameters, job.rows.feature_types, runner.engine)
            self.checkpoints = Checkpoints.of(path, parent, xgboost.__version__, *fit)

    def run(self) -> xgboost.Booster:
        self._split_off_a_test_set()
        sets = {name: rows.sample() for name, rows in self.eval_sets.items()}
        judge = Judge(sets, self.parameters, self.start, self.summary)
        if self.parameters["auto_subsample"]:
            rate = choose_rate(self._trial, self.rows.sample(), self.parameters, self.start)
            self.parameters, self.summary.subsample = self.parameters | {"subsample": rate}, rate
        kept, resumed = rounds_of(self.start), self.checkpoints and self.checkpoints.latest()
        booster, ends = load_booster(resumed) if resumed else self.start, self._step_ends()
        for before, (done, end) in zip([0, *ends], pairwise(ends), strict=False):
            if booster is not None:
                judge.catch_up(booster)
            if rounds_of(booster) - kept > done:
                continue
            if (best := judge.best_round()) and best[1]:
                break
            step = self._step(booster, done, end, kept + before)
            booster, custom = self.runner.fit(self.rows, step, self._watched(len(ends) == 2))
            judge.catch_up(booster, custom)
            if self.checkpoints and (end == ends[-1] or end % self._checkpoint_interval == 0):
                self.checkpoints.save(rounds_of(booster), booster_bytes(booster))
        assert booster is not None
        judge.catch_up(booster)
        if best := judge.best_round():
            self.summary.best_iteration, booster = best[0], booster[: kept + best[0] + 1]
        return booster

    def _split_off_a_test_set(self) -> None:
        if (share := self.parameters.get("train_test_ratio", 1)) < 1:
            self.rows, test = self.rows.split(share, self.parameters.get("seed", 0))
            self.eval_sets = {"test": test, **self.eval_sets}
        needs_one = self.parameters.get("num_early_stopping_rounds")
        if needs_one and not self.eval_sets:
            raise ConfigError("num_early_stopping_rounds: set eval_sets or train_test_ratio too")

    @property
    def _checkpoint_interval(self) -> int:
        given = self.parameters.get("checkpoint_interval", 0)
        return int(given if given > 0 else self.parameters["num_round"])

    @property
    def _stops_itself(self) -> bool:
        """Engines know only XGBoost's own metrics, in their own directions."""
        is_custom = self.parameters.keys() & {"custom_eval", "maximize_evaluation_metrics"}
        has_option = any("@" in metric for metric in self.parameters.get("eval_metric", ()))
        return self.runner.watches and not is_custom and not has_option

    def _watched(self, is_only_step: bool) -> Rows | None:
        stops = (
            is_only_step and self._stops_itself and self.parameters.get("num_early_stopping_rounds")
        )
        is_in_the_jvm = "custom_eval" in self.parameters and not callable(
            self.parameters["custom_eval"]
        )
        return (
            [*self.eval_sets.values()][-1] if self.eval_sets and (stops or is_in_the_jvm) else None
        )

    def _step_ends(self) -> list[int]:
        parameters, total = self.parameters, self.parameters["num_round"]
        lengths = [self._checkpoint_interval]
        if parameters["sampling_strategy"] in ("multiIteration", "gossStyle"):
            lengths.append(parameters["sampling_step"])
        if parameters["min_loss_ratio"]:
            lengths.append(max(1, total // _LOSS_LIMIT_STEPS))
        is_blind = parameters.get("num_early_stopping_rounds") and not self._stops_itself
        if is_blind and self.runner.continues:
            lengths.append(_ROUNDS_BETWEEN_LOOKS)
        return sorted({total, *(end for length in lengths for end in range(0, total, length))})

    def _step(self, booster: xgboost.Booster | None, done: int, end: int, since: int) -> FitStep:
        """`since` is the round at which the step before it began."""
        given, seed = self.parameters, self.parameters.get("seed", 0)
        # XGBoost's round counter restarts with each step, so one seed would repeat its samples.
        parameters = given | {"num_round": end - done} | ({"seed": seed + done} if done else {})
        if given["min_loss_ratio"] and booster is not None and done:
            floor = given["min_loss_ratio"] * _best_gain(booster[since:])
            parameters["gamma"] = max(given.get("gamma", 0), floor)
        if (strategy := given["sampling_strategy"]) in ("eachTree", "eachIteration"):
            return FitStep(parameters, booster)
        by_gradient = strategy == "gossStyle"
        share = parameters.pop("subsample", _GOSS_SHARE)
        draw = 0 if strategy == "allIteration" else done // given["sampling_step"]
        return FitStep(parameters, booster, share, f"{seed} {draw}", by_gradient)

    def _trial(self, share: float) -> xgboost.Booster:
        parameters = self.parameters | {"num_round": self.parameters["auto_k"]}
        return self.runner.fit(self.rows, FitStep(parameters, self.start, share, "trial"), None)[0]


def _best_gain(booster: xgboost.Booster) -> float:
    trees = Trees.of(booster_bytes(booster)).arrays(["left_children", "loss_changes"])
    gains = (np.frombuffer(g, ">f4")[np.frombuffer(left, ">i4") >= 0] for left, g in trees)
    return float(max(found.max(initial=0) for found in gains))
