"""Tables as people save them, read into columns of text."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from seqexp.data.readers.files import open_text
from seqexp.data.readers.parquet import is_parquet, parquet_blocks, parquet_header
from seqexp.errors import SeqexpError, some

if TYPE_CHECKING:
    import pandas as pd

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".pq")
Columns = Mapping[str, Sequence[str]]
"""For each role, such as "text", the header names that may hold it, the preferred one first."""

_SEPARATORS = ",\t;|"
_TITLE_ROWS = 30
_BLOCK_ROWS = 20_000


def read_table(
    path: Path, required: Columns, optional: Columns, encoding: str, multiline: bool = True
) -> Iterator["pd.DataFrame"]:
    """Blocks of rows, with a column of stripped text for each role that the table has.

    The index is the row's number as a spreadsheet shows it. The header is the first row that
    holds the required names, whatever its case, spacing and separator. Blank rows are left out.

    `multiline=False` says that no cell spans lines. A tab-separated line whose quoting is not
    valid is then taken as it stands, since such files are often written without any quoting.
    """
    columns = {**required, **optional}
    if is_parquet(path):
        header = table_header(path, required, encoding)
        names = {role: header[place] for role, place in locate(path, header, columns).items()}
        return filter(len, parquet_blocks(path, names, _BLOCK_ROWS))
    if path.suffix.lower() == ".jsonl":
        return filter(len, _json_lines(path, required, columns, encoding))
    return filter(len, _delimited(path, required, columns, encoding, multiline))


def table_rows(
    path: Path, required: Columns, optional: Columns, encoding: str, multiline: bool = True
) -> Iterator[tuple[int, dict[str, str]]]:
    """`read_table`, a row at a time with its number."""
    for block in read_table(path, required, optional, encoding, multiline):
        yield from zip(block.index.tolist(), block.to_dict("records"), strict=True)


def table_header(path: Path, required: Columns, encoding: str) -> list[str]:
    """The names of all columns, for a reader that takes whichever there are."""
    if is_parquet(path):
        header = parquet_header(path)
    elif path.suffix.lower() == ".jsonl":
        header = list({key: None for _, item in _objects(path, encoding) for key in item})
    else:
        return _find_header(path, required, encoding)[2]
    found = locate(path, header, required)
    if missing := {role: names for role, names in required.items() if role not in found}:
        raise _no_column(path, header, missing)
    return header


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def locate(path: Path, header: Sequence[str], columns: Columns) -> dict[str, int]:
    """The position of each role that the header has."""
    found = {}
    for role, names in columns.items():
        for name in names:
            places = [i for i, cell in enumerate(header) if _plain(cell) == _plain(name)]
            if len(places) > 1:
                places = [i for i in places if header[i] == name] or places
            if len(places) > 1:
                raise SeqexpError(f"{path} has {len(places)} columns named {name}. Rename one.")
            if places:
                found[role] = places[0]
                break
    return found


def _no_column(place: object, header: Sequence[str], missing: Columns) -> SeqexpError:
    role, names = next(iter(missing.items()))
    return SeqexpError(
        f"{place} has no column named {' or '.join(names)}; found "
        f"{some((repr(cell[:40]) for cell in header), 12) or 'no header'}. "
        f"Name the right one with dataset.columns.{role}=NAME."
    )


def _find_header(path: Path, required: Columns, encoding: str) -> tuple[int, str, list[str]]:
    """The number of lines above the header, its separator and its cells."""
    with open_text(path, encoding) as file:
        lines = list(islice(file, _TITLE_ROWS))
    if any("\0" in line for line in lines):
        raise SeqexpError(
            f"{path} is not a text table. Save it as CSV, or for UTF-16 set dataset.encoding."
        )
    best: tuple[tuple[int, int], list[str]] = (0, 0), []
    for above, line in enumerate(lines):
        complete = []
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
            roles = len(locate(path, cells, required))
            if roles == len(required):
                complete.append((separator, cells))
            if (roles, len(cells) > 1) > best[0] or not best[1]:
                best = (roles, len(cells) > 1), cells
        if complete:
            return above, *max(complete, key=lambda choice: len(choice[1]))
    found = locate(path, best[1], required)
    raise _no_column(path, best[1], {r: n for r, n in required.items() if r not in found})


def _delimited(
    path: Path, required: Columns, columns: Columns, encoding: str, multiline: bool
) -> Iterator["pd.DataFrame"]:
    import pandas as pd

    above, separator, header = _find_header(path, required, encoding)
    places = locate(path, header, columns)
    with open_text(path, encoding) as file:
        for _ in range(above + 1):
            file.readline()
        # The csv module, unlike pandas's parser, can say in which row a quotation mark is wrong.
        quoted = multiline or separator != "\t"
        rows = enumerate(_parse(file, separator) if quoted else map(_tabbed, file), above + 2)
        csv.field_size_limit(max(csv.field_size_limit(), 1 << 27))
        number = above + 1
        while True:
            block, last = {}, number
            try:
                for number, cells in islice(rows, _BLOCK_ROWS):
                    if _is_data(path, number, cells, header):
                        cells += [""] * (len(header) - len(cells))
                        block[number] = [cells[place].strip() for place in places.values()]
            except csv.Error as error:
                raise SeqexpError(
                    f"{path}, row {number + 1}: a quotation mark is out of place ({error}). "
                    'Quote the whole cell, and write each " inside it twice.'
                ) from error
            if number == last:
                return
            yield pd.DataFrame(list(block.values()), list(block), list(places), dtype=object)


def _parse(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _tabbed(line: str) -> list[str]:
    try:
        return next(_parse([line], "\t"))
    except csv.Error:
        return line.split("\t")


def _is_data(path: Path, number: int, cells: list[str], header: list[str]) -> bool:
    if any(cell.strip() for cell in cells[len(header) :]):
        raise SeqexpError(
            f"{path}, row {number}: {len(cells)} cells under a header of {len(header)}. "
            "Put quotation marks around cells that hold the separator."
        )
    # Files joined end to end repeat their header.
    return any(cell.strip() for cell in cells) and cells != header


def _json_lines(
    path: Path, required: Columns, columns: Columns, encoding: str
) -> Iterator["pd.DataFrame"]:
    import pandas as pd

    objects = _objects(path, encoding)
    while numbered := list(islice(objects, _BLOCK_ROWS)):
        block = {}
        for number, item in numbered:
            keys, values = list(item.keys()), list(item.values())
            places = locate(path, keys, columns)
            if missing := {r: n for r, n in required.items() if r not in places}:
                raise _no_column(f"{path}, row {number},", keys, missing)
            block[number] = {
                role: "" if values[place] is None else str(values[place]).strip()
                for role, place in places.items()
            }
        yield pd.DataFrame(list(block.values()), list(block), dtype=object).fillna("")


def _objects(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, object]]]:
    with open_text(path, encoding) as file:
        for number, line in enumerate(file, 1):
            try:
                if line.strip():
                    # Numbers stay as they were written, as in any other table.
                    yield number, {**json.loads(line, parse_int=str, parse_float=str)}
            except (ValueError, TypeError, RecursionError) as error:
                raise SeqexpError(
                    f"{path}, row {number}: not a JSON object. Write one object on each line."
                ) from error
