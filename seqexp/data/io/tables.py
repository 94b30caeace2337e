"""The header and the rows of a CSV, TSV, JSON Lines, Parquet or Excel table, as text."""

from collections.abc import Container, Iterator
from pathlib import Path

from seqexp.data.io.cells import Decimal
from seqexp.data.io.delimited import delimited_rows, find_header
from seqexp.data.io.files import suffix_of
from seqexp.data.io.headers import Columns, locate, require
from seqexp.data.io.json_lines import json_header, json_rows
from seqexp.data.io.parquet import parquet_header, parquet_rows
from seqexp.data.io.workbooks import WORKBOOK_SUFFIXES
from seqexp.errors import SeqexpError

PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", *PARQUET_SUFFIXES)

JSON_LINES = (".jsonl", ".json")
"""NeMo gives JSON Lines the second suffix."""


def table_rows(
    path: Path,
    required: Columns,
    optional: Columns,
    encoding: str,
    multiline: bool = True,
    lists: Container[str] = (),
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's number as a spreadsheet shows it, and the stripped text of each role that it has.

    The header is the first row that holds the required names. Blank rows are left out, and a table
    with no others is refused.

    `multiline=False` says that no cell spans lines, which a tab-separated file may also show by
    having a row's tabs on each line. A line of it whose quoting is not valid is then taken as it
    stands, since such files are often written without any quoting.

    The cells of the roles in `lists` may be lists, which are then given as JSON.
    """
    columns, suffix = {**required, **optional}, suffix_of(path)
    if suffix in PARQUET_SUFFIXES:
        names = table_header(path, required, encoding)
        rows = parquet_rows(
            path, {r: names[i] for r, i in locate(path, names, columns).items()}, lists
        )
    elif suffix in JSON_LINES:
        rows = json_rows(path, required, columns, encoding, lists)
    else:
        header = find_header(path, required, encoding)
        places = locate(path, header.cells, columns).items()
        rows = (
            (number, {role: cells[place].strip() for role, place in places})
            for number, cells in delimited_rows(path, header, encoding, multiline)
        )
    if (first := next(rows, None)) is None:
        raise no_rows(path)
    yield first
    yield from rows


def no_rows(path: Path) -> SeqexpError:
    return SeqexpError(f"{path} has no rows. Fill it or remove it.")


def table_header(path: Path, required: Columns, encoding: str) -> list[str]:
    """The names of all columns, for a reader that takes whichever there are."""
    if suffix_of(path) in PARQUET_SUFFIXES:
        header = parquet_header(path)
    elif suffix_of(path) in JSON_LINES:
        header = json_header(path, encoding)
    else:
        header = find_header(path, required, encoding).cells
    if not header:
        raise SeqexpError(f"{path} is empty. Fill it or remove it.")
    require(path, header, required)
    return header


def decimal_in(path: Path, setting: Decimal | None) -> Decimal | None:
    """The decimal mark, which is in no doubt in a format that has numbers of its own."""
    typed = (*JSON_LINES, *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES)
    return setting or ("point" if suffix_of(path) in typed else None)
