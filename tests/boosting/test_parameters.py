"""Each parameter's effect on the model, or its message. Those about DataFrames are in tests/ml."""

import json
from dataclasses import replace

import numpy as np
import pytest
import xgboost

from streamtrain.boosting.engines import local
from streamtrain.boosting.engines.contract import FitJob
from streamtrain.boosting.engines.stepwise import StepRunner, StepwiseFit
from streamtrain.boosting.parameters import PARAMETERS, check_parameters
from streamtrain.boosting.settling import ParameterWarning
from streamtrain.boosting.trees import booster_bytes
from streamtrain.boosting.warm_start import check_continuation
from streamtrain.errors import ConfigError
from tests.matrices import training_rows

ROWS = training_rows(seed=1)
DART = {"booster": "dart", "rate_drop": 0.5}
RANK = {"objective": "rank:ndcg"}
HALF = {"subsample": 0.5}
AUTO = {"auto_subsample": True}
LIMITED = {"grow_policy": "depthwiselossltd"}

# Each with a value, and the other parameters under which that value changes the model.
EFFECTS = {
    "alpha": (5, {}),
    "auto_k": (20, AUTO | {"auto_r": 0.7}),
    "auto_r": (0.3, AUTO),
    "auto_subsample": (True, {}),
    "auto_subsample_ratio": ([0.3], AUTO),
    "base_score": (0.9, {}),
    "booster": ("dart", {}),
    "colsample_bylevel": (0.5, {}),
    "colsample_bynode": (0.5, {}),
    "colsample_bytree": (0.5, {}),
    "custom_obj": (lambda margins, rows: (margins - rows.get_label(), np.ones(len(margins))), {}),
    "default_direction": ("left", {}),
    "eta": (0.1, {}),
    "gamma": (5, {}),
    "grow_policy": ("lossguide", {"max_leaves": 6}),
    "huber_slope": (3, {"objective": "reg:pseudohubererror"}),
    "interaction_constraints": ("[[0, 1], [2, 3]]", {}),
    "lambda": (50, {}),
    "lambdarank_bias_norm": (5, RANK | {"lambdarank_unbiased": True}),
    "lambdarank_normalization": (False, RANK),
    "lambdarank_num_pair_per_sample": (2, RANK),
    "lambdarank_pair_method": ("mean", RANK),
    "lambdarank_score_normalization": (False, RANK),
    "lambdarank_unbiased": (True, RANK),
    "max_bin": (8, {}),
    "max_cat_threshold": (2, {}),
    "max_cat_to_onehot": (20, {}),
    "max_delta_step": (0.1, {}),
    "max_depth": (2, {}),
    "max_leaves": (3, {}),
    "min_child_weight": (30, {}),
    "min_loss_ratio": (0.2, LIMITED),
    "monotone_constraints": ("(-1,0,0,0)", {}),
    "ndcg_exp_gain": (False, RANK),
    "normalize_type": ("forest", DART),
    "num_class": (4, {"objective": "multi:softmax", "num_class": 3}),
    "num_early_stopping_rounds": (1, {"train_test_ratio": 0.5, "eta": 1}),
    "num_parallel_tree": (2, {}),
    "num_round": (3, {}),
    "objective": ("reg:squarederror", {}),
    "one_drop": (True, {"booster": "dart"}),
    "quantile_alpha": (0.9, {"objective": "reg:quantileerror", "quantile_alpha": 0.1}),
    "random_split_denom": (32, {}),
    "rate_drop": (0.5, {"booster": "dart"}),
    "sample_type": ("weighted", DART | {"num_round": 20}),
    "sampling_method": ("gradient_based", HALF),
    "sampling_step": (3, HALF | {"sampling_strategy": "multiIteration"}),
    "sampling_strategy": ("alliteration", HALF),
    "scale_pos_weight": (5, {}),
    "seed": (7, HALF),
    "seed_per_iteration": (True, HALF),
    "sketch_eps": (0.1, {}),
    "skip_drop": (0.9, DART),
    "subsample": (0.5, {}),
    "train_test_ratio": (0.5, {}),
    "tree_method": ("approx", {}),
    "tweedie_variance_power": (1.2, {"objective": "reg:tweedie"}),
    "updater": ("grow_histmaker", {"verbosity": 0}),
}
WARNINGS = {
    "enable_bbgen": (True, "always drawn in batches"),
    "lambda_bias": (1, "no longer has it"),
    "rabit_enable_tcp_no_delay": (True, "always sets"),
    "single_precision_histogram": (True, "no longer has it"),
    "use_external_memory": (True, "no longer has it"),
    "rate_drop": (0.1, "set booster to dart"),
    "min_loss_ratio": (0.1, "set grow_policy"),
    "sampling_step": (2, "multiIteration"),
    "sampling_strategy": ("allIteration", "set subsample"),
    "auto_k": (2, "set auto_subsample"),
    "maximize_evaluation_metrics": (True, "set num_early_stopping_rounds"),
}
REFUSALS = {
    "device": ("cuda", "should be 'cpu'"),
    "multi_strategy": ("multi_output_tree", "one_output_per_tree"),
    "process_type": ("update", "should be 'default'"),
    "validate_parameters": (False, "should be True"),
    "num_round": (10**6 + 1, "less than or equal to 1000000"),
    "auto_k": (10**6 + 1, "less than or equal to 1000000"),
    "eta": (1.5, "less than or equal to 1"),
    "min_loss_ratio": (1, "less than 1"),
    "auto_subsample_ratio": ([0.5, 0], "greater than 0"),
    "sampling_strategy": ("eachForest", "eachTree"),
}
# These change no model: XGBoost's own settings show them.
PASSED_ON = {
    "max_cached_hist_node": (9, '"max_cached_hist_node":"9"'),
    "nthread": (2, '"nthread":"2"'),
    "refresh_leaf": (False, '"refresh_leaf":"0"'),
}
ELSEWHERE = {
    *("checkpoint_interval", "custom_eval", "eval_metric", "num_workers", "objective_type"),
    *("silent", "timeout_request_workers", "verbosity"),
}


