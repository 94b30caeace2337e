"""A table of any number of files, read by columns with Arrow."""

import re
from bisect import bisect_right
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from seqexp.data.io.column import Column
from seqexp.data.io.delimited import Header, delimited_rows, find_header, open_delimited
from seqexp.data.io.files import suffix_of
from seqexp.data.io.headers import Columns, locate
from seqexp.data.io.json_lines import json_rows
from seqexp.data.io.parquet import as_text, parquet_columns
from seqexp.data.io.shelf import Shelf
from seqexp.data.io.table_files import Part
from seqexp.data.io.tables import JSON_LINES, PARQUET_SUFFIXES, no_rows, table_header

_BLOCK_CHARACTERS = 1 << 22
_BLOCK_CELLS = 1 << 18

_Numbers = range | np.ndarray
_Batch = tuple[_Numbers, dict[str, pa.Array]]
"""Some rows' numbers as a spreadsheet shows them, and their cells for each role."""


@dataclass(frozen=True)
class ColumnTable:
    """A column is loaded when it is asked for, so a table may be larger than memory.

    Attributes:
        numbers: Gives each row's number in its file.
        files: The first row of each file, with its `Part`.
    """

    columns: Mapping[str, Callable[[], Column]]
    numbers: Callable[[], np.ndarray]
    files: Mapping[int, Part] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]()


def read_columns(
    parts: Sequence[Part],
    required: Columns,
    optional: Columns,
    encoding: str,
    lists: Container[str] = (),
) -> ColumnTable:
    """The rows of `table_rows`, one file after another. What a file lacks of a role is empty."""
    shelf, columns = Shelf(), {**required, **optional}
    stored: list[tuple[Path, _Numbers, dict[str, Callable[[], pa.Array]]]] = []
    starts, files = [0], dict[int, Part]()
    for part in parts:
        first = starts[-1]
        keys = list(part.constants)
        constants = {
            r: part.constants[keys[i]] for r, i in locate(part.path, keys, columns).items()
        }
        needed = {role: names for role, names in required.items() if role not in constants}
        for numbers, cells in _batches(part.path, needed, columns, encoding, lists):
            cells = {
                role: pa.repeat(text, len(numbers)) for role, text in constants.items()
            } | cells
            if len(numbers):
                files[first] = part
                kept = {role: shelf.put(own, own.nbytes) for role, own in cells.items()}
                stored.append((part.path, numbers, kept))
                starts.append(starts[-1] + len(numbers))
    if not stored:
        raise no_rows(parts[0].path)
    origins = [(path, numbers) for path, numbers, _ in stored]

    def place(row: int) -> str:
        path, numbers = origins[batch := bisect_right(starts, row) - 1]
        return f"{path}, row {numbers[row - starts[batch]]}"

    def column(role: str) -> Column:
        chunks = [own[role]() if role in own else pa.repeat("", len(n)) for _, n, own in stored]
        return Column.of(chunks, place)

    def row_numbers() -> np.ndarray:
        return np.concatenate([np.asarray(numbers, np.int64) for _, numbers in origins])

    found = {role for *_, own in stored for role in own}
    return ColumnTable({r: partial(column, r) for r in columns if r in found}, row_numbers, files)


def _batches(
    path: Path, required: Columns, columns: Columns, encoding: str, lists: Container[str]
) -> Iterator[_Batch]:
    if suffix_of(path) in PARQUET_SUFFIXES:
        header = table_header(path, required, encoding)
        return parquet_columns(
            path, {r: header[i] for r, i in locate(path, header, columns).items()}, lists
        )
    if suffix_of(path) in JSON_LINES:
        return _json(json_rows(path, required, columns, encoding, lists), len(columns))
    found = find_header(path, required, encoding)
    return _delimited(path, found, locate(path, found.cells, columns), encoding)


