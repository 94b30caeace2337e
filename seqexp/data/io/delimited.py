"""CSV and TSV as people save them: with titles above the header, and with any separator."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

from seqexp.data import limits
from seqexp.data.io.files import lines_of, open_text, suffix_of
from seqexp.data.io.headers import Columns, locate, require
from seqexp.data.io.workbooks import WORKBOOK_SUFFIXES, sheet_as_csv
from seqexp.errors import SeqexpError

_SEPARATORS = ",\t;|"
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_TITLE_ROWS = 30


def open_delimited(path: Path, encoding: str) -> AbstractContextManager[TextIO]:
    if suffix_of(path) in WORKBOOK_SUFFIXES:
        return io.StringIO(sheet_as_csv(path), newline=None)
    return open_text(path, encoding)


def _lines(path: Path, encoding: str) -> Iterator[str]:
    if suffix_of(path) in WORKBOOK_SUFFIXES:
        return io.StringIO(sheet_as_csv(path), newline=None)
    return lines_of(path, encoding)


@dataclass(frozen=True)
class Header:
    """A table's row of names.

    Attributes:
        row: Its number, as a spreadsheet shows it.
        lines: How many lines come before the data.
        keeps_quotes: Whether quotation marks around a cell are text, as in Common Voice.
    """

    cells: list[str]
    separator: str
    row: int
    lines: int
    keeps_quotes: bool


def find_header(path: Path, required: Columns, encoding: str) -> Header:
    """The first row that holds the required names, under any separator."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE))
    lines = list(islice(_lines(path, encoding), _TITLE_ROWS))
    usual = "\t" if suffix_of(path) == ".tsv" else ","
    tried: list[tuple[int, list[str]]] = []
    for above, line in enumerate(lines):
        if line.isspace():
            continue
        complete = []
        for separator in _SEPARATORS:
            header = _header_at(path, lines, above, separator)
            roles = len(locate(path, header.cells, required))
            tried.append((roles, header.cells))
            if roles == len(required):
                complete.append(header)
        if complete:
            header = max(complete, key=lambda found: (len(found.cells), found.separator == usual))
            if header.lines > header.row or header.cells[-1].endswith("\n"):
                # A stray quotation mark would take rows into a name. Strict parsing refuses it.
                next(_numbered(path, _parse(lines[above:], header.separator), header.row))
            return header
    if tried:
        _, nearest = max(tried, key=lambda attempt: (attempt[0], len(attempt[1]) > 1))
        require(path, nearest, required)
    raise SeqexpError(f"{path} is empty. Fill it or remove it.")


def _header_at(path: Path, lines: list[str], above: int, separator: str) -> Header:
    # A name may be wrapped over several lines.
    parser = csv.reader(lines[above:], delimiter=separator, skipinitialspace=True)
    cells = next(parser)
    limits.check_count(f"{path}, row {above + 1},", len(cells), limits.FEATURES, "cells")
    is_common_voice = separator == "\t" and cells[:1] == ["client_id"] and '"' not in lines[above]
    return Header(cells, separator, above + 1, above + parser.line_num, is_common_voice)


def delimited_rows(
    path: Path, header: Header, encoding: str, multiline: bool
) -> Iterator[tuple[int, list[str]]]:
    """Each row's number as a spreadsheet shows it, and a cell for each of the header's."""
    last_line = "\n"

    def lines() -> Iterator[str]:
        nonlocal last_line
        for last_line in islice(_lines(path, encoding), header.lines, None):  # noqa: UP028
            yield last_line

    quoted = header.separator != "\t" or (multiline and not _is_row_a_line(path, header, encoding))
    width = len(header.cells)
    split_line = partial(_keeping_quotes if header.keeps_quotes else _tabbed, width)
    rows = _parse(lines(), header.separator) if quoted else map(split_line, lines())
    ragged = False
    for number, cells in _numbered(path, rows, header.row + 1):
        # Files joined end to end repeat their header.
        if not any(map(str.strip, cells)) or cells == header.cells:
            continue
        if quoted and header.separator == "\t" and any(_holds_rows(c, width) for c in cells):
            raise SeqexpError(
                f"{path}, row {number}: a quotation mark opens a cell that takes in the rows after "
                'it. Quote the whole cell, and write each " inside it twice.'
            )
        if any(map(str.strip, cells[width:])):
            raise SeqexpError(
                f"{path}, row {number}: {len(cells)} cells under a header of {width}. "
                "Put quotation marks around cells that hold the separator."
            )
        # Some programs leave out a row's last empty cells, but not in the last row alone.
        if any(header.cells[len(cells) :]):
            if not (ragged or last_line.endswith("\n")):
                raise SeqexpError(
                    f"{path} ends in the middle of row {number}, after {len(cells)} of {width} "
                    "cells. Copy it again, or complete the row."
                )
            ragged = True
        yield number, cells + [""] * (width - len(cells))


def _is_row_a_line(path: Path, header: Header, encoding: str) -> bool:
    """Whether each line has a whole row's tabs, so that a quotation mark cannot have joined two."""
    tabs = len(header.cells) - 1
    lines = islice(_lines(path, encoding), header.lines, None)
    return tabs > 0 and all(line.count("\t") == tabs or line.isspace() for line in lines)


def _holds_rows(cell: str, width: int) -> bool:
    """Whether the cell has the tabs of a whole row for each of its line breaks."""
    return "\n" in cell and cell.count("\t") == cell.count("\n") * (width - 1) > 0


def _numbered(path: Path, rows: Iterable[list[str]], first: int) -> Iterator[tuple[int, list[str]]]:
    # The csv module, unlike pandas's parser, can say in which row a quotation mark is wrong.
    number = first
    try:
        for cells in rows:
            yield number, cells
            number += 1
    except csv.Error as error:
        raise SeqexpError(
            f"{path}, row {number}: a quotation mark is out of place ({error}). "
            'Quote the whole cell, and write each " inside it twice.'
        ) from error


def _parse(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _tabbed(width: int, line: str) -> list[str]:
    """Split a line. If it has just a row's tabs, quotation marks around one of them are text."""
    plain = line.split("\t")
    try:
        cells = next(_parse([line], "\t"))
    except csv.Error:
        return plain
    return plain if len(cells) < len(plain) == width else cells


def _keeping_quotes(width: int, line: str) -> list[str]:
    """A cell was quoted only if it doubles the marks inside it, as pandas and spreadsheets do."""
    if line.count("\t") >= width:
        return _tabbed(width, line)
    return [
        cell[1:-1].replace('""', '"') if '""' in cell and _QUOTED.fullmatch(cell) else cell
        for cell in line.rstrip("\n").split("\t")
    ]