def fit(parameters, rows=ROWS, start=None, eval_sets=None, steps=None):
    given = check_parameters({"objective": "binary:logistic", "num_round": 6} | parameters)
    if "rank" in given["objective"]:
        groups = np.arange(len(rows), dtype=np.int32) % 50
        rows = replace(
            rows, labels=rows.labels * (1 + groups % 7 + (rows.features[:, 2] > 0)), groups=groups
        )

    def fit_step(rows, step, watched):
        if steps is not None:
            steps.append((step, step.prepared(rows, on_margins=False)))
        return local.fit_step(rows, step, watched)

    job = FitJob(rows, given, start, eval_sets or {})
    return StepwiseFit(StepRunner("local", fit_step), job).run(), job.summary


def test_every_parameter_has_a_case():
    assert {*EFFECTS, *WARNINGS, *REFUSALS, *PASSED_ON, *ELSEWHERE} == PARAMETERS.keys()


@pytest.mark.parametrize("name", EFFECTS)
def test_parameter_changes_the_model(name):
    value, others = EFFECTS[name]
    models = (fit(others | given)[0] for given in ({}, {name: value}))
    before, after = (
        (model.predict(ROWS.matrix(), output_margin=True).tolist(), b"dart" in booster_bytes(model))
        for model in models
    )
    assert before != after


@pytest.mark.parametrize("name", WARNINGS)
def test_parameter_without_effect_gets_one_warning(name):
    with pytest.warns(
        ParameterWarning, match=f"{name} has no effect: .*{WARNINGS[name][1]}"
    ) as said:
        booster, _ = fit({name: WARNINGS[name][0]})
    assert (len(said), booster_bytes(booster)) == (1, booster_bytes(fit({})[0]))


@pytest.mark.parametrize("name", REFUSALS)
def test_value_out_of_range_is_refused(name):
    with pytest.raises(ConfigError, match=f"{name}: .*{REFUSALS[name][1]}"):
        fit({name: REFUSALS[name][0]})


@pytest.mark.parametrize("name", PASSED_ON)
def test_parameter_reaches_xgboost(name, monkeypatch):
    settings, train = [], xgboost.train

    def watched_train(*arguments, **keywords):
        booster = train(*arguments, **keywords)
        settings.append(booster.save_config())
        return booster

    monkeypatch.setattr(xgboost, "train", watched_train)
    fit({name: PASSED_ON[name][0]})
    assert PASSED_ON[name][1] in settings[0]


