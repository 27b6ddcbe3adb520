import json
import subprocess

import yaml

from tests.deploy.manifests import MONITORING, ROOT
from tests.tools import tool

RULES = yaml.safe_load((MONITORING / "rules.yaml").read_text())["spec"]
ALERTS = [rule for group in RULES["groups"] for rule in group["rules"]]


def steady(value, then=None):
    """A sample a minute for five hours, of which the last is `then`."""
    return f"{value}+0x239 {value if then is None else then}+0x60"


def rising(step, then=None):
    return f"0+{step}x239 {240 * step}+{step if then is None else then}x60"


TRAINER = {
    "ingesting": steady(1),
    "heartbeat_age_seconds": steady(0.2),
    "last_train_success_timestamp_seconds": rising(60),
    "window_size_seconds": steady(60),
    "fit_failures_total": steady(0, 1),
    "kafka_lag_records": "90000-200x300",
    "auc_drift": steady(0.01),
    "auc_drift_significant": steady(0),
    "unscored_share": steady(0.001),
    "held_windows": steady(0),
    "store_damaged": steady(0),
    "online_store_filled": steady(1),
    'decisions_total,decision="self_released"': steady(2),
    "consecutive_rejections": steady(1),
    "flag_rate_rejected": steady(0),
    "feature_psi": steady(0.05),
    "score_psi": steady(0.05),
    "unpriced_share": steady(0),
    'missing_rate,feature="f"': steady(0.6, 0.65),
    'records_total,outcome="landed"': rising(1000),
    'records_total,outcome="dead_letter"': rising(1),
    "model_version": rising(1),
}
SERVER = {
    "model_version": "0 " + rising(1),  # always scraped just before its swap
    "model_stale": steady(0),
    "activity_behind_seconds": steady(0, 3),
    "activity_clock_skew_seconds": steady(-2),
    "scored_rows_total": rising(1000),
    "kafka_behind_seconds": steady(0.1, 4),
    "online_store_readable": "1+0x100 0 1+0x200",
    "lacking_rows_total": rising(0, 1),
    "decisions_waiting": steady(3),
    "decisions_written_total": rising(990),
    'decisions_dropped_total,reason="no_id"': rising(10),
    'decisions_dropped_total,reason="buffer_full"': steady(0),
    'control_unapplied,control="rule:r"': "0+0x100 1 1 0+0x200",  # during a rollout
    'rule_errors_total,rule="r"': steady(0, 1),
    'missing_values_total,feature="f"': rising(600, 700),
    "flagged_rows_total": rising(10, 13),
    'requests_total,code="200"': rising(1000),
    'requests_total,code="503"': rising(1),
    'request_duration_seconds_bucket,le="0.005"': rising(999),
    'request_duration_seconds_bucket,le="0.25"': rising(1000),
    'request_duration_seconds_bucket,le="+Inf"': rising(1000),
}
AUC_FALL = {"auc_drift": steady(0, 0.2), "auc_drift_significant": steady(0, 1)}
# The alert, if any, and what the trainer and the server report that a healthy run does not.
CASES = [
    (None, {}, {}),
    (None, AUC_FALL | {"auc_drift_significant": steady(0)}, {}),
    (None, AUC_FALL | {"auc_drift": steady(0, 0.02)}, {}),
    ("PaymentsUnscored", {"unscored_share": steady(0, 0.3)}, {}),
    ("AucDrift", AUC_FALL, {}),
    ("TrainerDown", {"ingesting": "1+0x240"}, {}),
    ("StoreDamaged", {"store_damaged": steady(0, 1)}, {}),
    ("ServersDown", {}, {"model_stale": "0+0x240"}),
    ("TrainerStalled", {"ingesting": steady(1, 0)}, {}),
    ("TrainerStalled", {"heartbeat_age_seconds": rising(0, 60)}, {}),
    ("ModelStale", {"last_train_success_timestamp_seconds": rising(60, 0)}, {}),
    ("FitsFailing", {"fit_failures_total": rising(0, 0.1)}, {}),
    ("LagGrowing", {"kafka_lag_records": rising(0, 1000)}, {}),
    ("WindowHeld", {"held_windows": steady(0, 1)}, {}),
    ("WindowSelfReleased", {'decisions_total,decision="self_released"': "0+0x270 1+0x30"}, {}),
    ("RepeatedRejections", {"consecutive_rejections": steady(0, 3)}, {}),
    ("FlagRateRejection", {"flag_rate_rejected": steady(0, 1)}, {}),
    ("FeatureDrift", {"feature_psi": steady(0, 0.4)}, {}),
    ("ScoreDrift", {"score_psi": steady(0, 0.4)}, {}),
    ("MissingRateDrift", {'missing_rate,feature="f"': steady(0.6, 1)}, {}),
    ("DeadLetterSurge", {'records_total,outcome="dead_letter"': rising(1, 100)}, {}),
    ("FlagRateDrift", {}, {"flagged_rows_total": rising(10, 60)}),
    ("FlagRateDrift", {}, {"flagged_rows_total": rising(10, 0)}),
    ("RequestsLackFeature", {}, {'missing_values_total,feature="f"': rising(100, 500)}),
    ("RequestsLackFeature", {}, {'missing_values_total,feature="f"': rising(1000)}),
    ("ReplicasDisagree", {}, {"model_version": rising(1, 0)}),
    ("CurrencyWithoutRate", {"unpriced_share": steady(0, 0.01)}, {}),
    ("Surge", {"surges": steady(0, 1)}, {}),
    ("ActivityBehind", {}, {"activity_behind_seconds": rising(0, 60)}),
    ("ActivityBehind", {}, {"activity_behind_seconds": steady(0, 5)}),
    ("ActivityBehind", {}, {"activity_behind_seconds": "0+0x240" + " 10 10 10 0" * 15}),
    (None, {}, {"activity_behind_seconds": "0+0x240 55 0+0x60"}),  # the trainer restarts
    ("ServerWithoutKafka", {}, {"kafka_behind_seconds": rising(0, 60)}),
    ("OnlineStoreUnreadable", {}, {"online_store_readable": steady(1, 0)}),
    ("OnlineStoreUnreadable", {}, {"lacking_rows_total": rising(0, 100)}),
    ("OnlineStoreUnfilled", {"online_store_filled": steady(1, 0)}, {}),
    ("DecisionsWaiting", {}, {"decisions_written_total": rising(990, 0)}),
    ("DecisionsDropped", {}, {'decisions_dropped_total,reason="buffer_full"': rising(0, 1)}),
    ("DecisionsDropped", {}, {'decisions_dropped_total,reason="no_id"': rising(10, 500)}),
    ("ClockSkew", {}, {"activity_clock_skew_seconds": steady(-2, 3600)}),
    ("ClockSkew", {}, {"activity_clock_skew_seconds": steady(-2, -3600)}),
    ("ControlNotApplied", {}, {'control_unapplied,control="rule:r"': steady(0, 1)}),
    ("RuleErrors", {}, {'rule_errors_total,rule="r"': rising(0, 2)}),
    ("ServerCannotLoad", {}, {"model_stale": steady(0, 1)}),
    ("ServingErrors", {}, {'requests_total,code="503"': rising(1, 50)}),
    ("ServingSlow", {}, {'request_duration_seconds_bucket,le="0.005"': rising(999, 500)}),
]


