"""One set of payments, saved as each warehouse and spreadsheet would."""

import gzip
import json
import zipfile
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import orc

from streamtrain.records.schema import Schema

SCHEMA = Schema("binary", "time", "fraud", ("amount", "shop", "mcc"), ("shop", "mcc"), id="id")
TIME = datetime(2026, 3, 1, 18, tzinfo=UTC)
SHOPS = ['The "Blue" Inn', 'Pizza 12", large', "a\\b", None]
ROWS = [
    {
        "id": n,
        "time": TIME,
        "amount": (n and n + 0.5) or None,
        "shop": shop,
        "mcc": 5411,
        "fraud": n % 2,
    }
    for n, shop in enumerate(SHOPS)
]
TABLE = pa.Table.from_pylist(ROWS)
HEADER = ",".join(ROWS[0])
_AVRO_TYPES = dict.fromkeys(ROWS[0], "long") | {
    "time": {"type": "long", "logicalType": "timestamp-micros"},
    "amount": ["null", "double"],
    "shop": ["null", "string"],
}
_AVRO_FIELDS = [{"name": name, "type": kind} for name, kind in _AVRO_TYPES.items()]
AVRO_ROW = {"type": "record", "name": "Row", "fields": _AVRO_FIELDS}


def csv_of(time, null, quote, whole=""):
    def line(row):
        shop = null if row["shop"] is None else quote(row["shop"])
        cells = (
            f"{row['id']}{whole}",
            time,
            row["amount"] or null,
            shop,
            f"5411{whole}",
            row["fraud"],
        )
        return ",".join(map(str, cells))

    return [HEADER, *map(line, ROWS)]


def doubled(text):
    return '"' + text.replace('"', '""') + '"'


def as_spark(text):
    return '"' + text.replace('"', '\\"') + '"' if '"' in text else text


def as_snowflake(text):
    return text.replace("\\", "\\\\").replace(",", "\\,")


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content if isinstance(content, bytes) else "\n".join(content).encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def parquet(table, **options):
    pq.write_table(table, sink := pa.BufferOutputStream(), **options)
    return sink.getvalue().to_pybytes()


def decimals_and_bytes(folder):
    numbers = {
        name: pa.array(
            [v if v is None else Decimal(v) for v in TABLE[name].to_pylist()], pa.decimal128(38, 10)
        )
        for name in ("id", "amount", "mcc")
    }
    table = pa.table(TABLE.to_pydict() | numbers | {"shop": TABLE["shop"].cast(pa.binary())})
    return written(folder / "a.parquet", parquet(table, use_deprecated_int96_timestamps=True))


def hive_partitions(folder):
    for fraud in (0, 1):
        part = TABLE.filter(pa.compute.field("fraud") == fraud).drop_columns("fraud")
        written(folder / "t" / f"fraud={fraud}" / "000000_0", parquet(part))
    written(folder / "t" / ".part-0.crc", b"x")
    return written(folder / "t" / "_SUCCESS", b"").parent


def spark_csv_parts(folder):
    header, *lines = csv_of("2026-03-01T18:00:00.000Z", '""', as_spark)
    written(folder / "t" / "part-0.csv.gz", [header, *lines[2:]])
    return written(folder / "t" / "part-1.csv.gz", [header, *lines[:2]]).parent


def snowflake(folder):
    lines = csv_of("2026-03-01 10:00:00.000 -0800", "\\\\N", as_snowflake, ".00")
    return written(folder / "data_0_0_0.csv.gz", lines)


def redshift(folder):
    return written(folder / "a.csv", csv_of("2026-03-01 18:00:00.000 Z", "\\N", doubled))


def bigquery_json(folder):
    rows = (row | {"id": str(row["id"]), "time": "2026-03-01 18:00:00 UTC"} for row in ROWS)
    return written(folder / "t" / "000000000000", list(map(json.dumps, rows))).parent


def avro(folder):
    with (folder / "a.avro").open("wb") as file:
        fastavro.writer(file, AVRO_ROW, ROWS)
    return folder / "a.avro"


def hive_orc(folder):
    orc.write_table(TABLE, folder / "a.orc")
    return folder / "a.orc"


def zipped(folder):
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.writestr("payments.csv", "\n".join(csv_of(TIME.isoformat(), "", doubled)))
        archive.writestr("__MACOSX/._payments.csv", "x")
        archive.writestr("README.txt", "x")
    return folder / "a.zip"


def workbook(folder):
    book = openpyxl.Workbook()
    for row in (["Payments"], [], [*ROWS[0]]):
        book.active.append(row)
    for row in ROWS:
        book.active.append([*(row | {"time": TIME.replace(tzinfo=None)}).values()])
    book.save(folder / "a.xlsx")
    return folder / "a.xlsx"


FORMS = [decimals_and_bytes, hive_partitions, spark_csv_parts, snowflake, redshift, bigquery_json]
FORMS += [avro, hive_orc, zipped, workbook]
