"""A CSV, TSV, JSON Lines, Parquet or Excel table: its header, and its rows in batches or singly."""

from collections.abc import Container, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from seqexp.data.io.cells import Decimal
from seqexp.data.io.delimited import find_header
from seqexp.data.io.files import reading, suffix_of
from seqexp.data.io.headers import Columns, locate, names_of, require
from seqexp.data.io.json_lines import json_header, json_rows
from seqexp.data.io.parquet import parquet_header
from seqexp.data.io.tsf import tsf_rows
from seqexp.data.io.workbooks import WORKBOOK_SUFFIXES
from seqexp.errors import SeqexpError

if TYPE_CHECKING:
    from seqexp.data.io.row_batches import RowBatch

PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", *PARQUET_SUFFIXES)

JSON_LINES = (".jsonl", ".json")
"""NeMo gives JSON Lines the second suffix."""


def table_batches(
    path: Path,
    required: Columns,
    optional: Columns,
    encoding: str,
    multiline: bool = True,
    lists: Container[str] = (),
) -> Iterator["RowBatch"]:
    """A table's rows below its header, which is the first row that holds the required names.

    Blank rows are left out.

    Args:
        multiline: False says that no cell spans lines, which a tab-separated file may also show by
            having a row's tabs on each line. A line of it whose quoting is not valid is then taken
            as it stands, since such files are often written without any quoting.
        lists: The roles whose cells may be lists, which are then given as JSON.
    """
    # Arrow is imported only if a table is read.
    from seqexp.data.io import row_batches

    columns = {**required, **optional}
    if suffix_of(path) in PARQUET_SUFFIXES:
        names = names_of(path, table_header(path, required, encoding), columns)
        return row_batches.from_parquet(path, names, lists)
    if suffix_of(path) in JSON_LINES:
        return row_batches.from_rows(json_rows(path, required, columns, encoding, lists))
    if suffix_of(path) == ".tsf":
        return row_batches.from_rows(tsf_rows(path, encoding))
    header = find_header(path, required, encoding)
    indices = locate(path, header.cells, columns)
    return row_batches.from_delimited(path, header, indices, encoding, multiline)


def table_rows(
    path: Path,
    required: Columns,
    optional: Columns,
    encoding: str,
    multiline: bool = True,
    lists: Container[str] = (),
) -> Iterator[tuple[int, dict[str, str]]]:
    """As `table_batches`, with each row's number and texts. A table without rows is refused."""
    is_empty = True
    for batch in table_batches(path, required, optional, encoding, multiline, lists):
        with reading(path, "table"):
            rows = batch.rows()
        is_empty = is_empty and not rows
        yield from rows
    if is_empty:
        raise no_rows(path)


def no_rows(path: Path) -> SeqexpError:
    return SeqexpError(f"{path} has no rows. Fill it or remove it.")


def table_header(path: Path, required: Columns, encoding: str) -> list[str]:
    """The names of all columns, for a reader that takes whichever there are."""
    if suffix_of(path) in PARQUET_SUFFIXES:
        header = parquet_header(path)
    elif suffix_of(path) in JSON_LINES:
        header = json_header(path, encoding)
    elif suffix_of(path) == ".tsf":
        header = list(next(tsf_rows(path, encoding), (0, {}))[1])
    else:
        header = find_header(path, required, encoding).cells
    if not header:
        raise SeqexpError(f"{path} is empty. Fill it or remove it.")
    require(path, header, required)
    return header


def decimal_in(path: Path, setting: Decimal | None) -> Decimal | None:
    """The decimal mark, which is in no doubt in a format that has numbers of its own."""
    typed = (".tsf", *JSON_LINES, *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES)
    return setting or ("point" if suffix_of(path) in typed else None)
