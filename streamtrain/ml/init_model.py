"""The model that a fit continues, from whatever `init_model` was given as."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import xgboost

from streamtrain.boosting.trees import kind_of
from streamtrain.boosting.warm_start import without_names
from streamtrain.errors import ConfigError
from streamtrain.ml.layout import Layout
from streamtrain.ml.models import XGBoostModel, XGBoostRegressionModel
from streamtrain.records.encoding import CategoryCodes
from streamtrain.registry.export import read_exported


@dataclass(frozen=True)
class InitModel:
    booster: xgboost.Booster
    names: tuple[str, ...] | None = None
    """The names of the booster's features, if it was trained on named columns."""
    categories: dict[str, CategoryCodes] | None = None

    def laid_over(self, layout: Layout) -> Layout:
        """The layout with the parent's category codes, which are those that its trees know."""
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
    names = names or given.feature_names
    return InitModel(without_names(given), tuple(names) if names else None, categories)
