"""A booster's trees as flat arrays, read without holding up the threads that answer requests."""

import time
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np
import xgboost
from numpy.typing import NDArray

from connectors.errors import StreamtrainError

Indices = NDArray[np.int64]

_PAUSE_SECONDS = 0.0001


class Uncompilable(StreamtrainError):
    """The fast scorer cannot stand in for this booster."""


def give_way() -> None:
    """Hands the GIL over, which a busy thread otherwise keeps for milliseconds."""
    time.sleep(_PAUSE_SECONDS)


class _Tree(msgspec.Struct, gc=False):
    left_children: list[int]
    right_children: list[int]
    default_left: list[int]
    split_indices: list[int]
    split_conditions: list[float]
    categories: list[int]
    categories_nodes: list[int]
    categories_segments: list[int]
    categories_sizes: list[int]


class _Trees(msgspec.Struct):
    trees: list[msgspec.Raw]
    tree_info: list[int]


class _Booster(msgspec.Struct):
    model: _Trees


class _Learner(msgspec.Struct):
    gradient_booster: _Booster
    learner_model_param: dict[str, str]
    objective: dict[str, Any]


class _Document(msgspec.Struct):
    learner: _Learner


@dataclass(frozen=True)
class Forest:
    """Each array but `roots` has an element for every node of every tree."""

    objective: str
    intercepts: NDArray[np.float32]
    """One for each output, as XGBoost stores them: before the objective's link."""
    features: int
    roots: Indices
    outputs: Indices
    left: Indices
    """Negative at a leaf."""
    right: Indices
    missing_goes_left: Indices
    columns: Indices
    values: NDArray[np.float32]
    """A split's threshold, or a leaf's weight."""
    category_sets: dict[int, list[int]]
    """By node, the codes that go right."""

    @classmethod
    def of(cls, booster: xgboost.Booster) -> Self:
        try:
            learner = msgspec.json.decode(booster.save_raw("json"), type=_Document).learner
        except msgspec.DecodeError:
            raise Uncompilable("it is not a plain gbtree model") from None
        model, decoder = learner.gradient_booster.model, msgspec.json.Decoder(_Tree)
        roots, links, values, sets = [0], [], [], {}
        for raw, output in zip(model.trees, model.tree_info, strict=True):
            give_way()
            tree, root = decoder.decode(raw), roots[-1]
            nodes = np.array(
                [tree.left_children, tree.right_children, tree.default_left, tree.split_indices]
            )
            nodes[:2] += np.where(nodes[0] < 0, 0, root)
            links.append(np.vstack([np.full(nodes.shape[1], output), nodes]))
            values.append(np.array(tree.split_conditions, np.float32))
            spans = (tree.categories_nodes, tree.categories_segments, tree.categories_sizes)
            for node, start, size in zip(*spans, strict=True):
                sets[root + node] = tree.categories[start : start + size]
            roots.append(root + nodes.shape[1])
        if not links:
            raise Uncompilable("it has no trees")
        stored = learner.learner_model_param
        intercepts = np.array(stored["base_score"].strip("[]").split(","), np.float32)
        outputs, left, right, missing_goes_left, columns = np.hstack(links)
        return cls(
            objective=learner.objective["name"],
            intercepts=np.resize(intercepts, max(int(stored["num_class"]), 1)),
            features=int(stored["num_feature"]),
            roots=np.array(roots[:-1]),
            outputs=outputs,
            left=left,
            right=right,
            missing_goes_left=missing_goes_left,
            columns=columns,
            values=np.concatenate(values),
            category_sets=sets,
        )
