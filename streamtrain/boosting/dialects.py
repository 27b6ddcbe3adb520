"""Rewrites the model of any XGBoost as ours would have saved it, with the same scores.

Ours cannot be left to load them: it misreads some without a word, and crashes on others.
`make xgboosts` holds this to each XGBoost's own scores.
"""

import json
from contextlib import suppress
from itertools import pairwise, takewhile
from typing import Any

Json = dict[str, Any]

NEWEST = (3, 5)
"""The last XGBoost whose files have been tried. Each since 3.2 has changed them."""
CODES_ATTRIBUTE = "category_codes"
"""A booster's categories by name, where those that XGBoost lists for it will not do."""
INT64_CATEGORIES = 15
"""In XGBoost's own numbering of the types that categories may have."""

_DELETED = 2**31 - 1  # a pruned node's column
_UNSIGNED_BITS = {12: 16, 14: 32}  # by XGBoost's numbers for the types of categories
# Ours needs these where others leave them out. They only steer training.
_OBJECTIVE_SETTINGS = {
    "reg_loss_param": {"scale_pos_weight": "1"},
    "poisson_regression_param": {"max_delta_step": "0.7"},
}


class Unreadable(Exception):
    """Its message ends a sentence that starts with the model, and gives the remedy."""


def in_our_dialect(document: Json, num_parallel_tree: int | None = None) -> Json:
    """Changes `document` in place. `num_parallel_tree` is for a file that does not say."""
    release, learner = tuple(document["version"][:2]), document["learner"]
    if release > NEWEST:
        raise Unreadable(
            f"was saved by XGBoost {release[0]}.{release[1]}, whose files may be misread; "
            f"train it with {NEWEST[0]}.{NEWEST[1]} or earlier, or upgrade streamtrain"
        )
    learner["objective"] = _OBJECTIVE_SETTINGS | learner["objective"]
    outer = learner["gradient_booster"]
    if outer["name"] != "gblinear":
        model = outer.get("gbtree", outer)["model"]
        for tree in model["trees"]:
            # XGBoost 1.0 does not count them.
            tree["tree_param"].setdefault("num_deleted", str(tree["split_indices"].count(_DELETED)))
        _mark_rounds(model, learner["attributes"], num_parallel_tree)
        _respell_categories(model, learner, is_whole=release >= (3, 4))
        weights = model.pop("weight_drop", None) or outer.pop("weight_drop", [])
        if weights:
            weights += [1.0] * (len(model["trees"]) - len(weights))
        weights = _split_vector_leaves(model, weights)
        # From 3.3 on DART is saved as gbtree, with weights that ours would pass over.
        plain = {"name": "gbtree", "model": model}
        dart = {"name": "dart", "gbtree": plain, "weight_drop": weights}
        learner["gradient_booster"] = dart if weights else plain
    # Ours warns of old files, and this is one no longer.
    return document | {"version": [3, 2, 0]}


def _mark_rounds(model: Json, attributes: Json, given: int | None) -> None:
    """Before 1.6 a file does not say how many trees a round has, so `best_iteration` is vague."""
    shape, outputs = model["gbtree_model_param"], model["tree_info"]
    if "num_parallel_tree" in shape or not outputs:
        return
    each = len(outputs) // (max(outputs) + 1)
    best = int(attributes.get("best_iteration", -1)) + 1
    wrapper = json.loads(attributes.get("scikit_learn", "{}"))
    # Python's, R's, and that of scikit-learn's classes.
    limit = (
        attributes.get("best_ntree_limit")
        or attributes.get("best_ntreelimit")
        or wrapper.get("best_ntree_limit")
    )
    possible = [n for n in range(1, each // max(best, 1) + 1) if each % n == 0]
    if max(outputs):
        size = len(list(takewhile(lambda output: output == 0, outputs)))
    elif not best or len(possible) < 2:
        size = 1
    else:
        size = int(limit) // best if limit else given or 0
        if size not in possible:
            raise Unreadable(
                "stopped early, and its XGBoost did not save how many trees a round has; give its "
                'num_parallel_tree in a .schema.json beside it: {"num_parallel_tree": 1} '
                "unless you set another"
            )
    shape["num_parallel_tree"] = str(size)


def _respell_categories(model: Json, learner: Json, is_whole: bool) -> None:
    """`is_whole` if its XGBoost keeps text that is not ASCII, which ours cannot hold."""
    codes, names = {}, learner.get("feature_names")
    for column, kept in enumerate(model.get("cats", {}).get("enc", ())):
        if bits := _UNSIGNED_BITS.get(kept.get("type")):
            unsigned = [value % 2**bits for value in kept["values"]]
            kept |= {"type": INT64_CATEGORIES, "values": unsigned}
        elif "offsets" in kept:
            # 3.5 gave them another name, and no sign.
            text = bytes(byte % 256 for byte in kept.pop("utf8_bytes", kept.get("values")))
            kept["values"] = memoryview(text).cast("b").tolist()
            if is_whole and names and not text.isascii():
                with suppress(UnicodeError):
                    spans = enumerate(pairwise(kept["offsets"]))
                    codes[names[column]] = {text[a:b].decode(): code for code, (a, b) in spans}
    if codes:
        learner["attributes"][CODES_ATTRIBUTE] = json.dumps(codes)


def _split_vector_leaves(model: Json, weights: list[float]) -> list[float]:
    """Makes a tree for each class, since ours gives no reasons otherwise. Gives DART's weights."""
    trees: list[Json] = []
    outputs: list[int] = []
    starts, new_weights = [], []
    for at, (tree, output) in enumerate(zip(model["trees"], model["tree_info"], strict=True)):
        width = int(tree["tree_param"]["size_leaf_vector"])
        parts = [_one_output(tree, n, width) for n in range(width)] if width > 1 else [tree]
        starts.append(len(trees))
        trees += parts
        outputs += range(width) if width > 1 else [output]
        new_weights += weights[at : at + 1] * len(parts)
    if len(trees) > len(starts):
        starts.append(len(trees))
        model["trees"] = [tree | {"id": at} for at, tree in enumerate(trees)]
        model["tree_info"] = outputs
        model["iteration_indptr"] = [starts[at] for at in model["iteration_indptr"]]
        model["gbtree_model_param"]["num_trees"] = str(len(trees))
    return new_weights


def _one_output(tree: Json, output: int, width: int) -> Json:
    if "sum_hessian" not in tree:
        raise Unreadable(
            "has vector leaves, of which XGBoost before 3.2 saves too little to give reasons; "
            "train it with a later XGBoost, or with multi_strategy one_output_per_tree"
        )
    leaves = tree["leaf_weights"][output::width]
    # In place of a right child, a leaf has its number.
    nodes = list(zip(tree["left_children"], tree["right_children"], strict=True))
    values = [
        leaves[right] if left < 0 else threshold
        for (left, right), threshold in zip(nodes, tree["split_conditions"], strict=True)
    ]
    return {key: value for key, value in tree.items() if key != "leaf_weights"} | {
        "tree_param": tree["tree_param"] | {"size_leaf_vector": "1"},
        "right_children": [-1 if left < 0 else right for left, right in nodes],
        "split_conditions": values,
        "split_indices": [max(column, 0) for column in tree["split_indices"]],
        "base_weights": [
            value if left < 0 else 0.0 for (left, _), value in zip(nodes, values, strict=True)
        ],
    }