def rule_test(alert, trainer, server):
    """A healthy model of the same name runs in another namespace, and must hide nothing."""
    pods = {
        'namespace="live",instance="trainer"': TRAINER | trainer,
        'namespace="live",instance="server"': SERVER | server,
        'namespace="staging",instance="trainer"': TRAINER,
        'namespace="staging",instance="server"': SERVER,
    }
    series = [
        {"series": f'streamtrain_{name}{{model="m",{pod},{labels}}}', "values": values}
        for pod, metrics in pods.items()
        for key, values in metrics.items()
        for name, _, labels in [key.partition(",")]
    ]
    ever_fired = 'group by (alertname, namespace) (max_over_time(ALERTS{alertstate="firing"}[5h]))'
    labels = f'{{alertname="Streamtrain{alert}", namespace="live"}}'
    expected = [{"labels": labels, "value": 1}] if alert else []
    check = {"expr": ever_fired, "eval_time": "5h", "exp_samples": expected}
    return {
        "name": str(alert),
        "interval": "1m",
        "input_series": series,
        "promql_expr_test": [check],
    }


def test_each_alert_fires_on_its_fault_alone_and_none_on_a_healthy_run(tmp_path):
    assert {f"Streamtrain{alert}" for alert, *_ in CASES if alert} == {a["alert"] for a in ALERTS}
    passes(tmp_path, RULES, [rule_test(*case) for case in CASES])


def test_alerts_on_what_is_down_fire_past_a_day_and_end_when_it_is_back(tmp_path):
    names = ("StreamtrainTrainerDown", "StreamtrainServersDown")
    rules = {"groups": [{"name": "down", "rules": [a for a in ALERTS if a["alert"] in names]}]}
    series = [
        {"series": f'streamtrain_{name}{{model="m"}}', "values": "1+0x10 _x3000 1+0x30"}
        for name in ("ingesting", "model_stale")
    ]
    checks = [
        {"expr": 'count(ALERTS{alertstate="firing"})', "eval_time": at, "exp_samples": firing}
        for at, firing in {"49h": [{"value": 2}], "50h30m": []}.items()
    ]
    passes(
        tmp_path, rules, [{"interval": "1m", "input_series": series, "promql_expr_test": checks}]
    )


def test_dashboard_marks_a_swap_between_any_two_scrapes(tmp_path):
    [swaps] = json.loads((MONITORING / "dashboard.json").read_text())["annotations"]["list"]
    query = swaps["expr"].replace("$model", "m")
    for variable in ("$namespace", "$job", "$instance"):
        query = query.replace(variable, ".*")
    marks = f"count_over_time(({query})[10m:{swaps['step']}])"
    tests = [
        {
            "interval": "15s",
            "input_series": [
                {"series": 'streamtrain_model_version{model="m"}', "values": f"1+0x{n} 2+0x40"}
            ],
            "promql_expr_test": [
                {"expr": marks, "eval_time": "10m", "exp_samples": [{"value": 1}]}
            ],
        }
        for n in range(12, 16)
    ]
    passes(tmp_path, {"groups": []}, tests)


def passes(tmp_path, rules, cases):
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    tests = {"rule_files": ["rules.yaml"], "tests": cases}
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump(tests))
    done = subprocess.run(
        [tool("promtool"), "test", "rules", tmp_path / "tests.yaml"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_has_a_runbook_entry():
    runbook = (ROOT / "docs" / "runbook.md").read_text()
    assert [rule["alert"] for rule in ALERTS if f"\n### {rule['alert']}\n" not in runbook] == []
