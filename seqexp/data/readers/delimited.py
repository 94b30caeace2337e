"""CSV and TSV files as people save them."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from seqexp.data import limits
from seqexp.data.readers.files import lines_of
from seqexp.data.readers.header import Columns, locate, require
from seqexp.errors import SeqexpError

_SEPARATORS = ",\t;|"
_TITLE_ROWS = 30


@dataclass(frozen=True)
class Header:
    """It is the spreadsheet's `row`, and the data begins after `lines` lines."""

    cells: list[str]
    separator: str
    row: int
    lines: int


def find_header(path: Path, required: Columns, encoding: str) -> Header:
    """The first row that holds the required names, under any separator."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE))
    lines = list(islice(lines_of(path, encoding), _TITLE_ROWS))
    nearest: tuple[tuple[int, bool], list[str]] = (-1, False), []
    for above in (number for number, line in enumerate(lines) if not line.isspace()):
        complete = []
        for separator in _SEPARATORS:
            # A name may be wrapped over several lines.
            parser = csv.reader(lines[above:], delimiter=separator, skipinitialspace=True)
            cells = next(parser)
            limits.check_count(f"{path}, row {above + 1},", len(cells), limits.FEATURES, "cells")
            roles = len(locate(path, cells, required))
            if roles == len(required):
                complete.append(Header(cells, separator, above + 1, above + parser.line_num))
            if (roles, len(cells) > 1) > nearest[0]:
                nearest = (roles, len(cells) > 1), cells
        if complete:
            header = max(complete, key=lambda header: len(header.cells))
            if header.lines > header.row or header.cells[-1].endswith("\n"):
                # A stray quotation mark would take rows into a name. Strict parsing refuses it.
                next(_numbered(path, _parse(lines[above:], header.separator), header.row))
            return header
    if nearest[1]:
        require(path, nearest[1], required)
    raise SeqexpError(f"{path} is empty. Fill it or remove it.")


def delimited_rows(
    path: Path, header: Header, encoding: str, multiline: bool
) -> Iterator[tuple[int, list[str]]]:
    """Each row's number as a spreadsheet shows it, and a cell for each of the header's."""
    last_line = "\n"

    def lines() -> Iterator[str]:
        nonlocal last_line
        for last_line in islice(lines_of(path, encoding), header.lines, None):  # noqa: UP028
            yield last_line

    quoted = multiline or header.separator != "\t"
    rows = _parse(lines(), header.separator) if quoted else map(_tabbed, lines())
    width, ragged = len(header.cells), False
    for number, cells in _numbered(path, rows, header.row + 1):
        # Files joined end to end repeat their header.
        if not any(map(str.strip, cells)) or cells == header.cells:
            continue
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


def _tabbed(line: str) -> list[str]:
    try:
        return next(_parse([line], "\t"))
    except csv.Error:
        return line.split("\t")
