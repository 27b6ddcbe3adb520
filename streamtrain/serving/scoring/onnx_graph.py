"""Writes a forest as an ONNX graph that adds the same floats in the same order as XGBoost."""

from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from streamtrain.serving.scoring.forest import Forest, Indices
from streamtrain.serving.scoring.pacing import release_gil

INPUT = "features"

_LESS_THAN = 1
_LOGISTIC = ("binary:logistic", "reg:logistic")
_EXPONENTIAL = ("count:poisson", "reg:gamma", "reg:tweedie")
_INTS_AT_A_TIME = 2048


@dataclass(frozen=True)
class _Graph:
    """Builds in place, since copying a large node holds the GIL."""

    body: onnx.GraphProto

    def add(self, operation: str, *inputs: str, **attributes: int) -> str:
        output = f"node{len(self.body.node)}"
        node = self.body.node.add(op_type=operation, input=inputs, output=[output])
        node.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
        return output

    def constant(self, values: object, kind: type = np.float32) -> str:
        name = f"constant{len(self.body.initializer)}"
        self.body.initializer.append(numpy_helper.from_array(np.array(values, kind), name))
        return name


def graph_of(forest: Forest) -> bytes:
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 5)]
    model = onnx.ModelProto(ir_version=10, opset_import=opsets, graph={"name": "booster"})
    graph = _Graph(model.graph)
    features, columns = _with_set_columns(graph, forest)
    scores = _link(graph, _ensemble(graph, features, columns, forest), forest.objective)
    for side, name in ((model.graph.input, INPUT), (model.graph.output, scores)):
        side.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None]))
    return bytes(model.SerializeToString())


def _with_set_columns(graph: _Graph, forest: Forest) -> tuple[str, Indices]:
    """Adds a column for each split on a set of categories: 0 to go left, 1 to go right.

    A table lookup costs the same for any set, where ONNX's own set test grows with its size.
    """
    parts, columns, width = [INPUT], forest.columns.copy(), forest.features
    members, member_codes = forest.set_members
    for column in np.unique(forest.columns[members]):
        is_here = forest.columns[members] == column
        nodes, places = np.unique(members[is_here], return_inverse=True)
        unlisted = 1 + member_codes[is_here].max()
        table = np.zeros((unlisted + 2, len(nodes)), np.float32)
        table[member_codes[is_here], places], table[-1] = 1, np.nan
        codes = graph.add("Gather", INPUT, graph.constant(column, np.int64), axis=1)
        capped = graph.add("Min", codes, graph.constant(unlisted))
        rows = graph.add("Where", graph.add("IsNaN", codes), graph.constant(-1), capped)
        rows = graph.add("Cast", rows, to=TensorProto.INT64)
        parts.append(graph.add("Gather", graph.constant(table), rows))
        columns[nodes] = width + np.arange(len(nodes))
        width += len(nodes)
        release_gil()
    return graph.add("Concat", *parts, axis=1) if len(members) else INPUT, columns


def _ensemble(graph: _Graph, features: str, columns: Indices, forest: Forest) -> str:
    outputs, is_leaf = len(forest.intercepts), forest.left < 0
    splits = np.flatnonzero(~is_leaf)
    thresholds = forest.values.copy()
    thresholds[forest.set_members[0]] = 0.5
    # The intercepts are leaves too. ONNX has no tree without a split, so they and any tree that
    # is only a leaf get one whose branches meet.
    place = np.where(is_leaf, outputs + np.cumsum(is_leaf), np.cumsum(~is_leaf)) - 1
    is_bare = np.concatenate([np.ones(outputs, bool), is_leaf[forest.roots]])
    tops = np.concatenate([np.arange(outputs), place[forest.roots]])
    bare_leaves, zeros = tops[is_bare], np.zeros(is_bare.sum(), np.int64)
    left, right = forest.left[splits], forest.right[splits]
    release_gil()
    lists = {
        "tree_roots": [np.where(is_bare, len(splits) + np.cumsum(is_bare) - 1, tops)],
        "nodes_featureids": [columns[splits], zeros],
        "nodes_truenodeids": [place[left], bare_leaves],
        "nodes_trueleafs": [is_leaf[left], zeros + 1],
        "nodes_falsenodeids": [place[right], bare_leaves],
        "nodes_falseleafs": [is_leaf[right], zeros + 1],
        "nodes_missing_value_tracks_true": [forest.missing_goes_left[splits], zeros],
        "leaf_targetids": [np.arange(outputs), forest.outputs[is_leaf]],
    }
    tensors: dict[str, NDArray[np.generic]] = {
        "nodes_modes": np.full(len(splits) + len(zeros), _LESS_THAN, np.uint8),
        "nodes_splits": np.concatenate([thresholds[splits], zeros], dtype=np.float32),
        "leaf_weights": np.concatenate([_base_margins(forest), forest.values[is_leaf]]),
    }
    margins = graph.add("TreeEnsemble", features, n_targets=outputs)
    node = graph.body.node[-1]
    node.domain = "ai.onnx.ml"
    for name, array in tensors.items():
        node.attribute.add(name=name, type=AttributeProto.TENSOR, t=numpy_helper.from_array(array))
    for name, parts in lists.items():
        ints = node.attribute.add(name=name, type=AttributeProto.INTS).ints
        values = np.hstack(parts)
        for start in range(0, len(values), _INTS_AT_A_TIME):
            ints.extend(values[start : start + _INTS_AT_A_TIME].tolist())
            release_gil()
    return margins


def _base_margins(forest: Forest) -> NDArray[np.float32]:
    if forest.objective in _LOGISTIC:
        return np.asarray(-np.log(1 / forest.intercepts - 1), np.float32)
    return np.log(forest.intercepts) if forest.objective in _EXPONENTIAL else forest.intercepts


def _link(graph: _Graph, margins: str, objective: str) -> str:
    if objective in _LOGISTIC:
        # ONNX Runtime's Sigmoid is an approximation, which is coarse for small probabilities.
        odds_against = graph.add("Exp", graph.add("Neg", margins))
        return graph.add("Reciprocal", graph.add("Add", odds_against, graph.constant(1)))
    if objective == "multi:softprob":
        return graph.add("Softmax", margins, axis=1)
    return graph.add("Exp", margins) if objective in _EXPONENTIAL else margins
