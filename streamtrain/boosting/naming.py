"""Writes a model's names, types and categories into its booster, for stock XGBoost."""

import re
from collections.abc import Iterable

from connectors.errors import UsageError
from streamtrain.boosting.booster_json import BoosterJson, Categories
from streamtrain.boosting.foreign import codes_in_order
from streamtrain.boosting.model import Model
from streamtrain.records.encoding import Encoding

_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII)


def unnameable(features: Iterable[str]) -> list[str]:
    return [name for name in features if re.search(r"[][<]", name)]


def with_names(model: Model) -> Model:
    """XGBoost codes a category by its place in a list, so the trees are recoded to match."""
    schema, document = model.encoding.schema, BoosterJson(model.booster)
    if unfit := unnameable(schema.features):
        raise UsageError(f"--named: XGBoost takes no [, ] or < in a name, as in {unfit[0]}")
    listed: dict[int, Categories] = {}
    old_codes, categories = {}, {}
    for name, field in model.encoding.categories.items():
        # A frame has such categories as integers, and XGBoost will not match those with text.
        are_numbers = all(map(_WHOLE_NUMBER.fullmatch, field.codes))
        listed[column := schema.features.index(name)] = in_order = (
            sorted(map(int, field.codes)) if are_numbers else sorted(field.codes)
        )
        categories[name] = codes_in_order(list(map(str, in_order)))
        old_codes[column] = {new: field.codes[str(c)] for new, c in enumerate(in_order)}
    document.recode(old_codes)
    document.set_categories(listed, len(schema.features))
    kinds = ["c" if name in categories else "float" for name in schema.features]
    document.learner |= {"feature_names": list(schema.features), "feature_types": kinds}
    if (missing := model.encoding.missing) is not None:
        document.learner["attributes"]["missing"] = repr(missing)
    return Model(document.booster(), Encoding(schema, categories, missing))
