import pandas as pd
import pytest
import xgboost

from streamtrain.records.schema import Schema
from streamtrain.registry.export import export_version, export_warnings
from streamtrain.registry.importing import as_model, read_model_file
from streamtrain.store.backends import open_store
from tests.foreign import FEATURES, frame
from tests.payments import as_table, make_config, payments
from tests.servers import published


@pytest.mark.parametrize(
    "merchant",
    [
        lambda record, _: record["merchant"],
        lambda record, _: 900 + 50 * len(record["merchant"]),
        # So many go in as plain codes.
        lambda record, at: f"{record['merchant']}-{at % 40}",
    ],
)
@pytest.mark.parametrize("name", ["model.json", "model.ubj"])
def test_stock_xgboost_scores_a_frame_as_we_do_or_raises(tmp_path, merchant, name):
    records = [
        r | {"merchant": merchant(r, at) if at % 50 else None}
        for at, r in enumerate(payments([0], 3000))
    ]
    config = make_config(tmp_path)
    ours = published(config, records, min_child_weight=0.1).score_rows(as_table(records, config))
    export_version(open_store(config.store), None, tmp_path / name, named=True)
    theirs = xgboost.Booster(model_file=tmp_path / name)
    kinds = pd.Categorical([record["merchant"] for record in records])
    rows = frame(records).assign(merchant=kinds.reorder_categories(kinds.categories.tolist()[::-1]))
    assert "merchant" in theirs.get_score()
    assert theirs.predict(xgboost.DMatrix(rows, enable_categorical=True)) == pytest.approx(
        ours, abs=1e-6
    )
    assert theirs.inplace_predict(rows) == pytest.approx(ours, abs=1e-6)
    with pytest.raises(ValueError, match="feature_names mismatch"):
        theirs.inplace_predict(rows[FEATURES[::-1]])

    assert list(export_warnings(tmp_path / name, named=True)) == []
    assert "--named" in next(export_warnings(tmp_path / name, named=False))
    again = as_model(read_model_file(tmp_path / name, "import"), Schema.of(config), "import")
    assert again.score_rows(as_table(records, config)) == pytest.approx(ours, abs=1e-6)
