"""Tables in any format, read into columns of text."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from seqexp.data.readers.cells import Decimal
from seqexp.data.readers.delimited import delimited_rows, find_header
from seqexp.data.readers.header import Columns, locate, require
from seqexp.data.readers.json_lines import json_header, json_rows
from seqexp.data.readers.parquet import PARQUET_SUFFIXES, parquet_header, parquet_rows
from seqexp.errors import SeqexpError

if TYPE_CHECKING:
    import pandas as pd

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", *PARQUET_SUFFIXES)

_BLOCK_ROWS = 20_000


def table_rows(
    path: Path, required: Columns, optional: Columns, encoding: str, multiline: bool = True
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's number as a spreadsheet shows it, and the stripped text of each role that it has.

    The header is the first row that holds the required names. Blank rows are left out, and a table
    with no others is refused.

    `multiline=False` says that no cell spans lines. A tab-separated line whose quoting is not
    valid is then taken as it stands, since such files are often written without any quoting.
    """
    columns, suffix = {**required, **optional}, path.suffix.lower()
    if suffix in PARQUET_SUFFIXES:
        names = table_header(path, required, encoding)
        rows = parquet_rows(path, {r: names[i] for r, i in locate(path, names, columns).items()})
    elif suffix == ".jsonl":
        rows = json_rows(path, required, columns, encoding)
    else:
        header = find_header(path, required, encoding)
        places = locate(path, header.cells, columns).items()
        rows = (
            (number, {role: cells[place].strip() for role, place in places})
            for number, cells in delimited_rows(path, header, encoding, multiline)
        )
    if (first := next(rows, None)) is None:
        raise SeqexpError(f"{path} has no rows. Fill it or remove it.")
    yield first
    yield from rows


def read_table(path: Path, required: Columns, optional: Columns, encoding: str) -> "pd.DataFrame":
    """All of `table_rows`, indexed by their numbers."""
    import pandas as pd

    rows, blocks = table_rows(path, required, optional, encoding), []
    while block := dict(islice(rows, _BLOCK_ROWS)):
        blocks.append(pd.DataFrame(list(block.values()), list(block), dtype=object))
    return pd.concat(blocks).fillna("")


def table_header(path: Path, required: Columns, encoding: str) -> list[str]:
    """The names of all columns, for a reader that takes whichever there are."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        header = parquet_header(path)
    elif path.suffix.lower() == ".jsonl":
        header = json_header(path, encoding)
    else:
        header = find_header(path, required, encoding).cells
    if not header:
        raise SeqexpError(f"{path} is empty. Fill it or remove it.")
    require(path, header, required)
    return header


def decimal_in(path: Path, setting: Decimal | None) -> Decimal | None:
    """The decimal mark, which is in no doubt in a format that has numbers of its own."""
    return setting or ("point" if path.suffix.lower() in (".jsonl", *PARQUET_SUFFIXES) else None)
