"""Reads a workbook's one table as text, with the values that a spreadsheet shows.

A number's format is followed only where it changes what the number names, as `02134` does.
"""

import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import datetime, time
from itertools import islice
from typing import Any
from xml.etree import ElementTree

from connectors.errors import DataFileError, UsageError

MAX_UNPACKED_BYTES = 250_000_000
MAX_EXPANSION, _ALWAYS_UNPACKED_BYTES = 100, 10_000_000
MAX_CELLS = 20_000_000
MAX_CHARACTERS = 200_000_000

UNSAVED = "#UNSAVED!"
"""Stands for a formula whose value the program that wrote the file never worked out."""
CELL_ERRORS = frozenset(
    ("#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", UNSAVED)
)
"""`#N/A` is not among them, since it is a spreadsheet's word for a missing value."""

# A spreadsheet keeps 15 digits of a number.
_ROUNDED_FROM = 1e15
_ZERO_PADDED = re.compile(r"0+(?:[- ]0+)*")
_MANIFEST = "[Content_Types].xml"
_SPREADSHEET_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"
_USUAL_PARTS = {"xl/workbook.xml": "sheet.main", "xl/sharedStrings.xml": "sharedStrings"}
_TABLE, _OFFICE, _TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{part}:1.0}}" for part in ("table", "office", "text")
)

Rows = list[tuple[int, list[str]]]
"""Those that are not blank, with their numbers."""
_Cells = Iterator[tuple[str, int, list[str]]]
"""Each row of each sheet: the sheet's name, the row's number and its cells."""


class _TooLarge(Exception):
    """Its argument is the limit that was passed."""


def read_workbook(content: bytes, suffix: str, place: object) -> Rows:
    """Raises ValueError for a damaged one."""
    try:
        _check_unpacked_size(content)
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that are unread
            sheets = _filled_sheets(READERS[suffix](content))
    except _TooLarge as limit:
        raise DataFileError(
            f"{place} is over a workbook's limit of {limit}: save its table as CSV"
        ) from None
    except Exception as error:  # each library has errors of its own
        raise ValueError(str(error) or type(error).__name__) from error
    if len(sheets) > 1:
        raise UsageError(f"{place} has the sheets {', '.join(sheets)}: save one as CSV")
    return next(iter(sheets.values()), [])


def _filled_sheets(rows: _Cells) -> dict[str, Rows]:
    """It stops at the second."""
    sheets: dict[str, Rows] = {}
    cells = characters = 0
    for sheet, number, row in rows:
        cells += len(row)
        characters += sum(map(len, row))
        if cells > MAX_CELLS:
            raise _TooLarge(f"{MAX_CELLS:,} cells")
        if characters > MAX_CHARACTERS:
            raise _TooLarge(f"{MAX_CHARACTERS:,} characters")
        if any(row):
            sheets.setdefault(sheet, []).append((number, row))
        if len(sheets) > 1:
            break
    return sheets


def _check_unpacked_size(content: bytes) -> None:
    size = len(content)
    if size <= MAX_UNPACKED_BYTES and content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > MAX_UNPACKED_BYTES:
        raise _TooLarge(f"{MAX_UNPACKED_BYTES // 10**6} MB unpacked")
    if size > max(MAX_EXPANSION * len(content), _ALWAYS_UNPACKED_BYTES):
        raise _TooLarge(f"{MAX_EXPANSION} times its size unpacked")


def _as_shown(value: object, number_format: str) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return _number_as_shown(value, number_format)
    # A date must not pass for its midnight.
    is_a_date = not re.search("[hs]", re.sub(r'"[^"]*"|\[[^]]*\]', "", number_format.lower()))
    if isinstance(value, datetime) and is_a_date and value.time() == time.min:
        return str(value.date())
    return str(value)


def _number_as_shown(number: float, number_format: str) -> str:
    if abs(number) >= _ROUNDED_FROM:
        return f"{number:.15E}"
    if number % 1:
        return str(number)
    layout = re.sub(r'["\\]', "", number_format)
    if number < 0 or not _ZERO_PADDED.fullmatch(layout):
        return str(int(number))
    digits = str(int(number)).zfill(layout.count("0"))
    layout = "0" * (len(digits) - layout.count("0")) + layout
    return layout.replace("0", "{}").format(*digits)


def _with_a_manifest(content: bytes) -> bytes:
    """Small writers leave it out, and openpyxl finds a workbook's parts by it."""
    buffer = io.BytesIO(content)
    with zipfile.ZipFile(buffer) as archive:
        names = archive.namelist()
    if _MANIFEST in names:
        return content
    parts = (
        f'<Override PartName="/{name}" ContentType="{_SPREADSHEET_TYPE}.{kind}+xml"/>'
        for name, kind in _USUAL_PARTS.items()
        if name in names
    )
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.writestr(_MANIFEST, f"<Types>{''.join(parts)}</Types>")
    return buffer.getvalue()


