"""Another system's score is landed beside each record, and reaches no model."""

import json
import math

import pandas as pd
import pyarrow as pa
import pytest

from streamtrain.errors import ConfigError
from streamtrain.records.files.formats import DataFile
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.parser import RecordParser
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import scoring_schema_of
from tests.payments import make_config, payments
from tests.rig import Rig

NESTED = {"incumbent_score": "risk.score"}
SCORES = [870.0, -2.5, math.nan, 0.25]


def scored(count):
    records = payments([0], count)
    for at, record in enumerate(records):
        if not math.isnan(score := SCORES[at % 4]):
            record["risk"] = {"score": score}
    return records


def scores_of(tables):
    column = pa.concat_tables(tables)["incumbent_score"]
    assert (column.type, column.null_count) == (pa.float32(), 0)
    return column.to_pylist()


@pytest.mark.parametrize("count", [8, 200])
def test_score_is_landed_from_a_topic(tmp_path, count):
    rig = Rig(tmp_path, schema=NESTED)
    rig.land(0, scored(count))
    landed = (rig.store.read_table(listed.file) for listed in rig.logs.ingest.state.catalog.rows)
    assert scores_of(landed) == pytest.approx(SCORES * (count // 4), nan_ok=True)


@pytest.mark.parametrize("name", ["p.csv", "p.jsonl", "p.parquet", "without.csv"])
def test_score_is_read_from_a_file_that_need_not_have_it(tmp_path, name):
    records, path = scored(200), tmp_path / name
    expected = SCORES * 50
    if name == "p.csv":
        pd.json_normalize(records).to_csv(path, index=False)
    elif name == "p.jsonl":
        path.write_text("\n".join(map(json.dumps, records)))
    elif name == "p.parquet":
        pd.DataFrame([{"risk": None} | record for record in records]).to_parquet(path)
    else:
        pd.DataFrame(payments([0], 200)).to_csv(path, index=False)
        expected = [math.nan] * 200
    file = RecordFile(DataFile(path), Schema.of(make_config(tmp_path, schema=NESTED)))
    assert scores_of(file.tables()) == pytest.approx(expected, nan_ok=True)


def test_request_is_scored_whatever_it_says_of_the_score(tmp_path):
    schema = Schema.of(make_config(tmp_path, schema=NESTED | {"required": ["risk.score"]}))
    parser, [record] = RecordParser(scoring_schema_of(schema, schema)), payments([0], 1)
    assert parser.features(record | {"risk": {"score": "high"}}) == parser.features(record)


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({"features": ["amount", "theirs"], "categorical": []}, "take it out of features"),
        ({"entities": {"card": ["theirs"]}}, "take it out of entities.card"),
        ({"derived": {"twice": "theirs * 2.0"}}, "theirs; leave it out"),
    ],
)
def test_config_that_would_lean_on_the_score_is_refused(tmp_path, changes, remedy):
    with pytest.raises(ConfigError, match=remedy):
        make_config(tmp_path, schema={"incumbent_score": "theirs"} | changes)


def test_multiclass_task_has_no_incumbent_score(tmp_path):
    with pytest.raises(ConfigError, match="incumbent_score: a multiclass task"):
        make_config(tmp_path, task="multiclass", schema=NESTED | {"classes": ["a", "b"]})
