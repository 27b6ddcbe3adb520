"""The model that a fit continues, from whatever `init_model` was given as."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import xgboost

from streamtrain.boosting.parameters import Parameters
from streamtrain.boosting.trees import (
    booster_bytes,
    intercepts_of,
    kind_of,
    load_booster,
    objective_of,
)
from streamtrain.errors import ConfigError
from streamtrain.ml.layout import Layout
from streamtrain.ml.models import XGBoostModel, XGBoostRegressionModel
from streamtrain.records.encoding import CategoryCodes
from streamtrain.registry.export import read_exported


@dataclass(frozen=True)
class InitModel:
    booster: xgboost.Booster
    names: tuple[str, ...] | None = None
    """Of its features, if it was trained on named columns."""
    categories: dict[str, CategoryCodes] | None = None

    def inherited(self) -> Parameters:
        """What a warm fit takes from its parent unless it is told otherwise."""
        classes = len(intercepts_of(self.booster))
        dart = {"booster": "dart"} if kind_of(self.booster) == "dart" else {}
        return (
            {"objective": objective_of(self.booster)}
            | dart
            | ({"num_class": classes} if classes > 1 else {})
        )

    def check(self, parameters: Parameters, width: int) -> None:
        for name, value in ({"booster": "gbtree"} | self.inherited()).items():
            if parameters.get(name, value) != value:
                raise ConfigError(f"{name}: init_model has {value}; use the same")
        if self.booster.num_features() != width:
            raise ConfigError(
                f"init_model has {self.booster.num_features()} features and the data {width}: "
                "give the same features in the same order"
            )

    def laid_over(self, layout: Layout) -> Layout:
        """The parent's trees know categories by its own codes."""
        if self.names and not layout.is_packed and layout.columns != self.names:
            raise ConfigError(f"features_col: give init_model's, in order: {', '.join(self.names)}")
        if layout.is_packed:
            return layout
        if uncoded := sorted(layout.categories.keys() - (self.categories or {}).keys()):
            raise ConfigError(
                f"init_model has no codes for the text column {uncoded[0]}: give numbers"
            )
        return msgspec.structs.replace(layout, categories=self.categories or {})


def read_init_model(given: object) -> InitModel | None:
    if given is None:
        return None
    if isinstance(given, str | Path) and Path(given).is_dir():
        given = XGBoostRegressionModel.load(str(given))  # either kind has the same parts
    if isinstance(given, XGBoostModel):
        layout = given.layout
        return InitModel(
            given.get_booster(), None if layout.is_packed else layout.names, layout.categories
        )
    names: Sequence[str] | None = None
    categories = None
    if isinstance(given, str | Path):
        given, encoding = read_exported(Path(given), "init_model")
        if encoding:
            names, categories = encoding.schema.features, encoding.categories
    if not isinstance(given, xgboost.Booster) or kind_of(given) == "gblinear":
        raise ConfigError("init_model: give a fitted tree model, a Booster or the path of either")
    booster = load_booster(booster_bytes(given))
    # Our matrices have no names, and XGBoost refuses to continue a booster that expects them.
    names, booster.feature_names = names or booster.feature_names, None
    booster.feature_types = [
        kind if kind == "c" else "q" for kind in booster.feature_types or ()
    ] or None
    return InitModel(booster, tuple(names) if names else None, categories)
