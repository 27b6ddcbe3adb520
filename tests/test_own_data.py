"""The README's commands and the manual's Python, run as they are written."""

import os
import subprocess

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from streamtrain import StreamtrainError, load_config, load_model, read_history
from streamtrain.demo.simulator import with_report_times
from tests.commands import PATH, streamtrain, streamtrain_json
from tests.foreign import FEATURES, classifier, frame, saved
from tests.manual import blocks
from tests.payments import payments
from tests.rig import frauds

RECORDS = with_report_times(payments(range(30), 300))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("own"), pd.DataFrame(RECORDS)
    rows.drop(columns=["fraud", "reported_at"]).to_csv(folder / "payments.csv", index=False)
    disputes = rows[rows.fraud == 1].rename(
        columns={"payment_id": "charge", "reported_at": "opened"}
    )
    disputes[["charge", "opened"]].to_csv(folder / "disputes.csv", index=False)
    saved(classifier(), folder / "model.json")
    [commands] = (block for block in blocks("README.md", "sh") if "streamtrain init" in block)
    install, *rest = commands.splitlines()
    assert (install.split()[:2], len(rest)) == (["pip", "install"], 2)
    subprocess.run(
        ["sh", "-ec", "\n".join(rest)], cwd=folder, env=os.environ | {"PATH": PATH}, check=True
    )
    streamtrain("import", folder / "model.json", "-c", folder / "config.yaml")
    return folder


def test_two_files_and_a_model_become_a_report_that_compares_them(folder):
    report = (folder / "backtest.html").read_text()
    assert "<th>incremental</th><th>model</th>" in report
    assert f"0 of {len(frauds(RECORDS))} labels found no record" in report


def test_python_examples_run(folder, monkeypatch):
    monkeypatch.chdir(folder)
    exec("\n".join(blocks("docs/python.md", "python")), names := {})
    assert len(names["result"].scores) == len(names["scores"]) == len(RECORDS)
    assert read_history(names["config"]) == streamtrain_json("history", "-c", "config.yaml")


def test_score_gives_each_row_its_score_in_order_as_the_api_does(folder, tmp_path):
    rows = pd.DataFrame(RECORDS)[FEATURES].astype({"amount": object})
    model = load_model(load_config(folder / "config.yaml"))
    expected = classifier().predict_proba(frame(RECORDS))[:, 1]
    for given in (RECORDS, frame(RECORDS), folder / "payments.csv"):
        assert model.score(given) == pytest.approx(expected, abs=1e-6)
    assert model.score([]).shape == model.score(frame(RECORDS)[:0]).shape == (0,)

    rows.loc[5, "amount"], expected[5] = "junk", np.nan
    rows.to_csv(tmp_path / "new.csv", index=False)
    said = streamtrain(
        "score", tmp_path / "new.csv", "-c", folder / "config.yaml", "--out", tmp_path / "s.pq"
    )
    found = pq.read_table(tmp_path / "s.pq")
    assert found["score"].to_numpy() == pytest.approx(expected, abs=1e-6, nan_ok=True)
    assert (found["version"][4:6].to_pylist(), "line 7: amount" in said.stdout) == ([1, None], True)
    with pytest.raises(StreamtrainError, match="line 7: amount"):
        model.score(tmp_path / "new.csv")
