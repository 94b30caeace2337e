"""Excel workbooks, whose sheets are then read as any other delimited text."""

import csv
import io
import warnings
import zipfile
from datetime import timedelta
from functools import lru_cache
from pathlib import Path

from seqexp.data import limits
from seqexp.data.io.files import reading, warn_once
from seqexp.data.stamps import Stamp
from seqexp.errors import some

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")


def sheet_as_csv(path: Path) -> str:
    """The largest sheet, since others tend to hold notes. A formula gives its stored value."""
    with reading(path, "Excel workbook"):
        return _converted(path, Stamp.of(path))


@lru_cache(maxsize=1)
def _converted(path: Path, _: Stamp) -> str:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        limits.check_claim(path, "its sheets", [sum(m.file_size for m in archive.infolist())], 1)
    sheets = {}
    # It warns of styles and extensions that it would lose in saving.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            # Some programs state a wrong size, at which the rows would be cut.
            sheet.reset_dimensions()
            sheets[sheet.title] = [list(map(_text, r)) for r in sheet.iter_rows(values_only=True)]
    sizes = {name: sum(sum(map(bool, row)) for row in rows) for name, rows in sheets.items()}
    chosen = max(sizes, key=sizes.__getitem__)
    unread = [name for name, size in sizes.items() if size and name != chosen]
    if unread:
        warn_once(f"Only the largest sheet of {path}, {chosen}, is read, and not {some(unread)}.")
    text = io.StringIO()
    width = max(map(len, sheets[chosen]), default=0)
    full = (row + [""] * (width - len(row)) for row in sheets[chosen])
    csv.writer(text, lineterminator="\n").writerows(full)
    return text.getvalue()


def _text(cell: object) -> str:
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(abs(cell.total_seconds()), 60)
        sign = "-" if cell.days < 0 else ""
        return f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    return "" if cell is None else str(cell)
