"""A booster as XGBoost's JSON, for the changes to its columns that leave its scores alone."""

import json
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
import xgboost

from streamtrain.boosting.dialects import INT64_CATEGORIES
from streamtrain.boosting.trees import load_booster

Categories = Sequence[str] | Sequence[int]
_SET_ARRAYS = ("categories", "categories_nodes", "categories_segments", "categories_sizes")


class BoosterJson:
    def __init__(self, booster: xgboost.Booster) -> None:
        self._whole = json.loads(booster.save_raw("json"))
        self.learner: dict[str, Any] = self._whole["learner"]
        outer = self.learner["gradient_booster"]
        self._model = outer.get("gbtree", outer)["model"]

    def booster(self) -> xgboost.Booster:
        return load_booster(json.dumps(self._whole, ensure_ascii=False).encode())

    def categories(self) -> dict[int, list[str] | None]:
        """Those that XGBoost has kept from a data frame, by column and in the order of their codes.

        None where one is not ASCII: XGBoost 3.2 counts characters for bytes, and so loses some.
        """
        found: dict[int, list[str] | None] = {}
        for column, kept in enumerate(self._model.get("cats", {}).get("enc", ())):
            values, ends = kept["values"], kept.get("offsets")
            if ends and all(0 <= byte < 128 for byte in values):
                found[column] = [bytes(values[a:b]).decode() for a, b in pairwise(ends)]
            elif values:
                found[column] = None if ends else list(map(str, values))
        return found

    def set_categories(self, by_column: Mapping[int, Categories], width: int) -> None:
        """Each column's must be sorted. With none, the booster takes codes as they are."""
        columns = [by_column.get(column, ()) for column in range(width * bool(by_column))]
        self._model["cats"] = {
            "enc": list(map(_stored, columns)),
            "feature_segments": [*accumulate(map(len, columns), initial=0)] if columns else [],
            "sorted_idx": [code for names in columns for code in range(len(names))],
        }

    def move_columns(self, places: Sequence[int], width: int) -> None:
        """Puts each column at its new place, among `width`."""
        self.learner["learner_model_param"]["num_feature"] = str(width)
        for tree in self._model["trees"]:
            tree["tree_param"]["num_feature"] = str(width)
            nodes = zip(tree["split_indices"], tree["left_children"], strict=True)
            tree["split_indices"] = [places[at] if left >= 0 else at for at, left in nodes]

    def takes_as_missing(self, column: int, code: int) -> bool:
        """Whether every split sends that category the way of a missing value."""
        for tree in self._model["trees"]:
            sets = dict(_sets(tree))
            for node in _splits_on(tree, {column}):
                if _goes_right(tree, sets, node, code) != _goes_right(tree, sets, node, None):
                    return False
        return True

    def recode(self, old_codes: Mapping[int, Mapping[int, int | None]]) -> None:
        """For each of these columns, makes every split one on a set of new codes.

        Each new code is given with the old one that it stands for, or None if it is as missing.
        """
        for tree in self._model["trees"]:
            sets = dict(_sets(tree))
            for node in _splits_on(tree, old_codes):
                codes = old_codes[tree["split_indices"][node]]
                right = {new for new, old in codes.items() if _goes_right(tree, sets, node, old)}
                # XGBoost takes no empty set, so it gets a code that no category has.
                sets[node] = right or {max(codes, default=-1) + 1}
                tree["split_type"][node] = 1
            members_in_order = [sorted(sets[node]) for node in sorted(sets)]
            sizes = list(map(len, members_in_order))
            arrays = (
                [*chain(*members_in_order)],
                sorted(sets),
                [*accumulate(sizes, initial=0)][:-1],
                sizes,
            )
            tree |= dict(zip(_SET_ARRAYS, arrays, strict=True))


def _splits_on(tree: dict[str, Any], columns: Container[int]) -> list[int]:
    nodes = enumerate(zip(tree["split_indices"], tree["left_children"], strict=True))
    return [node for node, (column, left) in nodes if left >= 0 and column in columns]


def _goes_right(
    tree: dict[str, Any], sets: Mapping[int, set[int]], node: int, code: int | None
) -> bool:
    if code is None:
        return not tree["default_left"][node]
    return code in sets[node] if node in sets else bool(code >= tree["split_conditions"][node])


def _sets(tree: dict[str, Any]) -> Iterator[tuple[int, set[int]]]:
    members, *places = (tree[name] for name in _SET_ARRAYS)
    for node, start, size in zip(*places, strict=True):
        yield node, set(members[start : start + size])


def _stored(names: Categories) -> dict[str, object]:
    if names and isinstance(names[0], int):
        return {"type": INT64_CATEGORIES, "values": list(names)}
    texts = [str(name).encode() for name in names]
    signed = np.frombuffer(b"".join(texts), np.int8).tolist()
    return {"offsets": [*accumulate(map(len, texts), initial=0)] if names else [], "values": signed}
