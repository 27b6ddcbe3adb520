"""`init`'s config, read back over the export that it came from, against what really happened."""

import numpy as np
import pyarrow as pa
import pytest

from streamtrain.batch.staging import StagedRows
from streamtrain.records.files.options import FileOptions
from streamtrain.records.schema import Schema
from streamtrain.store.backends import open_store
from streamtrain.store.door import Door
from tests.scaffold import exports
from tests.scaffold.samples import inferred


@pytest.mark.parametrize(
    ("shape", "features", "incumbent_score"),
    [
        (exports.disputes_on_the_rows, {"Amount", "Currency", "Card Issue Country"}, None),
        (
            exports.acquirers_words_and_a_zone,
            {"Amount", "Currency", "Issuer Country"},
            "Risk Scoring",
        ),
        (exports.statement_with_refunds, {"Gross", "Currency", "Country Code"}, None),
        (exports.a_status_in_both_files, {"Amount Authorized", "Country of Issuance"}, None),
        (
            exports.orders_with_a_line_for_each_item,
            {"Total", "Discount Amount", "Lineitem quantity", "Billing Country"},
            None,
        ),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_export_is_learned_as_it_happened(tmp_path, shape, features, incumbent_score):
    history = exports.history()
    payments, disputes = shape(history)
    payments.to_csv(path := tmp_path / "payments.csv", index=False)
    labels = []
    if disputes is not None:
        disputes.to_csv(tmp_path / "disputes.csv", index=False)
        labels = [(None, tmp_path / "disputes.csv")]
    config, _ = inferred(path, labels, label_delay="1d")
    assert (set(config.schema.features), config.schema.incumbent_score) == (
        features,
        incumbent_score,
    )
    assert len(config.schema.entities) == 1

    records = FileOptions().records(path, Schema.of(config), labels)
    staged = StagedRows.of(records, config, open_store(tmp_path), "rows", 0, Door())
    learned = pa.concat_tables(staged.tables()).select(["time", "label", "amount"]).to_pandas()
    went_through = history[~history.is_declined]
    assert records.rejected == 0
    assert learned.time.tolist() == went_through.time.tolist()
    assert learned.label.tolist() == went_through.is_fraud.astype(float).tolist()
    assert np.allclose(learned.amount, went_through.amount)
