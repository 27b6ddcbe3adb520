"""Measures each round on the evaluation sets, and decides when to stop early."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import xgboost

from streamtrain.boosting.parameters import Parameters
from streamtrain.boosting.rows import TrainingRows
from streamtrain.boosting.trees import xgboost_errors

_RISING = ("auc", "map", "ndcg", "pre")


@dataclass
class Summary:
    history: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """For each evaluation set and metric, its value after each round that this fit added."""
    best_iteration: int | None = None
    """With early stopping, the last of those rounds that was kept, counted from 0."""
    subsample: float | None = None

    @property
    def validationObjectiveHistory(self) -> list[tuple[str, list[float]]]:
        """As in Scala: each set with its last metric."""
        return [(name, [*metrics.values()][-1]) for name, metrics in self.history.items()]


class Judge:
    """Works on the driver, so that every engine gives the same figures and stops alike."""

    def __init__(
        self,
        sets: Mapping[str, TrainingRows],
        parameters: Parameters,
        start: xgboost.Booster | None,
        summary: Summary,
    ) -> None:
        self.summary, self._parameters = summary, parameters
        summary.history = {name: {} for name in sets}
        self._rounds = 0 if start is None else start.num_boosted_rounds()
        self._matrices = {
            name: replace(
                rows, margins=rows.margins if start is None else rows.predicted_by(start, "margin")
            ).matrix()
            for name, rows in sets.items()
        }

    def catch_up(self, booster: xgboost.Booster, by_the_jvm: Sequence[float] = ()) -> None:
        """`by_the_jvm` are a JVM custom_eval's values for the new rounds, on the last set."""
        while self._matrices and self._rounds < booster.num_boosted_rounds():
            one_round = booster[self._rounds : self._rounds + 1]
            self._rounds += 1
            with xgboost_errors():
                one_round.set_param(
                    [("eval_metric", m) for m in self._parameters.get("eval_metric", ())]
                )
                for name, matrix in self._matrices.items():
                    for metric, value in self._measure(one_round, matrix):
                        self.summary.history[name].setdefault(metric, []).append(value)
                    matrix.set_base_margin(one_round.predict(matrix, output_margin=True))
        if by_the_jvm:
            [*self.summary.history.values()][-1].setdefault("custom", []).extend(by_the_jvm)

    def best_round(self) -> tuple[int, bool] | None:
        """Its position, and whether patience ran out after it. None without early stopping."""
        patience = self._parameters.get("num_early_stopping_rounds")
        if not patience or not (metrics := [*self.summary.history.values()][-1]):
            return None
        metric, values = [*metrics.items()][-1]
        rises = metric.startswith(_RISING) and metric != "mape"
        sign, best = 1 if self._parameters.get("maximize_evaluation_metrics", rises) else -1, 0
        for position, value in enumerate(values):
            if sign * value > sign * values[best]:
                best = position
            if position - best >= patience:
                return best, True
        return best, False

    def _measure(
        self, booster: xgboost.Booster, matrix: xgboost.DMatrix
    ) -> list[tuple[str, float]]:
        pairs = (text.rpartition(":") for text in booster.eval(matrix, "").split("\t")[1:])
        found = [(name.removeprefix("-"), float(value)) for name, _, value in pairs]
        if callable(custom := self._parameters.get("custom_eval")):
            output = booster.predict(matrix, output_margin="custom_obj" in self._parameters)
            name, value = custom(output, matrix)
            found.append((name, float(value)))
        return found
