"""What a warm fit takes from its parent, and must have in common with it."""

import xgboost

from streamtrain.boosting import trees
from streamtrain.boosting.parameters import Parameters
from streamtrain.boosting.ubj import Trees
from streamtrain.errors import FitError


def without_names(parent: xgboost.Booster) -> xgboost.Booster:
    """A copy. Our matrices have no names, and XGBoost will not continue a booster that has them."""
    booster = trees.load_booster(trees.booster_bytes(parent))
    kinds = [kind if kind == "c" else "q" for kind in booster.feature_types or ()]
    booster.feature_names, booster.feature_types = None, kinds or None
    return booster


def with_fresh_seed(parameters: Parameters, parent: xgboost.Booster | None) -> Parameters:
    """XGBoost's round counter restarts with each fit, so chained fits would repeat samples."""
    rounds = trees.rounds_of(parent)
    return parameters | {"seed": parameters.get("seed", 0) + rounds} if rounds else parameters


def inherited(parent: xgboost.Booster | None) -> Parameters:
    """The parameters that a fit takes from its parent unless it is given others."""
    if parent is None:
        return {}
    classes = len(trees.intercepts_of(parent))
    found = {"objective": trees.objective_of(parent)} | (
        {"booster": "dart"} if trees.kind_of(parent) == "dart" else {}
    )
    return found | ({"num_class": classes} if classes > 1 else {})


def check_continuation(start: xgboost.Booster, child: xgboost.Booster, new_rounds: int) -> None:
    """Several ways of warm-starting XGBoost start cold without a word, so none is trusted."""
    expected = start.num_boosted_rounds() + new_rounds
    if child.num_boosted_rounds() != expected:
        raise FitError(f"a warm fit gave {child.num_boosted_rounds()} rounds, not {expected}")
    if trees.intercepts_of(start) != trees.intercepts_of(child):
        raise FitError("a warm fit changed its parent's intercept")
    if not Trees.of(trees.booster_bytes(child)).trees.startswith(
        Trees.of(trees.booster_bytes(start)).trees
    ):
        raise FitError("a warm fit changed its parent's trees")
