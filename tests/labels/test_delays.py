"""Scores stay calibrated while labels are on their way, and users are told what to set."""

from datetime import timedelta
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamtrain.backtest.report.overview import notes
from streamtrain.backtest.report.page import render_report
from streamtrain.backtest.run import run_backtest
from streamtrain.config.loading import load_config
from streamtrain.labels.delays import DelayModel
from streamtrain.labels.late import CHANGE
from streamtrain.records.files.formats import DataFile
from streamtrain.records.files.options import FileOptions
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.schema import Schema
from streamtrain.scaffold.guess import guess_config
from streamtrain.scaffold.hints import Hints
from streamtrain.scaffold.sample import read_sample
from streamtrain.scaffold.template import render_config
from streamtrain.store.samples import DelayCounts
from streamtrain.trainer.status import read_status
from tests.payments import FIRST_HOUR, HOUR, delayed, make_config, payments
from tests.replays import decisions, replayed
from tests.rig import Rig, frauds

HOURS = 36


@cache
def stream():
    """A tenth are frauds: most of the dear payments, and a few others."""
    random = np.random.default_rng(0)
    return [
        r | {"fraud": int(random.random() < (0.8 if r["amount"] > 150 else 0.02))}
        for r in payments(range(HOURS), 500)
    ]


@pytest.mark.parametrize(
    ("unlabelled", "late_frauds", "late_goods"),
    [("negative", 0.5, 0), ("drop", 0.6, 0), ("drop", 0.5, 0.5), ("drop", 0, 0.7)],
)
def test_scores_are_calibrated_once_a_horizon_has_passed(
    tmp_path, unlabelled, late_frauds, late_goods
):
    luck = np.random.default_rng(1).random(len(stream()))
    records = [
        delayed(record, 12 * (draw < (late_frauds if record["fraud"] else late_goods)))
        for record, draw in zip(stream(), luck.tolist(), strict=True)
    ]
    config = make_config(
        tmp_path,
        schema={"label_time": "reported_at"},
        window={"label_horizon": "14h", "unlabelled": unlabelled},
        training={"cold": {"num_round": 40}, "warm": {"num_round": 10}},
    )
    run, since = replayed(records, config), 20
    predicted = sum(run.scores[FIRST_HOUR + hour * HOUR].sum() for hour in range(since, HOURS))
    assert predicted / len(frauds(records[since * 500 :])) == pytest.approx(1, abs=0.1)
    assert "held" not in decisions(run)
    assert decisions(run)[since:].count("rejected") <= 1
    reported = [commit.quality.calibration for commit in run.commits[since:]]
    assert np.mean(reported) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("every", [1, 3])
def test_share_known_at_each_age_is_learned_from_windows_with_gaps_too(tmp_path, every):
    config = make_config(tmp_path, window={"label_horizon": "100h"})
    model = DelayModel(DelayCounts(), config)
    for hour in range(0, 300, every):
        changes = np.zeros(40, CHANGE)
        changes["time"], changes["after"] = np.repeat([hour - 6, hour - 60], 20) * HOUR, 1
        model.count(changes)
        model.age(hour * HOUR)
        model.add_rows(hour * HOUR, hour * HOUR, 1000, 940, 60)
        model = DelayModel(model.stored(), config)
    known = model.completeness(np.array([0, 30, 90]))
    assert known.positives == pytest.approx([0.6, 0.8, 1], abs=0.02)
    assert (known.negatives.tolist(), known.hidden, len(model.windows) <= 100) == ([1] * 3, 1, True)


def week_late(hours):
    """Four frauds in five are reported a week after the payment."""
    records = payments(hours, 300)
    late = {id(record) for at, record in enumerate(frauds(records)) if at % 5}
    return [
        delayed(r, 168 if id(r) in late else 0) if r["fraud"] else r | {"reported_at": None}
        for r in records
    ]


def test_init_proposes_the_delays_and_a_backtest_names_the_cause_without_them(tmp_path):
    pq.write_table(
        pa.Table.from_pylist(week_late(range(0, 24 * 60, 24))), path := tmp_path / "f.parquet"
    )
    (tmp_path / "c.yaml").write_text(
        render_config(guess_config(read_sample(path, FileOptions()), Hints()))
    )
    window = load_config(tmp_path / "c.yaml", {}).window
    assert timedelta(days=6) <= window.label_delay <= window.horizon <= timedelta(days=8)

    config = make_config(
        tmp_path, schema={"label_time": "reported_at"}, training={"policy": "frozen"}
    )
    result = run_backtest(RecordFile(DataFile(path), Schema.of(config)), config).result
    advice = "80% after window.label_horizon, too late to be learned: set window.label_delay to 8d"
    assert advice in "".join(notes(result))
    assert advice in render_report(result)


@pytest.mark.parametrize(
    ("days", "advice"),
    [(7, "to 0s and window.label_horizon to 8d"), (30, "window.label_horizon to 31d")],
)
def test_status_says_what_share_of_frauds_come_too_late(tmp_path, days, advice):
    rig = Rig(
        tmp_path,
        kafka={"label_topic": "labels"},
        window={"label_delay": "0s", "label_horizon": "0s"},
    )
    records = payments([0], 2000)
    rig.report(frauds(records)[:5], 1)
    rig.report(frauds(records)[5:15], 1, days * 24)
    rig.land(0, [record | {"fraud": None} for record in records])
    for hour in (1, 2, days * 24 - 1, days * 24, days * 24 + 1, days * 24 + 2):
        rig.land(0, [record | {"fraud": None} for record in payments([hour], 10)])
        rig.work()
    reports = read_status(rig.config).fraud_reports
    assert (reports.frauds, reports.after_label_horizon) == (15, 0.6667)
    assert advice in reports.advice
