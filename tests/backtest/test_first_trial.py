"""What a team sees in its first hour: its own model beside ours, and disputes still to come."""

import numpy as np
import pyarrow as pa
import pytest
import xgboost
from sklearn.metrics import average_precision_score

import streamtrain
from streamtrain.backtest.report.overview import notes
from streamtrain.batch.fit import FitRequest, run_fit
from streamtrain.batch.importing import import_model
from streamtrain.errors import ConfigError
from streamtrain.learning.incumbent import Incumbent
from streamtrain.records.files.formats import DataTable
from streamtrain.records.files.options import FileOptions
from streamtrain.records.schema import Schema
from streamtrain.registry.models import ArtifactCache
from tests.payments import FIRST_HOUR, HOUR, make_config
from tests.rig import Rig

FEATURES = ["a", "b", "c", "d"]
SCHEMA = {"features": FEATURES, "categorical": [], "amount": None}
TIME = pa.timestamp("us", "UTC")


def made_up(seed, count, hours, base=-4.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, len(FEATURES))).astype(np.float32)
    frauds = rng.random(count) < 1 / (1 + np.exp(-base - 2 * x[:, 0] - x[:, 1]))
    times = pa.array(FIRST_HOUR + np.arange(count) * (hours * HOUR // count), TIME)
    known = {"payment_id": np.arange(count), "time": times, "fraud": frauds * 1}
    return pa.table(known | dict(zip(FEATURES, x.T, strict=True)))


def matrix(rows):
    return np.column_stack([rows[name] for name in FEATURES])


def own_model(path, rows, sign=1, **parameters):
    parameters = {"objective": "binary:logistic", "max_depth": 1, "nthread": 1} | parameters
    xgboost.train(parameters, xgboost.DMatrix(sign * matrix(rows), rows["fraud"]), 80).save_model(
        path
    )
    return path


def disputes_of(rows, mean_hours):
    frauds = rows.filter(np.asarray(rows["fraud"]) == 1)
    waits = np.random.default_rng(0).gamma(3, mean_hours * HOUR / 3, len(frauds)).astype(int)
    times = pa.array(np.asarray(frauds["time"].cast(pa.int64())) + waits, TIME)
    return pa.table({"payment_id": frauds["payment_id"], "reported_at": times})


def test_figures_allow_for_disputes_that_have_not_had_time_to_come(tmp_path):
    schema = SCHEMA | {"label_time": "reported_at", "label_default": 1}
    window = {"label_delay": "3h", "label_horizon": "12h", "unlabelled": "negative"}
    config = make_config(
        tmp_path, schema=schema, window=window, training={"cold": {"num_round": 30}}
    )
    rows = made_up(0, 24_000, 20, base=-3)
    every, rows = disputes_of(rows, 4), rows.drop_columns("fraud")
    so_far = every.filter(
        np.asarray(every["reported_at"].cast(pa.int64())) < FIRST_HOUR + 20 * HOUR
    )
    whole, cut = (streamtrain.run_backtest(rows, config, of).result for of in (every, so_far))
    truth, found = whole.policies[0].quality, cut.policies[0].quality
    assert (truth.known_share, found.known_share < 0.8) == (None, True)
    for figure in ("average_precision", "review_precision", "calibration"):
        assert getattr(found, figure) == pytest.approx(getattr(truth, figure), rel=0.05)
    assert any("yet to be reported" in note for note in notes(cut))

    def fitted(labels):
        records = FileOptions().records(
            DataTable(rows, ""), Schema.of(config), [(None, DataTable(labels, ""))]
        )
        return run_fit(FitRequest(records, test_share=0.3), config).quality

    assert fitted(so_far).average_precision == pytest.approx(
        fitted(every).average_precision, rel=0.1
    )


def test_stream_figures_allow_for_them_too(tmp_path):
    window = {"label_delay": "0s", "label_horizon": "4h"}
    rig = Rig(tmp_path, schema=SCHEMA, window=window, training={"reservoir_rows": 2000})
    rows = made_up(1, 20_000, 10, base=-2)
    told = {row["payment_id"]: row for row in disputes_of(rows, 1.2).to_pylist()}
    rig.land(0, [row | told.get(row["payment_id"], {}) for row in rows.to_pylist()])
    rig.work(maintain=False)
    commit, live = rig.commits[-1], rig.state.versions.kept[rig.commits[-1].scored_by[0]]
    scores = ArtifactCache(rig.store).model(live).score(matrix(rows))
    assert commit.quality.known_share == pytest.approx(0.2, abs=0.06)
    truth = average_precision_score(rows["fraud"], scores)
    assert commit.quality.average_precision == pytest.approx(truth, rel=0.2)


def test_advice_keeps_the_users_model_unless_later_rows_show_a_better(tmp_path):
    config = make_config(tmp_path, schema=SCHEMA, training={"cold": {"num_round": 30}})
    rows = made_up(2, 4000, 8, base=-5)

    def advice(model, **options):
        done = streamtrain.run_backtest(rows, config, models=[model], **options)
        return done.result.recommendation, done.result.policies[1].quality.rows

    mine = own_model(tmp_path / "mine.json", made_up(3, 1000, 1, base=-5))
    assert advice(mine)[0].startswith("Neither side is recommended")
    until = rows["time"][1999].as_py().isoformat()
    text, measured = advice(mine, trained_until=until)
    assert (text.startswith("Keep mine"), text.endswith(" more."), measured) == (True, True, 2000)
    poor = own_model(tmp_path / "poor.json", made_up(3, 3000, 1), sign=-1)
    assert advice(poor, trained_until="2020-01-01")[0].startswith("Choose incremental")


def test_fixed_models_threshold_comes_from_earlier_rows(tmp_path):
    config = make_config(tmp_path, schema=SCHEMA, decision={"flag_share": 0.05})
    rows, mine = made_up(4, 6000, 6), own_model(tmp_path / "mine.json", made_up(5, 3000, 1))
    rows = rows.set_column(3, "a", [np.asarray(rows["a"]) + (np.arange(6000) >= 3000)])
    rates = [
        [window.quality.flag_rate for window in done.result.policies[1].windows[1:3]]
        for done in (
            streamtrain.run_backtest(r, config, models=[mine]) for r in (rows[:3000], rows)
        )
    ]
    assert rates[0] == rates[1] == pytest.approx([0.05] * 2, abs=0.02)


@pytest.mark.parametrize(("sign", "base"), [(1, -7), (-1, -3)])
def test_imported_model_stands_until_it_is_beaten(tmp_path, sign, base):
    training = {"cold_every": 3, "cold": {"num_round": 20}, "warm": {"num_round": 25}}
    rig = Rig(tmp_path, schema=SCHEMA, training=training)
    mine = own_model(tmp_path / "mine.json", made_up(6, 20_000, 1, -5), sign, scale_pos_weight=9)
    import_model(mine, rig.config, promote=True, missing=None)
    rig.restart()
    rig.land(0, made_up(7, 4000, 8, base).to_pylist())
    rig.work(maintain=False)
    later, cache, state = made_up(8, 20_000, 1, -5), ArtifactCache(rig.store), rig.state
    first, *others = (
        average_precision_score(later["fraud"], cache.model(version).score(matrix(later)))
        for version in state.versions.kept.values()
        if version.promoted
    )
    assert min(others, default=first) >= 0.95 * first
    assert state.live.fit.stands_on_import == (sign == 1)
    assert (state.trend.rejections, "the imported model" in str(rig.commits)) == (0, True)


def test_keys_that_never_come_back_are_missing_in_training_as_when_served(tmp_path):
    schema = SCHEMA | {"features": [*FEATURES, "card"], "categorical": ["card"]}
    config = make_config(tmp_path, schema=schema, training={"cold": {"num_round": 40}})
    rows, rng = made_up(9, 12_000, 12), np.random.default_rng(0)
    frauds = np.asarray(rows["fraud"])
    good = np.where(
        rng.random(12_000) < 0.5, rng.integers(200, size=12_000), 999 + np.arange(12_000) // 40
    )
    rows = rows.append_column("card", [np.where(frauds, -1 - frauds.cumsum() // 8, good)])
    quality = streamtrain.run_backtest(rows, config).result.policies[0].quality
    assert quality.calibration == pytest.approx(1, abs=0.15)
    records = FileOptions().records(DataTable(rows, ""), Schema.of(config))
    assert run_fit(
        FitRequest(records, test_share=0.3), config
    ).quality.calibration == pytest.approx(1, abs=0.15)


def test_backtest_of_a_config_with_a_decision_topic_expects_no_served_scores(tmp_path):
    kafka = {"bootstrap_servers": "127.0.0.1:1", "topic": "t", "decision_topic": "d"}
    config = make_config(tmp_path, schema=SCHEMA, kafka=kafka)
    [policy] = streamtrain.run_backtest(made_up(9, 3000, 6), config).result.policies
    assert policy.quality.auc > 0.5
    assert {window.quality.unscored_share for window in policy.windows} == {None}


def test_model_is_refused_until_it_is_said_what_its_sentinel_meant(tmp_path):
    rig, rows = Rig(tmp_path, schema=SCHEMA), made_up(10, 900, 3, base=-2)
    mine = own_model(tmp_path / "mine.json", rows)
    rows = rows.set_column(3, "a", [np.where(np.arange(900) % 9, rows["a"], -999)])
    rig.feed(rows.to_pylist())
    with pytest.raises(ConfigError, match="a is often -999"):
        import_model(mine, rig.config, promote=True, missing=None)
    with pytest.raises(ConfigError, match="a is often -999"):
        streamtrain.run_backtest(rows, rig.config, models=[mine])
    assert import_model(mine, rig.config, promote=True, missing=np.nan).promoted


def test_import_gets_a_threshold_even_if_no_new_round_is_harmless(tmp_path, monkeypatch):
    monkeypatch.setattr(Incumbent, "harmless_rounds", lambda self, warm, least: least)
    rig = Rig(tmp_path, schema=SCHEMA, decision={"flag_share": 0.05})
    mine = own_model(tmp_path / "mine.json", made_up(6, 3000, 1))
    import_model(mine, rig.config, promote=True, missing=None)
    rig.restart()
    rig.feed(made_up(7, 1500, 5).to_pylist())
    assert (rig.state.live.number, rig.state.live.fit.rounds) == (2, 80)
    assert rig.commits[-1].quality.flag_rate == pytest.approx(0.05, abs=0.04)
