import gzip
import json
import tracemalloc
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from connectors.errors import DataFileError, StreamtrainError
from streamtrain.records.files.formats import DataFile
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times

SCHEMA = Schema("binary", "paid_at", "fraud", ("amount", "shop"), categorical=("shop",), id="id")
CLEAN = "id,paid_at,amount,shop,fraud\n007,2026-03-01 10:00,1.5,café,0\n8,2026-03-01 11:00,,NA,1\n"


def read(path, content=None, encoding="utf-8", **options):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    # As text, since NaN equals nothing.
    rows = pa.concat_tables(RecordFile(DataFile(path, encoding), SCHEMA, **options).tables())
    return [
        repr((time, row["id"], row["label"], [*row["features"].values()]))
        for time, row in zip(event_times(rows).tolist(), rows.to_pylist(), strict=True)
    ]


@pytest.fixture
def clean(tmp_path):
    return read(tmp_path / "clean.csv", CLEAN)


def test_clean_file_keeps_ids_and_text(clean):
    assert clean == [
        "(1772359200000000, '007', 0.0, [1.5, 'café'])",
        "(1772362800000000, '8', 1.0, [nan, 'NA'])",
    ]


SAVED_OTHERWISE = {
    "mark.csv": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "semicolons.csv": CLEAN.replace(",", ";"),
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "header.CSV": CLEAN.replace("paid_at,amount", " Paid At , AMOUNT"),
    "empty-rows.csv": CLEAN.replace("\n", "\n\n,,,,\n"),
    "title.csv": "Payments, March\n\n" + CLEAN,
    "null.csv": CLEAN.replace(",,", ",NULL,"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "lines.jsonl": (
        '{"id":"007","paid_at":"2026-03-01T10:00Z","amount":1.5,"shop":"café","fraud":0}\n\n'
        '{"id":8,"paid_at":"2026-03-01T11:00Z","shop":"NA","fraud":true}'
    ),
}
_OBJECTS = [json.loads(line) for line in SAVED_OTHERWISE["lines.jsonl"].split("\n\n")]
SAVED_OTHERWISE |= {
    "array.json": "\ufeff" + json.dumps(_OBJECTS, indent=2),
    "indented.json": "\n".join(json.dumps(record, indent=1) for record in _OBJECTS),
    "dollars.csv": CLEAN.replace("1.5", "$1.50"),
    "note.csv": CLEAN.replace("fraud", "fraud,note").replace(",0", ",0," + "n" * 1_400_000),
}


@pytest.mark.parametrize("name", SAVED_OTHERWISE)
def test_file_saved_another_way_gives_the_clean_records(tmp_path, clean, name):
    assert read(tmp_path / name, SAVED_OTHERWISE[name]) == clean


def test_parquet_gives_the_clean_records(tmp_path, clean):
    columns = {
        "ID": ["007", "8"],
        "paid_at": [datetime(2026, 3, 1, hour, tzinfo=UTC) for hour in (10, 11)],
        "amount": pa.array([1.5, float("nan")], pa.float32()),
        "shop": pa.array(["café", "NA"]).dictionary_encode(),
        "fraud": [False, True],
    }
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
    assert read(tmp_path / "rows.parquet") == clean


@pytest.mark.parametrize(
    ("content", "flag", "option"),
    [
        (CLEAN.replace(",", ";").replace(".", ","), "--decimal-comma", {"decimal_comma": True}),
        (CLEAN.encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
    ],
)
def test_ambiguous_file_names_the_option_that_settles_it(tmp_path, clean, content, flag, option):
    with pytest.raises(DataFileError, match=flag):
        read(tmp_path / "rows.csv", content)
    assert read(tmp_path / "rows.csv", content, **option) == clean


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN.replace("amount", "amuont"), "did you mean amuont"),
        ("a.csv", CLEAN.replace("1.5", "abc"), 'line 2: amount: "abc"'),
        ("a.csv", CLEAN.replace("café", "a,b"), "6 cells under 5 columns"),
        ("a.csv", CLEAN.replace("café", '"café'), "unmatched quote"),
        ("a.csv", "", "has no rows"),
        ("a.parquet", CLEAN, "of the format that its name says"),
        ("a.xlsx", CLEAN, "save it as CSV"),
        ("a.dat", CLEAN, "a name that ends in"),
        ("a.json", "[{}", "check that it is whole"),
        ("absent.csv", None, "No such file"),
    ],
)
def test_bad_file_says_what_to_change(tmp_path, name, content, message):
    with pytest.raises(StreamtrainError, match=message):
        read(tmp_path / name, content)


def test_thousands_commas_are_read_once_they_cannot_be_decimal_marks(tmp_path):
    def amount(cell, **options):
        return read(tmp_path / "a.csv", CLEAN.replace("1.5", f'"{cell}"'), **options)[0]

    with pytest.raises(DataFileError, match="--thousands-comma"):
        amount("$1,500")
    assert amount("$1,500", decimal_comma=False) == amount("1,500.00") == amount("1500")
    assert amount("1.500,00 €", decimal_comma=True) == amount("1 500") == amount("1500")
    assert amount("($1,500.00)") == amount("$-1500") == amount("-1500")


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.gz"])
def test_endless_line_is_refused_in_bounded_memory(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(bytes(1_000_000)) * 200)
    tracemalloc.start()
    try:
        with pytest.raises(DataFileError, match="line 1: it is over the limit"):
            read(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 60_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("cell", "decimal_comma", "fee"),
    [
        ("12,50", True, 12.5),
        ("1.500", True, 1500),
        ("1.500,5", True, 1500.5),
        ("1,500", False, 1500),
    ],
)
def test_comma_option_holds_for_a_field_that_only_an_expression_reads(
    tmp_path, cell, decimal_comma, fee
):
    path = tmp_path / "a.csv"
    header = "id;paid_at;amount;shop;fraud;fee;ip;codes"
    path.write_text(f"{header}\n7;2026-03-01 10:00;5;1,5;0;{cell};10.100.200.100;1,2,3\n")
    schema = SCHEMA.keeping(["fee", "ip", "codes", "shop"])
    [rows] = RecordFile(DataFile(path), schema, decimal_comma).tables()
    kept = json.loads(rows["record"][0].as_py())
    assert float(kept.pop("fee")) == fee
    assert kept == {"ip": "10.100.200.100", "codes": "1,2,3", "shop": "1,5"}
