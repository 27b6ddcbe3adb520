"""One set of payments is the same records in every form that a warehouse or a person saves."""

import json

import msgspec
import pyarrow as pa
import pytest

from connectors.errors import StreamtrainError
from streamtrain.records.entities import Entity
from streamtrain.records.files.options import FileOptions
from tests.records.files.forms import FORMS, HEADER, ROWS, SCHEMA, TIME, written


def read(path):
    records = FileOptions().records(path, SCHEMA)
    rows = pa.concat_tables(records.tables()).sort_by("id")
    assert records.first_rejections == []
    return json.dumps(rows.select(["id", "time", "label", "features"]).to_pylist(), default=str)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_records(tmp_path, form):
    plain = written(tmp_path / "plain.jsonl", [json.dumps(row, default=str) for row in ROWS])
    assert read(form(tmp_path)) == read(plain)


def test_backslash_at_the_end_of_a_quoted_cell_is_no_escape(tmp_path):
    lines = [HEADER, f'1,{TIME},2,"C:\\",5411,0', f"2,{TIME},2,inn,5411,0"]
    assert '"C:\\\\"' in read(written(tmp_path / "a.csv", lines))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"_delta_log/0.json": ["{}"], "a.csv": [HEADER]}, "Delta"),
        ({"a.csv": [HEADER], "b.json": ["{}"]}, "one table's"),
        ({"a.csv": [HEADER], "b.csv": [HEADER[3:] + ",id"]}, "other columns"),
        ({"a.csv": [f"1,{TIME},2.5,inn,5411,0"] * 3}, "add a header"),
    ],
)
def test_folder_that_is_not_one_table_is_refused_with_its_cause(tmp_path, files, cause):
    for name, lines in files.items():
        written(tmp_path / name, lines)
    with pytest.raises(StreamtrainError, match=cause):
        read(tmp_path)


@pytest.mark.parametrize("cells", ["1.23457E+17,{},2,inn", "1,{},2,4.11111E+15"])
def test_id_or_key_that_a_spreadsheet_has_rounded_is_rejected(tmp_path, cells):
    schema = msgspec.structs.replace(SCHEMA, entities=(Entity("shop", ("shop",)),))
    path = written(tmp_path / "a.csv", [HEADER, f"{cells.format(TIME)},5411,0"])
    with pytest.raises(StreamtrainError, match=r"line 2: .* rounded"):
        list(FileOptions().records(path, schema).tables())


def test_stray_currency_is_a_warning_and_a_common_one_fails_the_file(tmp_path):
    money = {"amount": "amount", "currency": "shop", "rates": (("USD", 1.0),)}
    schema = msgspec.structs.replace(SCHEMA, **money)

    def priced(dollars):
        lines = [f"1,{TIME},2,{code},5411,0" for code in ["CHF", *["USD"] * dollars]]
        path = written(tmp_path / "a.csv", [HEADER, *lines])
        return list(FileOptions().records(path, schema).tables())

    with pytest.warns(UserWarning, match="CHF"):
        priced(100)
    with pytest.raises(StreamtrainError, match="CHF"):
        priced(50)
