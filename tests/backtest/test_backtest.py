import json
import random
import subprocess
import sys
from html.parser import HTMLParser

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import average_precision_score

from tests.commands import streamtrain, streamtrain_json
from tests.payments import payments, write_config

AWKWARD = "<script>$x^$&金額"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data)


def test_scores_follow_the_files_order_and_the_report_keeps_names_as_text(tmp_path):
    rows = [record | {AWKWARD: record["amount"]} for record in payments(range(5))]
    random.Random(0).shuffle(rows)
    rows[7][AWKWARD] = float("inf")
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet")
    config = write_config(tmp_path, name=AWKWARD, schema={"features": [AWKWARD, "merchant"]})
    outputs = ["--scores", tmp_path / "scores.parquet", "--report", tmp_path / "report.html"]
    policies = ["--policy", "incremental", "--policy", "frozen"]
    result = streamtrain_json(
        "backtest", tmp_path / "rows.parquet", "-c", config, *policies, *outputs
    )

    scores = pq.read_table(tmp_path / "scores.parquet").to_pydict()
    scores = {name: column for name, column in scores.items() if name.startswith("score")}
    assert list(scores) == ["score_incremental", "score_frozen"]
    expected_null = [at == 7 or row["payment_id"].startswith("p0-") for at, row in enumerate(rows)]
    for policy, column in zip(result["policies"], scores.values(), strict=True):
        assert [score is None for score in column] == expected_null
        pairs = [(r["fraud"], s) for r, s in zip(rows, column, strict=True) if s is not None]
        recomputed = average_precision_score(*zip(*pairs, strict=True))
        assert policy["quality"]["average_precision"] == pytest.approx(recomputed)
    assert result["rejected"] == 1
    assert not (tmp_path / "state").exists()

    page = Page((tmp_path / "report.html").read_text())
    assert "script" not in page.tags
    assert page.texts.count(AWKWARD) == 2
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert {"Cost", "Decisions", "Drift", "Feature importance"} <= set(page.texts)


def test_multiclass_scores_are_lists_and_no_spark_is_loaded(tmp_path):
    classes = ["games", "fuel", "grocery"]
    rows = [record for record in payments(range(3)) if record["merchant"] in classes]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    schema = {"label": "merchant", "classes": classes, "features": ["amount"], "categorical": []}
    config = write_config(tmp_path, task="multiclass", schema=schema)
    without_spark = (
        "import sys; sys.modules['pyspark'] = None; import streamtrain.__main__ as m; m.main()"
    )
    outputs = ["--scores", tmp_path / "s.parquet", "--report", tmp_path / "r.html"]
    command = ["backtest", tmp_path / "rows.jsonl", "-c", config, *outputs]
    subprocess.run([sys.executable, "-c", without_spark, *command], check=True)
    scores = pq.read_table(tmp_path / "s.parquet")["score"].to_pylist()
    assert (len(scores), scores[0], sum(scores[-1])) == (len(rows), None, pytest.approx(1))
    assert scores[-1][2] > scores[-1][1]


def test_file_too_short_for_a_fit_says_so(tmp_path):
    pq.write_table(pa.Table.from_pylist(payments([0], 1)), tmp_path / "rows.parquet")
    command = ["backtest", tmp_path / "rows.parquet", "-c", write_config(tmp_path)]
    assert "No version went live" in streamtrain(*command, "--report", tmp_path / "r.html").stdout
    assert "did you mean full" in streamtrain(*command, "--policy", "ful", exit_code=2).stderr
    assert "one of the inputs" in streamtrain(*command, "--scores", command[1], exit_code=2).stderr
