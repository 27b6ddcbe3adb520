import zipfile
from datetime import date, datetime, time

import openpyxl
import pytest

from connectors.errors import DataFileError, UsageError
from streamtrain.records.files import formats, workbooks
from streamtrain.records.files.formats import DataFile
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.schema import Schema
from tests.records.files.savers import WORKBOOKS, Formatted

SCHEMA = Schema("binary", "time", "fraud", ("amount", "shop"), ("shop",), id="id")
HEADER = ["id", "time", "fraud", "amount", "shop", "unused"]
NOON = datetime(2026, 3, 1, 12)  # noqa: DTZ001

each_kind = pytest.mark.parametrize("suffix", WORKBOOKS)


def saved(tmp_path, suffix, rows):
    WORKBOOKS[suffix](path := tmp_path / f"book{suffix}", rows)
    return DataFile(path)


def rejections(file):
    records = RecordFile(file, SCHEMA, max_rejected_share=1)
    list(records.tables())
    return records.first_rejections


@each_kind
def test_cells_are_read_as_they_are_shown(tmp_path, suffix):
    shown = {
        "02134": Formatted(2134, "00000"),
        "02134-0007": Formatted(21_340_007, "00000\\-0000"),
        "12.345": Formatted(12.345, "0.0"),
        "123456789012345": 123_456_789_012_345,
        "true": True,
        "2026-03-01": date(2026, 3, 1),
        "10:30:00": time(10, 30),
    }
    assert list(saved(tmp_path, suffix, [[*shown.values()]]).cells()) == [(1, [*shown])]


@each_kind
def test_rounded_id_is_rejected_by_its_row(tmp_path, suffix):
    rows = [[number, NOON, 0, 1.5, "a"] for number in (7, 4_111_111_111_111_110, 1.2345e17)]
    assert rejections(saved(tmp_path, suffix, [HEADER, *rows])) == [
        f"line {n}: id: a spreadsheet has rounded it; export that column as text" for n in (3, 4)
    ]


def test_error_or_unsaved_formula_is_rejected_only_where_it_is_read(tmp_path):
    rows = [
        [1, NOON, "#REF!", 1, "a"],
        [2, NOON, 0, 1, "=A1"],
        [3, NOON, 0, "#N/A", "a", "#DIV/0!"],
        [4, NOON, 0, 1, "a", "=1"],
    ]
    error, formula = rejections(saved(tmp_path, ".xlsx", [HEADER, *rows]))
    assert error.startswith("line 2: fraud: its cell has the error #REF!")
    assert formula.startswith("line 3: shop: its formula has no value")


def with_sheet_changed(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old, new) if "sheet1" in name else content)


def test_formulas_saved_value_is_read(tmp_path):
    file = saved(tmp_path, ".xlsx", [["a"], [1], ["=1+1"], [3], ["=1+1"]])
    with zipfile.ZipFile(file.path) as archive:
        after = archive.read("xl/worksheets/sheet1.xml").split(b"</f>")[1].split(b"</c>")[0]
    with_sheet_changed(file.path, b"</f>" + after, b"</f><v>2</v>")
    assert [cells for _, cells in file.cells()] == [["a"], ["1"], ["2"], ["3"], ["2"]]


def test_stray_far_cell_costs_only_its_row(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "a", "x"
    book.save(tmp_path / "a.xlsx")
    rows = DataFile(tmp_path / "a.xlsx").cells()
    assert [(number, len(cells)) for number, cells in rows] == [(1, 1), (2**20, 2**14)]


@each_kind
@pytest.mark.parametrize("limit", ["MAX_UNPACKED_BYTES", "MAX_CELLS", "MAX_CHARACTERS"])
def test_workbook_past_a_limit_is_refused(tmp_path, monkeypatch, suffix, limit):
    file = saved(tmp_path, suffix, [["abc"] * 10] * 20)
    monkeypatch.setattr(workbooks, limit, 199)
    with pytest.raises(
        DataFileError, match=r"over a workbook's limit of .*: save its table as CSV"
    ):
        list(file.cells())


@each_kind
def test_damaged_workbook_is_refused(tmp_path, suffix):
    file = saved(tmp_path, suffix, [["a"]])
    file.path.write_bytes(file.path.read_bytes()[:200])
    with pytest.raises(DataFileError, match="check that it is whole"):
        list(file.cells())


def test_two_filled_sheets_are_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.create_sheet("Other")["A1"] = "a", "b"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(UsageError, match="the sheets Sheet, Other"):
        list(DataFile(tmp_path / "a.xlsx").cells())


@pytest.mark.parametrize("blank", ["\n", ",,,\r\n"])
def test_endless_blank_lines_are_refused_but_spaced_rows_are_not(tmp_path, monkeypatch, blank):
    monkeypatch.setattr(formats, "MAX_BLANK_LINES", 50)
    (path := tmp_path / "a.csv").write_text(f"a,b\n{blank}{blank}" * 100)
    assert len(list(DataFile(path).cells())) == 100
    path.write_text("a,b\n" + blank * 100)
    with pytest.raises(DataFileError, match="over the limit of 50 blank lines"):
        list(DataFile(path).cells())


def test_small_workbook_that_unpacks_hugely_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "<c/>" * 3_000_000)
    with pytest.raises(DataFileError, match="100 times its size"):
        list(DataFile(tmp_path / "a.xlsx").cells())


def test_workbook_without_a_manifest_is_read(tmp_path):
    file = saved(tmp_path, ".xlsx", [["a", 1]])
    with zipfile.ZipFile(file.path) as whole, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as bare:
        for name in (name for name in whole.namelist() if name.startswith("xl/")):
            bare.writestr(name, whole.read(name))
    assert list(DataFile(tmp_path / "b.xlsx").cells()) == [(1, ["a", "1"])]