@pytest.mark.parametrize(
    ("given", "is_heard"), [({"verbosity": 3}, True), ({"silent": True}, False)]
)
def test_verbosity_sets_what_xgboost_prints(given, is_heard, capfd):
    with xgboost.config_context(verbosity=3):
        fit(given)
    assert ("Monitor" in "".join(capfd.readouterr())) == is_heard


@pytest.mark.parametrize(
    ("strategy", "rounds", "samples"),
    [("eachIteration", [6], 1), ("allIteration", [6], 1), ("multiIteration", [4, 2], 2)],
)
def test_strategy_samples_before_the_matrix_is_built(strategy, rounds, samples):
    steps, more = [], {"sampling_step": 4} if strategy == "multiIteration" else {}
    fit({"sampling_strategy": strategy, "subsample": 0.25} | more, steps=steps)
    assert [step.parameters["num_round"] for step, _ in steps] == rounds
    assert len({rows.features.tobytes() for _, rows in steps}) == samples
    share = 1 if strategy == "eachIteration" else 0.25
    assert [len(rows) / len(ROWS) for _, rows in steps] == pytest.approx(
        [share] * samples, abs=0.03
    )


def test_goss_keeps_the_largest_errors_and_reweights_the_rest():
    steps = []
    fit({"sampling_strategy": "gossStyle", "subsample": 0.4, "sampling_step": 3}, steps=steps)
    step, sample = steps[1]
    errors = np.abs(ROWS.predicted_by(step.start) - ROWS.labels)
    assert set(ROWS[errors > np.quantile(errors, 0.8)].keys()) == set(
        sample[sample.weights == 1].keys()
    )
    assert (len(sample), sample.weights.sum()) == pytest.approx(
        (0.4 * len(ROWS), len(ROWS)), rel=0.1
    )


def test_loss_limit_follows_the_step_before():
    steps = []
    booster, _ = fit(LIMITED | {"min_loss_ratio": 0.1}, steps=steps)
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    floors = [0.1 * max(tree["loss_changes"]) for tree in trees[:-1]]
    assert [step.parameters.get("gamma", 0) for step, _ in steps] == pytest.approx([0, *floors])


@pytest.mark.parametrize(("direction", "far"), [("left", -1e30), ("right", 1e30)])
def test_missing_values_go_the_given_way_and_the_parent_is_untouched(direction, far):
    parent = fit({})[0]
    child = fit({"default_direction": direction}, start=parent)[0]
    check_continuation(parent, child, 6)
    replaced = np.nan_to_num(ROWS.features, nan=far)
    assert (child[6:].inplace_predict(ROWS.features) == child[6:].inplace_predict(replaced)).all()
    assert (
        parent.inplace_predict(ROWS.features) != parent.inplace_predict(replaced)
    ).any() or far > 0


@pytest.mark.parametrize("warm", [False, True])
def test_history_and_early_stopping_equal_xgboosts_own(warm):
    start = fit({"num_round": 2, "eta": 0.1})[0] if warm else None
    sets = {"train": ROWS, "valid": training_rows(seed=2)}
    shared, history = {"eval_metric": ["error@0.7", "auc"]}, {}
    native = xgboost.train(
        shared | {"objective": "binary:logistic"},
        ROWS.matrix(),
        200,
        evals=[(rows.matrix(), name) for name, rows in sets.items()],
        early_stopping_rounds=4,
        evals_result=history,
        xgb_model=start,
    )
    ours, summary = fit(
        shared | {"num_round": 200, "num_early_stopping_rounds": 4}, ROWS, start, sets
    )
    assert ours.num_boosted_rounds() == native.best_iteration + 1 < 30
    for name, metrics in history.items():
        for metric, values in metrics.items():
            assert summary.history[name][metric][: len(values)] == pytest.approx(values, abs=1e-6)


def test_custom_metric_and_direction_drive_early_stopping():
    def spread(scores, _):
        return "spread", scores.std()

    given = {"custom_eval": spread, "num_early_stopping_rounds": 2, "train_test_ratio": 0.5}
    lowest, summary = fit(given)
    highest, _ = fit(given | {"maximize_evaluation_metrics": True})
    assert (lowest.num_boosted_rounds(), highest.num_boosted_rounds()) == (1, 6)
    assert list(summary.history["test"]) == ["logloss", "spread"]