def _xlsx(content: bytes) -> _Cells:
    content = _with_a_manifest(content)
    # A formula's value takes a second reading, which starts only if there is a formula.
    with closing(_xlsx_rows(content, with_values=True)) as saved_rows:
        saved_through = 0
        for at, (sheet, number, row) in enumerate(_xlsx_rows(content, with_values=False), 1):
            texts = [_xlsx_text(cell) for cell in row]
            formulas = [place for place, cell in enumerate(row) if cell.data_type == "f"]
            if formulas:
                saved = next(islice(saved_rows, at - saved_through - 1, None))[2]
                saved_through = at
                for place in formulas:
                    is_saved = saved[place].value is not None or saved[place].data_type == "str"
                    texts[place] = _xlsx_text(saved[place]) if is_saved else UNSAVED
            yield sheet, number, texts


def _xlsx_rows(content: bytes, with_values: bool) -> Any:
    import openpyxl

    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=with_values)
    with closing(book):
        for sheet in book.worksheets:
            # The size that a sheet states may be wrong, and every row would be padded to it.
            sheet.reset_dimensions()
            for number, row in enumerate(sheet.iter_rows(), 1):
                if number > 2**20:
                    raise _TooLarge(f"{2**20:,} rows")
                if row:
                    yield sheet.title, number, row


def _xlsx_text(cell: Any) -> str:
    value = cell.value
    if value is None or isinstance(value, str):
        return value or ""
    return _as_shown(value, cell.number_format)


def _xls(content: bytes) -> _Cells:
    import xlrd

    book = xlrd.open_workbook(
        file_contents=content, formatting_info=True, ragged_rows=True, logfile=io.StringIO()
    )

    def text(cell: Any) -> str:
        value = cell.value
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return str(xlrd.error_text_from_code[value])
        if cell.ctype == xlrd.XL_CELL_BOOLEAN:
            value = bool(value)
        elif cell.ctype == xlrd.XL_CELL_DATE:
            moment = xlrd.xldate_as_datetime(value, book.datemode)
            value = moment.time() if value < 1 else moment
        layout = book.format_map.get(book.xf_list[cell.xf_index].format_key)
        return _as_shown(value, layout.format_str or "" if layout else "")

    for sheet in book.sheets():
        for number, row in enumerate(sheet.get_rows(), 1):
            yield sheet.name, number, [text(cell) for cell in row]


def _ods(content: bytes) -> _Cells:
    sheet, number = "", 0
    with zipfile.ZipFile(io.BytesIO(content)) as archive, archive.open("content.xml") as xml:
        for event, element in ElementTree.iterparse(xml, ("start", "end")):
            if event == "start" and element.tag == f"{_TABLE}table":
                sheet, number = element.get(f"{_TABLE}name", ""), 0
            elif event == "end" and element.tag == f"{_TABLE}table-row":
                row = _ods_row(element)
                repeats = int(element.get(f"{_TABLE}number-rows-repeated", 1))
                for repeat in range(repeats if row else 0):
                    yield sheet, number + repeat + 1, row
                number += repeats
                element.clear()


def _ods_row(element: ElementTree.Element) -> list[str]:
    row: list[str] = []
    blanks = 0
    for cell in element:
        repeats = int(cell.get(f"{_TABLE}number-columns-repeated", 1))
        if not (text := _ods_text(cell)):
            blanks += repeats
        elif len(row) + blanks + repeats > MAX_CELLS:
            raise _TooLarge(f"{MAX_CELLS:,} cells")
        else:
            row += [""] * blanks + [text] * repeats
            blanks = 0
    return row


def _ods_text(cell: ElementTree.Element) -> str:
    shown = "\n".join("".join(line.itertext()) for line in cell.findall(f"{_TEXT}p"))
    if shown in CELL_ERRORS or shown == "#N/A":
        return shown
    if number := cell.get(f"{_OFFICE}value"):
        is_padded = shown.startswith("0") and re.fullmatch(r"[\d -]+", shown)
        return _number_as_shown(float(number), re.sub(r"\d", "0", shown) if is_padded else "")
    clock = re.fullmatch(r"PT(\d+)H(\d+)M([\d.]+)S", cell.get(f"{_OFFICE}time-value", ""))
    typed = cell.get(f"{_OFFICE}date-value") or cell.get(f"{_OFFICE}boolean-value")
    if cell.get(f"{_TABLE}formula") and not (cell.get(f"{_OFFICE}value-type") or len(cell)):
        return UNSAVED
    return ":".join(clock.groups()) if clock else typed or shown


READERS: dict[str, Callable[[bytes], _Cells]] = {
    ".xlsx": _xlsx,
    ".xlsm": _xlsx,
    ".xls": _xls,
    ".ods": _ods,
}
