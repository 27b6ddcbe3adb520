"""A window's figures follow its labels, and are those that a backtest gives."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict
from sklearn.metrics import average_precision_score, roc_auc_score

import streamtrain
from streamtrain.decisions.rule_files import WrittenRule, checked_rules
from streamtrain.learning.monitoring import scoring
from streamtrain.learning.monitoring.summary import rule_results
from streamtrain.maintenance.parts import listed_paths
from streamtrain.maintenance.repair import repair_store
from streamtrain.maintenance.verify import examine
from streamtrain.store.backends import Store
from streamtrain.store.commits import actions
from streamtrain.trainer import spark_workers
from streamtrain.trainer.spark_workers import SparkWorkers
from tests.disputes import HORIZON_HOURS, DisputedRig, at, hour_of_payments
from tests.payments import FIRST_HOUR, HOUR
from tests.topics import ListedTopics

FIGURES = ("auc", "average_precision", "calibration")


def window_at(rig, hour):
    [window] = rig.review(at(hour), at(hour + 1)).windows
    return window


def defined(figures, names=None):
    numbers = {n: value for n, value in asdict(figures).items() if isinstance(value, int | float)}
    return {name: value for name, value in numbers.items() if names is None or name in names}


def apply(rig, *rules):
    rig.act(actions.RulesApplied(checked_rules(rules, rig.config)))


def test_disputes_restate_a_window_until_its_horizon(tmp_path):
    rig = DisputedRig(tmp_path)
    rig.run_hours(5, unseen=0.5)
    young = window_at(rig, 3)
    rig.run_hours(4, unseen=0.5)
    disputed = window_at(rig, 3)
    assert (young.final, young.auc > 0.98) == (False, True)
    assert (disputed.final, disputed.auc < 0.85) == (False, True)
    assert disputed.frauds == len(hour_of_payments(3, unseen=0.5)[1]) > 2 * young.frauds
    assert disputed.money.fraud_missed > young.money.fraud_missed + 300

    status, metrics = rig.status(), rig.metrics()
    matured = rig.review(end=at(8))
    assert status.provisional_windows.fraud_missed == pytest.approx(matured.money.fraud_missed)
    missed = metrics["restated_money", "provisional", "fraud_missed"]
    assert missed == pytest.approx(matured.money.fraud_missed)
    assert (status.final, metrics["window_final",], status.final_windows) == (False, 0, None)

    rig.run_hours(4, unseen=0.5)
    assert (window_at(rig, 3).final, window_at(rig, 4).final) == (True, False)
    too_late = [{"payment_id": f"p3-{n}", "fraud": 1, "reported_at": at(13)} for n in range(9)]
    rig.run_hour(hour_of_payments(13)[0], too_late)
    assert (window_at(rig, 3).auc, window_at(rig, 3).frauds) == (disputed.auc, disputed.frauds)
    final, metrics = rig.review(end=at(5)), rig.metrics()
    assert (final.final, metrics["restated_frauds", "final"]) == (True, final.quality.positives)
    aucs = [window.auc for window in final.windows]
    assert min(aucs) < metrics["restated_auc", "final"] < max(aucs)


def test_window_with_no_label_shows_no_money_rather_than_none_lost(tmp_path):
    rig = DisputedRig(tmp_path, window={"unlabelled": "drop"})
    payments, _ = hour_of_payments(0)
    rig.run_hour([payment | {"fraud": int(n % 5 == 0)} for n, payment in enumerate(payments)])
    for hour in range(1, 6):
        rig.run_hour(hour_of_payments(hour)[0])
    window = window_at(rig, 3)
    assert (window.restated, window.payments) == (True, 600)
    assert set(asdict(window.money).values()) == {None}


def test_young_windows_expect_the_missed_frauds_that_only_disputes_will_show(tmp_path):
    rig = DisputedRig(tmp_path)
    rig.run_hours(16, unseen=0.4)
    young, status = rig.review(at(12), at(15)), rig.status()
    rig.run_hours(5, unseen=0.4)
    grown = rig.review(at(12), at(15))
    found = sum(window.frauds / window.expected.known_fraud_share for window in young.windows)
    assert found == pytest.approx(sum(window.frauds for window in grown.windows), rel=0.25)
    assert young.money.fraud_missed < 0.3 * grown.money.fraud_missed
    assert young.expected_money.fraud_missed == pytest.approx(grown.money.fraud_missed, rel=0.35)
    assert status.average_precision == pytest.approx(young.windows[-1].expected.average_precision)
    assert status.average_precision == pytest.approx(grown.windows[-1].average_precision, abs=0.15)
    assert grown.expected_money is None


@settings(max_examples=5, phases=[Phase.generate])
@given(st.randoms(use_true_random=True), st.booleans())
def test_stream_and_backtest_give_the_same_figures(tmp_path_factory, random, has_entities):
    entities = {"entities": {"country": ["country"]}} if has_entities else {}
    rig = DisputedRig(
        tmp_path_factory.mktemp("rig"),
        schema={"segments": ["country"], "incumbent_score": "theirs"} | entities,
    )
    hours = [hour_of_payments(hour, 200, seed=random.randrange(99)) for hour in range(12)]
    payments = [payment for own, _ in hours for payment in own]
    reports = [report for _, own in hours for report in own]
    for report in random.sample(reports, 10):
        hour = int(report["payment_id"][1:].partition("-")[0])
        reports.append(report | {"fraud": 0, "reported_at": at(hour + 7)})
    reports.sort(key=lambda report: report["reported_at"])
    sent = [*payments]
    for place in sorted(random.sample(range(len(payments) - 20), 30), reverse=True):
        sent.insert(place + random.randrange(1, 20), payments[place])
    waiting = [*reports]
    while sent:
        batch, sent = sent[: (size := random.randrange(1, 500))], sent[size:]
        newest = max(record["time"] for record in batch) if sent else at(99)
        rig.land(0, [report for report in waiting if report["reported_at"] <= newest], "labels")
        waiting = [report for report in waiting if report["reported_at"] > newest]
        rig.land(0, batch)
        rig.work()

    tables = [pa.Table.from_pylist(each) for each in (payments, reports)]
    done = streamtrain.run_backtest(tables[0], rig.config, tables[1])
    [tested], review = done.result.policies, rig.review()
    expected = {w.window_start: w.quality for w in tested.windows if w.quality.rows}
    assert [window.start for window in review.windows] == [*expected]
    for window in review.windows:
        quality = expected[window.start]
        assert window.measured == quality.rows
        assert defined(window, FIGURES) == pytest.approx(defined(quality, FIGURES), rel=1e-5)
    for side in ("ours", "incumbent"):
        ours, theirs = (defined(getattr(each.incumbent, side)) for each in (review, done.result))
        assert ours == pytest.approx(theirs, rel=1e-5)
    for ours, theirs in [
        (review.quality, tested.quality),
        *((review.segments["country"][c], tested.segments["country"][c]) for c in ("GB", "FR")),
    ]:
        assert defined(ours.money) == pytest.approx(defined(theirs.money), rel=1e-5)
        assert defined(ours) == pytest.approx(defined(theirs), rel=1e-5)


def test_earlier_duplicate_takes_its_records_place_and_a_later_one_brings_its_label(tmp_path):
    rig = DisputedRig(tmp_path)
    rig.run_hours(5)
    before = [window_at(rig, hour) for hour in (2, 3)]
    reported = {report["payment_id"] for report in hour_of_payments(3)[1]}
    moved, labelled = [p for p in hour_of_payments(3)[0] if p["payment_id"] not in reported][:2]
    duplicates = [moved | {"time": at(2.5)}, labelled | {"time": at(4.9), "fraud": 1}]
    rig.land(0, duplicates)
    rig.work()
    after = [window_at(rig, hour) for hour in (2, 3, 4)]
    assert [window.payments for window in after] == [601, 599, 600]
    assert after[1].frauds == before[1].frauds + 1


def test_rows_with_no_served_score_count_by_their_live_version(tmp_path):
    plain, rig = (
        DisputedRig(tmp_path / "a"),
        DisputedRig(tmp_path / "b", schema={"served_score": "s"}),
    )
    plain.run_hours(4)
    rig.run_hours(4)
    payments, reports = hour_of_payments(4)
    rig.run_hour([payment | {"s": 0.25} for payment in payments], reports)
    history, served = window_at(rig, 2), window_at(rig, 4)
    assert (history.auc, history.money) == (window_at(plain, 2).auc, window_at(plain, 2).money)
    assert (history.unscored_share, served.unscored_share, served.auc) == (1, 0, 0.5)


def test_rule_counts_matches_as_they_land_and_outcomes_as_they_come(tmp_path):
    def counts():
        [result] = rule_results(rig.state, rig.logs.ingest.state.monitoring)
        return result.matched, result.frauds, result.goods, result.final

    rig = DisputedRig(tmp_path)
    rig.run_hours(3)
    apply(rig, WrittenRule("large", "amount > 5000", "block"))
    large = [p | {"amount": 9000} for p in hour_of_payments(3)[0][:50]]
    rig.run_hour(large)
    assert counts() == (50, 0, 0, False)
    told = [
        {"payment_id": p["payment_id"], "fraud": int(place < 7), "reported_at": at(4.2)}
        for place, p in enumerate(large[:10])
    ]
    rig.run_hour(hour_of_payments(4)[0], told)
    assert counts() == (50, 7, 3, False)
    assert rig.metrics()["rule_payments", "large", "fraud"] == 7
    rig.run_hours(HORIZON_HOURS)
    assert counts() == (50, 7, 3, True)
    assert [(r.name, r.matched) for r in rig.review(at(3), at(4)).rules] == [("large", 50)]
    assert [(r.name, r.matched) for r in rig.review(at(4)).rules] == [("large", 0)]
    apply(rig, WrittenRule("large", "amount > 6000", "block"))
    assert counts() == (0, 0, 0, True)


def test_running_trainer_counts_matches_in_the_current_window_and_then_rests(tmp_path):
    def matched_after(payments):
        rig.land(0, payments)
        while rig.scheduler.run_next(read_everything=False):
            pass
        return rule_results(rig.state, rig.logs.ingest.state.monitoring)[0].matched

    rig = DisputedRig(tmp_path)
    rig.run_hours(3)
    apply(rig, WrittenRule("all", "amount > 0", "review"))
    rig.restart()
    payments = hour_of_payments(3)[0]
    assert matched_after(payments[:50]) == 50
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("streamtrain.learning.monitoring.monitor._LEAST_REST_SECONDS", 3600)
        rig.restart()
        assert matched_after(payments[50:60]) == 60
        assert matched_after(payments[60:70]) == 60
    # A window that closes is counted whether or not the trainer has rested.
    assert matched_after([*payments[70:], *hour_of_payments(4)[0][:5]]) == len(payments)


def test_new_costs_and_a_new_meaning_of_silence_restate_the_open_windows(tmp_path):
    rig = DisputedRig(tmp_path)
    rig.run_hours(7, unseen=0.5)
    free = {"fixed": 0, "share": 1.0}
    rig.restart(decision={"costs": {"fraud": free, "wrong_decline": free}})
    rig.work()
    span = rig.status().provisional_windows
    assert span.loss == pytest.approx(span.fraud_missed + span.good_declined)
    rig.restart(window={"unlabelled": "drop"})
    rig.work()
    assert window_at(rig, 2).measured == window_at(rig, 2).frauds > 0


def test_large_window_has_rounded_scores_and_nearly_exact_figures(tmp_path):
    random, count = np.random.default_rng(0), 60_000
    is_fraud = random.random(count) < 0.01
    scores = (1 / (1 + np.exp(6 - 1.5 * random.normal(size=count) - 5 * is_fraud))).astype("f4")
    rig = DisputedRig(tmp_path, schema={"served_score": "s"})
    rig.land(
        0,
        [
            {"payment_id": str(n), "time": at(n / count), "amount": 1, "x": 0, "s": float(score)}
            for n, score in enumerate(scores)
        ],
    )
    rig.work()
    told = [
        {"payment_id": str(n), "fraud": 1, "reported_at": at(1)} for n in np.flatnonzero(is_fraud)
    ]
    rig.land(0, told, "labels")
    rig.work()
    [window] = rig.logs.ingest.state.monitoring.open.values()
    assert len(rig.store.read_table(window.totals)) < count / 3
    quality = window.figures.quality
    assert quality.auc == pytest.approx(roc_auc_score(is_fraud, scores), abs=1e-4)
    exact = average_precision_score(is_fraud, scores)
    assert quality.average_precision == pytest.approx(exact, abs=5e-4)
    assert quality.calibration == pytest.approx(scores.sum() / is_fraud.sum(), rel=1e-4)


def test_late_label_reads_the_same_whatever_its_windows_size_and_the_horizon(tmp_path, monkeypatch):
    def bytes_for_a_label(name, rows, hours):
        rig = DisputedRig(tmp_path / name, window={"label_horizon": "99h"})
        rig.run_hours(2)
        rig.run_hour(hour_of_payments(2, rows)[0])
        for hour in range(3, hours):
            rig.run_hour(hour_of_payments(hour, 20)[0])
        rig.land(0, [{"payment_id": "p2-77", "fraud": 1, "reported_at": at(hours - 1)}], "labels")
        sizes = Counter()
        with monkeypatch.context() as patch:
            for method in ("find", "get_ranges"):
                read = getattr(Store, method)

                def counting(store, path, *more, read=read):
                    content = read(store, path, *more)
                    sizes[path.partition("/")[0]] += len(content or b"")
                    return content

                patch.setattr(Store, method, counting)
            rig.work(maintain=False)
        assert window_at(rig, 2).frauds == 1
        assert sizes["landed"] == 0
        return sizes["monitoring"]

    monkeypatch.setattr("streamtrain.learning.monitoring.predictions.FILE_ROWS", 4096)
    monkeypatch.setattr("streamtrain.learning.monitoring.totals.MOST_SCORES", 64)
    assert bytes_for_a_label("large", 24_000, 30) < 1.3 * bytes_for_a_label("small", 4096, 6)


def test_damaged_predictions_stop_no_step_and_are_scored_again(tmp_path, monkeypatch):
    ListedTopics(monkeypatch)
    rig, whole = DisputedRig(tmp_path / "damaged"), DisputedRig(tmp_path / "whole")
    rig.run_hours(5)
    [listed] = rig.logs.ingest.state.monitoring.open[FIRST_HOUR + 2 * HOUR].predictions
    (rig.config.store / listed.file.path).unlink()
    rig.run_hours(3)
    assert (rig.state.progress.windows, listed.file.path in rig.scheduler.damage) == (7, True)
    repair_store(rig.config, examine(rig.store))
    rig.restart()
    rig.work()
    whole.run_hours(8)
    for ours, theirs in zip(rig.review().windows, whole.review().windows, strict=True):
        assert (ours.frauds, ours.auc) == (theirs.frauds, pytest.approx(theirs.auc))
    assert set(whole.store.list("monitoring")) <= listed_paths(whole.logs)


def test_windows_are_scored_on_executors_as_on_the_driver(tmp_path, spark, monkeypatch):
    def figures(name, on_spark):
        rig = DisputedRig(tmp_path / name, schema={"segments": ["country"]})
        if on_spark:
            workers = SparkWorkers(rig.store, HOUR, rig.writer.schema, context=spark.sparkContext)
            rig.scheduler.learner = replace(rig.scheduler.learner, workers=workers)
        for payments, reports in map(hour_of_payments, range(4)):
            rig.land(0, reports, "labels")
            for part in (payments[:300], payments[290:]):
                rig.land(0, part)
        rig.work(maintain=False)
        rig.land(0, [{"payment_id": "p2-295", "fraud": 1, "reported_at": at(3.9)}], "labels")
        rig.work()
        return [(w.payments, w.frauds, w.auc, w.money.loss) for w in rig.review().windows]

    on_the_driver = figures("driver", on_spark=False)
    monkeypatch.setattr(scoring, "_TASK_VALUES", 100)
    monkeypatch.setattr(spark_workers, "SHARD_VALUES", 1000)
    assert np.array(figures("executors", on_spark=True)) == pytest.approx(np.array(on_the_driver))
