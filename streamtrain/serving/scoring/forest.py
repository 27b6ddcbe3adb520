"""A booster's trees as flat arrays, read without holding up the threads that answer requests."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xgboost
from numpy.typing import NDArray

from connectors.errors import StreamtrainError
from streamtrain.boosting.trees import booster_bytes, intercepts_of, kind_of, objective_of
from streamtrain.boosting.ubj import Trees
from streamtrain.serving.scoring.pacing import release_gil

Indices = NDArray[np.int64]

_TREES_AT_A_TIME = 8
_ARRAYS = {
    "categories": ">i4",
    "categories_nodes": ">i4",
    "categories_sizes": ">i8",
    "default_left": "u1",
    "left_children": ">i4",
    "right_children": ">i4",
    "split_conditions": ">f4",
    "split_indices": ">i4",
}


class CompileError(StreamtrainError):
    """The fast scorer cannot stand in for this booster."""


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
    """The index of the left child, which is negative at a leaf."""
    right: Indices
    missing_goes_left: Indices
    columns: Indices
    values: NDArray[np.float32]
    """A split's threshold, or a leaf's weight."""
    set_members: tuple[Indices, Indices]
    """Pairs of a node that splits on a set of categories, and a code that goes right there."""

    @classmethod
    def of(cls, booster: xgboost.Booster) -> Self:
        if kind_of(booster) != "gbtree" or not booster.num_boosted_rounds():
            raise CompileError("it is not a plain gbtree model")
        model = Trees.of(booster_bytes(booster))
        trees: list[list[bytes]] = []
        for tree in model.arrays(list(_ARRAYS)):
            if len(trees) % _TREES_AT_A_TIME == 0:
                release_gil()
            trees.append(tree)
        pieces = dict(zip(_ARRAYS, zip(*trees, strict=True), strict=True))
        found: dict[str, NDArray[Any]] = {}
        for name, kind in _ARRAYS.items():
            release_gil()
            native = np.float32 if kind == ">f4" else np.int64
            found[name] = np.frombuffer(b"".join(pieces[name]), kind).astype(native)
        sizes = np.array([len(flags) for flags in pieces["default_left"]])
        roots = np.cumsum(sizes) - sizes
        left, right, root_of = found["left_children"], found["right_children"], roots.repeat(sizes)
        set_nodes = found["categories_nodes"] + roots.repeat(
            [len(nodes) // 4 for nodes in pieces["categories_nodes"]]
        )
        release_gil()
        return cls(
            objective=objective_of(booster),
            intercepts=np.array(intercepts_of(booster), np.float32),
            features=booster.num_features(),
            roots=roots,
            outputs=np.repeat(model.outputs, sizes),
            left=np.where(left < 0, left, left + root_of),
            right=right + root_of,
            missing_goes_left=found["default_left"],
            columns=found["split_indices"],
            values=found["split_conditions"],
            set_members=(set_nodes.repeat(found["categories_sizes"]), found["categories"]),
        )
