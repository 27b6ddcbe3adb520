from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from connectors.errors import UsageError
from streamtrain.demo.simulator import with_report_times
from streamtrain.labels.files import LabelFiles
from streamtrain.labels.join import final_labels
from streamtrain.labels.rules import LabelRules
from streamtrain.records.files.options import FileOptions
from streamtrain.records.schema import Schema
from streamtrain.records.tables import with_order
from tests.payments import payments
from tests.rig import frauds
from tests.scaffold.samples import guess_from, infer, raw


@pytest.mark.parametrize(("label", "task"), [("amount", "regression"), ("merchant", "multiclass")])
def test_task_follows_the_label(tmp_path, label, task):
    assert infer(tmp_path, payments([0]), label).task == task


@pytest.mark.parametrize(
    ("good", "fraud", "task"),
    [
        ("No", "Yes", "binary"),
        ("", "Y", "binary"),
        ("legit", "fraud", "binary"),
        ("no", "fraud", "binary"),
        ("paid", "stolen", "multiclass"),
        (0, 2, "multiclass"),
    ],
)
def test_label_of_two_values_is_binary_or_says_why_not(tmp_path, good, fraud, task):
    records = [r | {"fraud": fraud if r["fraud"] else good} for r in payments([0])]
    guess = guess_from(tmp_path, records)
    assert (guess.label, guess.task) == ("fraud", task)
    assert any("--label-values" in text for text in guess.notes) == (task != "binary")


def test_disputes_are_joined_by_the_payments_id_and_not_by_their_own(tmp_path):
    rows = [
        row | {"payment_id": at}
        for at, row in enumerate(with_report_times(payments(range(24), 100)))
    ]
    reports = [
        {
            "id": at,
            "dispute_id": at,
            "payment": row["payment_id"],
            "reason": 4,
            "paid": row["time"],
            "opened": row["reported_at"],
        }
        for at, row in enumerate(frauds(rows))
    ]
    bare = [{k: v for k, v in row.items() if k not in ("fraud", "reported_at")} for row in rows]
    config = infer(tmp_path, bare, reports=reports)
    schema, window = config.schema, config.window
    assert (schema.id, schema.label_id, schema.label_time, schema.label_default) == (
        "payment_id",
        "payment",
        "opened",
        1,
    )
    assert (window.unlabelled, window.horizon > window.label_delay) == ("negative", True)
    with pytest.raises(UsageError, match="--label-id"):
        infer(tmp_path, bare, reports=[{"payment": "other"}])


def test_each_file_of_labels_is_a_feed_and_a_status_is_asked_about(tmp_path):
    rows = raw()
    bad = [row for row in rows if row.pop("is_fraud")]

    def told(of, days, **fields):
        at = (str(row["time"] + timedelta(days)) for row in of)
        return [
            {"payment_id": r["payment_id"], "at": t} | fields for r, t in zip(of, at, strict=True)
        ]

    feeds = {
        "reviews": told(bad[:5], 1, verdict="ok") + told(bad[5:9], 1, verdict="Fraud"),
        "disputes": told(bad, 2, status="opened") + told(bad[-20:], 3, status="reversed"),
    }
    with pytest.raises(UsageError, match=r'--label-values "opened=\?,reversed=\?"'):
        infer(tmp_path, rows, reports=feeds)
    config = infer(tmp_path, rows, reports=feeds, label_values="opened=1,reversed=0")
    files = [(None, tmp_path / f"{name}.jsonl") for name in feeds]
    records = FileOptions().records(tmp_path / "rows.parquet", Schema.of(config), files)
    reports = LabelFiles(records.labels, config)
    reports.meet(table := with_order(pa.concat_tables(records.tables()), 0, 0))
    found, _ = final_labels(table, LabelRules.of(config), reports.reports())
    assert (found.sum(), np.isnan(found).any()) == (len(bad) - 25, False)
