import pyarrow as pa
import pytest

from connectors.errors import StreamtrainError
from streamtrain import run_backtest
from streamtrain.backtest.report.overview import notes
from tests.payments import make_config, payments


def test_labels_without_times_stand_in_the_order_of_their_file(tmp_path):
    config, rows = make_config(tmp_path), payments([0], 5)
    reports = pa.table({"payment_id": ["p0-0", "p0-1", "p0-0", "p0-2"], "fraud": [1, 1, 0, 0]})
    done = run_backtest(pa.Table.from_pylist(rows).drop_columns("fraud"), config, reports)
    assert done.scores["label"].to_pylist() == [0, 1, 0, None, None]


@pytest.mark.parametrize(
    ("reports", "cause"),
    [
        (None, "no row with a fraud: .* --labels"),
        ({"payment_id": ["p0-0"], "fraud": [1]}, "window.unlabelled: .* only frauds"),
        ({"payment_id": ["x"], "fraud": [0]}, "none of the 1 labels"),
        ({"payment": ["p0-0"], "fraud": [0]}, "schema.label_id"),
        ({"payment_id": ["p0-0"]}, "schema.label_default"),
    ],
)
def test_backtest_without_usable_labels_names_the_cause(tmp_path, reports, cause):
    rows = pa.Table.from_pylist(payments([0], 5)).drop_columns("fraud")
    with pytest.raises(StreamtrainError, match=cause):
        run_backtest(rows, make_config(tmp_path), reports and pa.table(reports))


@pytest.mark.parametrize("hours_with_both", [0, 1])
def test_backtest_of_frauds_alone_claims_no_precision(tmp_path, hours_with_both):
    rows = [*payments(range(hours_with_both)), *(r for r in payments(range(1, 4)) if r["fraud"])]
    result = run_backtest(pa.Table.from_pylist(rows), make_config(tmp_path)).result
    assert result.policies[0].quality.average_precision is None
    assert "set window.unlabelled to negative" in "".join(notes(result))
