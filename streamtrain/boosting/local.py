"""The `local` engine: XGBoost in this process."""

from typing import ClassVar

import xgboost

from streamtrain.boosting.engine import TrainingRows
from streamtrain.boosting.parameters import Parameters, booster_parameters
from streamtrain.boosting.trees import booster_bytes, load_booster
from streamtrain.errors import ConfigError, FitError


class _Cancellation(xgboost.callback.TrainingCallback):
    is_wanted = False

    def after_iteration(self, *_: object) -> bool:
        if self.is_wanted:
            raise FitError("the fit was cancelled")
        return False


class LocalEngine:
    name: ClassVar[str] = "local"
    _cancellation = _Cancellation()

    def cancel(self) -> None:
        self._cancellation.is_wanted = True

    @staticmethod
    def check(parameters: Parameters) -> None:
        """Refuses what this engine would have to ignore."""
        if parameters.get("num_workers", 1) > 1 or "checkpoint_interval" in parameters:
            raise ConfigError(
                "training.engine: local has no workers or checkpoints; "
                "remove num_workers and checkpoint_interval, or choose xgboost4j"
            )

    def fit(
        self, rows: TrainingRows, parameters: Parameters, start: xgboost.Booster | None
    ) -> xgboost.Booster:
        settings = {"nthread": 1} | booster_parameters(parameters, warm=start is not None)
        self._cancellation = cancellation = _Cancellation()
        try:
            # A QuantileDMatrix would take the parent's margins from binned values, wrongly.
            matrix = xgboost.DMatrix(
                rows.features,
                rows.labels,
                weight=rows.weights,
                feature_types=list(rows.feature_types),
                enable_categorical=True,
                nthread=settings["nthread"],
            )
            # Through bytes, so that the settings of the parent's own fit do not carry over.
            parent = None if start is None else bytearray(booster_bytes(start))
            fitted = xgboost.train(
                settings,
                matrix,
                parameters["num_round"],
                xgb_model=parent,
                callbacks=[cancellation],
            )
        except xgboost.core.XGBoostError as error:
            raise FitError(f"XGBoost refused the fit: {str(error).splitlines()[0]}") from error
        return load_booster(booster_bytes(fitted))