def _json(rows: Iterator[tuple[int, dict[str, str]]], width: int) -> Iterator[_Batch]:
    while block := dict(islice(rows, _BLOCK_CELLS // width + 1)):
        roles = {role for row in block.values() for role in row}
        cells = {role: [row.get(role, "") for row in block.values()] for role in roles}
        yield np.array(list(block)), {role: _strings(own) for role, own in cells.items()}


def _delimited(
    path: Path, header: Header, places: Mapping[str, int], encoding: str
) -> Iterator[_Batch]:
    """Arrow reads for as long as the rows are regular.

    It cannot fill in short rows, and passes over a misplaced quotation mark in silence. So from
    the first block with either, the rest is left to `delimited_rows`.
    """
    with open_delimited(path, encoding) as file:
        for _ in range(header.lines):
            file.readline()
        while block := file.read(_BLOCK_CHARACTERS):
            block += file.readline(_BLOCK_CHARACTERS)
            if quoted := '"' in block:
                # The block may end within a cell of several lines.
                marks, more = block.count('"'), list[str]()
                while marks % 2 and len(more) < 1000 and (line := file.readline(1 << 16)):
                    more.append(line)
                    marks += line.count('"')
                block += "".join(more)
            is_whole = block.endswith("\n") or not file.read(1)
            if not is_whole or (table := _regular(block, header, quoted)) is None:
                break
            numbers: _Numbers = range(header.row + 1, header.row + 1 + len(table))
            lines = block.count("\n") if quoted else len(table)
            header = replace(header, row=header.row + len(table), lines=header.lines + lines)
            if (kept := _with_data(table, header)) is not None:
                numbers, table = np.array(numbers)[kept], table.filter(kept)
            yield numbers, {role: table[place].combine_chunks() for role, place in places.items()}
        else:
            return
    rows = delimited_rows(path, header, encoding, multiline=True)
    while some := dict(islice(rows, _BLOCK_CELLS // len(header.cells) + 1)):
        cells = list(zip(*some.values(), strict=False))
        yield np.array(list(some)), {role: _strings(cells[place]) for role, place in places.items()}


def _regular(block: str, header: Header, quoted: bool) -> pa.Table | None:
    """The block's cells, if each row has the header's number and is quoted by the standard."""
    if "\0" in block or block.startswith("\ufeff"):
        return None
    data = (block if block.endswith("\n") else block + "\n").encode()
    if quoted:
        # In a tab-separated file, a cell of several lines may be two stray marks.
        inside = r'[^"\n]' if header.separator == "\t" else '[^"]'
        mark = re.escape(header.separator)
        sound = rf'\A(?:(?:"(?:{inside}|"")*"|[^"{mark}\n]*)[{mark}\n])*\z'
        if not pc.match_substring_regex(pa.scalar(data, pa.large_binary()), sound).as_py():
            return None
    names = list(map(str, range(len(header.cells))))
    try:
        return pa.csv.read_csv(
            pa.BufferReader(data),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pa.csv.ParseOptions(
                delimiter=header.separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            pa.csv.ConvertOptions(
                check_utf8=False,
                null_values=[""],
                strings_can_be_null=True,
                column_types=dict.fromkeys(names, pa.string()),
            ),
        )
    except pa.ArrowInvalid:
        return None


def _with_data(table: pa.Table, header: Header) -> np.ndarray | None:
    """The rows that are neither blank nor the header again. None stands for all of them."""
    blank = repeated = np.ones(len(table), bool)
    for column, name in zip(table.columns, header.cells, strict=True):
        cells = pc.utf8_trim_whitespace(column).fill_null("")
        blank = blank & pc.equal(cells, "").to_numpy()
        repeated = repeated & pc.equal(cells, name.strip()).to_numpy()
        if not (blank | repeated).any():
            return None
    return ~(blank | repeated)


def _strings(texts: Iterable[str]) -> pa.Array:
    return as_text(pa.array(texts, pa.large_string()))
