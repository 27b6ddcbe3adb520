"""Every command that takes a file gives, for every format, what it gives for a plain CSV."""

import json
from datetime import datetime, timedelta

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml
from typer.testing import CliRunner

from streamtrain.cli.main import app
from tests.records.files.savers import SAVERS

COUNT = 240


def tables():
    rng, start = np.random.default_rng(0), datetime(2026, 3, 1)  # noqa: DTZ001
    times = [start + timedelta(minutes=30 * n, seconds=7) for n in range(COUNT)]
    amounts = (rng.integers(100, 9999, COUNT) / 100 + 0.001).round(3).tolist()
    payments = [
        [f"p{n}", times[n], amounts[n], ["food", "fuel"][n % 2], f"c{n % 25}"] for n in range(COUNT)
    ]
    answers = [
        [f"p{n}", times[n] + timedelta(seconds=1), "approved" if n % 7 else "declined"]
        for n in range(COUNT)
    ]
    frauds = (n for n in range(COUNT) if amounts[n] > 70 and n % 7)
    return {
        "payments": [["payment_id", "time", "amount", "kind", "card_id"], *payments],
        "answers": [["payment_id", "at", "status"], *answers],
        "disputes": [
            ["payment_id", "reported_at"],
            *([f"p{n}", times[n] + timedelta(hours=1)] for n in frauds),
        ],
        "keys": [["card_id", "why"], ["c1", "lost"], ["c2", "lost"], ["c3", "stolen"]],
    }


def run(*words):
    done = CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def results(folder, suffix, broker):
    files = {name: folder / f"{name}{suffix}" for name in tables()}
    for name, rows in tables().items():
        SAVERS[suffix](files[name], rows)
    given = [files["payments"], "--labels", files["disputes"], "--events", files["answers"]]
    inferred = run("init", *given, "--rules-out", folder / "rules.yaml")

    settings = yaml.safe_load(inferred)
    topics = {key: f"{folder.name}-{key}" for key in ("topic", "label_topic")}
    settings["kafka"] = topics | {"bootstrap_servers": broker}
    settings["streams"][0]["topic"] = f"{folder.name}-answers"
    settings["window"] |= {"size": "2d", "warmup": 1}
    settings["training"] = {"engine": "local", "cold": {"num_round": 3}}
    (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    config = ["-c", folder / "config.yaml"]

    run("backtest", *given, *config, "--scores", folder / "replayed.parquet")
    fitted = json.loads(run("fit", *given, *config, "--register", "--json"))
    run("score", files["payments"], *config, "--out", folder / "scores.parquet")
    return {
        "init": inferred,
        "rules": (folder / "rules.yaml").read_text(),
        "backtest": pq.read_table(folder / "replayed.parquet").to_pydict(),
        "fit": (fitted["train_rows"], fitted["rejected"], fitted["quality"]),
        "score": pq.read_table(folder / "scores.parquet").to_pydict(),
        "backfill": json.loads(run("backfill", *given, *config, "--json")),
        "block": run("block", *config, "--entity", "card", "--keys", files["keys"], "--force"),
        "produce": run("produce", *given, *config).replace(folder.name, ""),
    }


@pytest.fixture(scope="module")
def plain(tmp_path_factory, broker):
    return results(tmp_path_factory.mktemp("plain"), ".csv", broker)


def test_plain_files_are_read_whole(plain):
    assert plain["fit"][:2] == (COUNT - len(range(0, COUNT, 7)), 0)
    assert None not in plain["score"]["score"]
    assert len(set(plain["backtest"]["score"])) > 2
    assert plain["block"].startswith("3 keys")
    assert f"{COUNT} records" in plain["produce"]


@pytest.mark.parametrize("suffix", [suffix for suffix in SAVERS if suffix != ".csv"])
def test_format_changes_no_result(tmp_path_factory, broker, plain, suffix):
    assert results(tmp_path_factory.mktemp("saved"), suffix, broker) == plain
