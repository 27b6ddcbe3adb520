"""`init --events` and its starter rules, on files that have no attack."""

import numpy as np
import pandas as pd
import pytest

from connectors.errors import UsageError
from streamtrain.backtest.run import run_backtest
from streamtrain.decisions.rule_files import read_rules
from streamtrain.records.files.options import FileOptions
from streamtrain.records.schema import Schema
from streamtrain.scaffold.starter_rules import MOST_GOOD_SHARE
from tests.commands import streamtrain
from tests.scaffold.samples import inferred

START = pd.Timestamp("2026-03-01", tz="UTC")
ROWS = 4000


def traffic(seed):
    rng = np.random.default_rng(seed)
    users = rng.integers(400, size=ROWS)
    return pd.DataFrame(
        {
            "payment_id": [f"p{n}" for n in range(ROWS)],
            "time": START + pd.to_timedelta(np.sort(rng.integers(20 * 86_400, size=ROWS)), "s"),
            "amount": rng.lognormal(3, 1, ROWS).round(2),
            "account_id": [f"a{n}" for n in users],
            "shop_id": [f"s{n}" for n in rng.integers(30, size=ROWS)],
            "is_fraud": (rng.random(ROWS) < 0.03) * 1,
            "is_declined": rng.random(ROWS) < 0.05,
        }
    )


def write_files(folder, payments):
    rng = np.random.default_rng(2)
    some, few = payments.sample(2000, random_state=0), payments.sample(100, random_state=1)
    tables = {
        "answers": {
            "charge": payments.payment_id,
            "ts": (payments.time - pd.Timestamp(0, tz="UTC")) // pd.Timedelta("1ms") + 500,
            "Issuer Result": np.where(payments.is_declined, "REFUSED", "AUTHORISED"),
        },
        "logins": {
            "event_id": [f"e{n}" for n in range(2000)],
            "at": some.time - pd.Timedelta("2min"),
            "who": some.account_id,
            "kind": rng.choice(["login", "failed", "password reset"], 2000, p=[0.9, 0.08, 0.02]),
        },
        "refunds": {
            "payment_id": few.payment_id,
            "refunded_at": few.time + pd.Timedelta("2D"),
            "status": rng.choice(["succeeded", "failed"], 100, p=[0.7, 0.3]),
        },
    }
    folder.mkdir(exist_ok=True)
    payments.drop(columns="is_declined").to_csv(folder / "payments.csv", index=False)
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(folder / f"{name}.csv", index=False)
    return folder / "payments.csv", [(name, folder / f"{name}.csv") for name in tables]


def test_each_file_becomes_a_stream_with_aggregates(tmp_path):
    path, events = write_files(tmp_path, traffic(0))
    config, _ = inferred(path, events=events, label_delay="1d")
    answers, logins, refunds = config.streams
    assert (answers.payment, answers.time, answers.time_unit) == ("charge", "ts", "ms")
    assert answers.outcome_observed == 'record["Issuer Result"] == "AUTHORISED"'
    assert (logins.id, logins.entities) == ("event_id", {"account": ("who",)})
    assert (refunds.payment, refunds.outcome_observed) == ("payment_id", None)
    assert [(each.name, each.op, len(each.by)) for each in config.activity.aggregates] == [
        ("declines_1h", "count", 2),
        ("since_decline", "since_last", 2),
        ("failed_logins_1d", "count", 1),
        ("since_password_reset_logins", "since_last", 1),
        ("failed_refunds_1d", "count", 2),
        ("refunds_30d", "count", 2),
    ]


def test_file_that_is_about_nothing_known_is_refused(tmp_path):
    path, _ = write_files(tmp_path, traffic(0))
    (tmp_path / "other.csv").write_text("at,who\n2026-03-01 10:00,x\n2026-03-01 11:00,y\n")
    with pytest.raises(UsageError, match=r"no column of .*other.csv .* \(account_id, shop_id\)"):
        inferred(path, events=[(None, tmp_path / "other.csv")], label_delay="1d")


def test_starter_rules_stop_an_attack_that_their_files_never_had(tmp_path):
    path, events = write_files(tmp_path, traffic(0))
    options = [word for name, file in events for word in ("--events", f"{name}={file}")]
    rules = tmp_path / "rules.yaml"
    done = streamtrain("init", path, *options, "--label-delay", "1d", "--rules-out", rules)
    config, same = inferred(path, events=events, label_delay="1d")
    assert done.stdout == same.config
    assert {rule.then for rule in read_rules(rules, config)} == {"challenge"}

    tests = (
        traffic(1).head(100).assign(shop_id="s3", is_fraud=1, is_declined=np.arange(100) % 3 > 0)
    )
    tests["payment_id"] = [f"test{n}" for n in range(100)]
    tests["account_id"] = [f"stolen{n}" for n in range(100)]
    tests["time"] = START + pd.Timedelta("19D") + pd.to_timedelta(np.arange(100) * 20, "s")
    path, events = write_files(
        tmp_path / "later", pd.concat([traffic(1), tests]).sort_values("time")
    )
    records = FileOptions().records(path, Schema.of(config), events=events)
    scores = run_backtest(records, config, ["frozen"], rules_path=rules).scores.to_pandas()
    is_stopped, is_a_test = scores.action_rules == "challenge", scores.id.str.startswith("test")
    assert is_stopped[is_a_test].mean() > 0.9
    assert is_stopped[~is_a_test].mean() < 2 * MOST_GOOD_SHARE
