"""Saves a header and its rows in each format that commands read."""

import csv
import gzip
import json
import zipfile
from datetime import date, datetime, time
from typing import NamedTuple
from xml.sax.saxutils import escape

import fastavro
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import xlwt
from pyarrow import orc


class Formatted(NamedTuple):
    value: object
    number_format: str


def _formatted(cell):
    usual = {datetime: "yyyy-mm-dd hh:mm:ss", date: "yyyy-mm-dd", time: "hh:mm:ss"}
    return (
        cell if isinstance(cell, Formatted) else Formatted(cell, usual.get(type(cell), "General"))
    )


def xlsx(path, rows):
    book = openpyxl.Workbook()
    for number, row in enumerate(rows, 1):
        for place, cell in enumerate(map(_formatted, row), 1):
            book.active.cell(number, place, cell.value).number_format = cell.number_format
    book.save(path)


def xls(path, rows):
    book, styles = xlwt.Workbook(), {}
    sheet = book.add_sheet("Sheet")
    for number, row in enumerate(rows):
        for place, (value, layout) in enumerate(map(_formatted, row)):
            if layout not in styles:
                styles[layout] = xlwt.easyxf(num_format_str=layout)
            sheet.write(number, place, value, styles[layout])
    book.save(path)


def _ods_cell(cell):
    value, layout = _formatted(cell)
    shown, typed = str(value), ""
    if isinstance(value, bool):
        typed = f'office:boolean-value="{shown.lower()}"'
    elif isinstance(value, int | float):
        typed = f'office:value="{value}"'
        if "00" in layout:
            digits = shown.zfill(layout.count("0"))
            shown = layout.replace("\\", "").replace("0", "{}").format(*digits)
    elif isinstance(value, date):
        typed = f'office:date-value="{value.isoformat()}"'
    elif isinstance(value, time):
        typed = f'office:time-value="{value:PT%HH%MM%SS}"'
    return f"<table:table-cell {typed}><text:p>{escape(shown)}</text:p></table:table-cell>"


def ods(path, rows):
    """With the runs of empty cells and rows that LibreOffice ends a sheet with."""
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    empty = '<table:table-cell table:number-columns-repeated="16000"/></table:table-row>'
    lines = [f"<table:table-row>{''.join(map(_ods_cell, row))}{empty}" for row in rows]
    lines.append(f'<table:table-row table:number-rows-repeated="1000000">{empty}')
    table = f'<table:table table:name="Sheet">{"".join(lines)}</table:table>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("content.xml", f"<office:body {spaces}>{table}</office:body>")


def _records(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def _delimited(path, rows):
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt", newline="") as file:
        csv.writer(file, delimiter="\t" if ".tsv" in path.name else ",").writerows(rows)


def _zipped(path, rows):
    _delimited(inner := path.with_suffix(".csv"), rows)
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(inner, inner.name)


def _json(path, rows):
    path.write_text(json.dumps(_records(rows), default=str, indent=1))


def _json_lines(path, rows):
    path.write_text("".join(json.dumps(record, default=str) + "\n" for record in _records(rows)))


def _parquet(path, rows):
    pq.write_table(pa.Table.from_pylist(_records(rows)), path)


def _parts(path, rows):
    path.mkdir()
    half = len(rows) // 2 + 1
    _parquet(path / "part-0.parquet", rows[:half])
    _parquet(path / "part-1.parquet", [rows[0], *rows[half:]])


def _orc(path, rows):
    orc.write_table(pa.Table.from_pylist(_records(rows)), path)


def _avro(path, rows):
    local_time = {"type": "long", "logicalType": "local-timestamp-micros"}
    kinds = {str: "string", int: "long", float: "double", bool: "boolean", datetime: local_time}
    fields = [{"name": n, "type": kinds[type(v)]} for n, v in zip(rows[0], rows[1], strict=True)]
    with path.open("wb") as file:
        schema = {"type": "record", "name": "Row", "fields": fields}
        fastavro.writer(file, schema, _records(rows), codec="zstandard")


WORKBOOKS = {".xlsx": xlsx, ".xls": xls, ".ods": ods}
SAVERS = WORKBOOKS | {
    ".csv": _delimited,
    ".tsv.gz": _delimited,
    ".zip": _zipped,
    ".json": _json,
    ".jsonl": _json_lines,
    ".parquet": _parquet,
    "": _parts,
    ".orc": _orc,
    ".avro": _avro,
}
