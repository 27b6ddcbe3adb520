"""Loads boosters, and joins and compares their trees through XGBoost's JSON model."""

import json
from typing import Any

import xgboost

from streamtrain.errors import FitError


def load_booster(raw: bytes) -> xgboost.Booster:
    # Scoring shares its cores with other work, where a second thread costs more than it gives.
    return xgboost.Booster({"nthread": 1}, model_file=bytearray(raw))


def booster_bytes(booster: xgboost.Booster) -> bytes:
    return bytes(booster.save_raw("ubj"))


def objective_of(booster: xgboost.Booster) -> str:
    return str(json.loads(booster.save_config())["learner"]["objective"]["name"])


def kind_of(booster: xgboost.Booster) -> str:
    """gbtree, dart or gblinear."""
    return str(json.loads(booster.save_config())["learner"]["gradient_booster"]["name"])


def append_trees(start: xgboost.Booster, tail: xgboost.Booster) -> xgboost.Booster:
    """`start`, followed by trees that were fitted on its margins. All else is `start`'s."""
    joined = _document(start)
    ours, theirs = _forest(joined), _forest(_document(tail))
    kept = len(ours["trees"])
    ours["trees"] += [tree | {"id": kept + tree["id"]} for tree in theirs["trees"]]
    ours["tree_info"] += theirs["tree_info"]
    ours["iteration_indptr"] += [kept + end for end in theirs["iteration_indptr"][1:]]
    ours["gbtree_model_param"]["num_trees"] = str(len(ours["trees"]))
    return forget_best_iteration(load_booster(json.dumps(joined).encode()))


def forget_best_iteration(booster: xgboost.Booster) -> xgboost.Booster:
    """XGBoost's scikit-learn wrapper would ignore every round after that one."""
    booster.set_attr(best_iteration=None, best_score=None)
    return booster


def check_continuation(start: xgboost.Booster, child: xgboost.Booster, new_rounds: int) -> None:
    """Several ways of warm-starting XGBoost start cold without a word, so none is trusted."""
    expected = start.num_boosted_rounds() + new_rounds
    if child.num_boosted_rounds() != expected:
        raise FitError(f"a warm fit gave {child.num_boosted_rounds()} rounds, not {expected}")
    if _intercept(start) != _intercept(child):
        raise FitError("a warm fit changed its parent's intercept")
    kept = start.num_boosted_rounds()
    if _tree_bytes(child[:kept]) != _tree_bytes(start):
        raise FitError("a warm fit changed its parent's trees")


def _tree_bytes(booster: xgboost.Booster) -> bytes:
    """The trees' stretch of the UBJ form, whose keys are sorted. Parsing it takes far longer."""
    raw = booster_bytes(booster)
    return raw[raw.index(b"gbtree_model_param") : raw.rindex(b"learner_model_param")]


def _document(booster: xgboost.Booster) -> Any:
    return json.loads(booster.save_raw("json"))


def _forest(document: Any) -> Any:
    return document["learner"]["gradient_booster"]["model"]


def _intercept(booster: xgboost.Booster) -> Any:
    return json.loads(booster.save_config())["learner"]["learner_model_param"]["base_score"]
