"""The rows of a table of any format, as batches of Arrow columns with row numbers."""

import json
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from seqexp.data.chunks import chunked
from seqexp.data.corpus import Ragged
from seqexp.data.io.delimited import Header, delimited_rows, open_delimited
from seqexp.data.io.files import reading
from seqexp.data.io.parquet import parquet_batches
from seqexp.errors import SeqexpError

_BATCH_CHARACTERS = 1 << 22
_CELL_CHARACTERS = 16
"""What a cell costs in Python besides its text."""

Row = tuple[int, dict[str, str]]
"""A row's number as a spreadsheet shows it, and the text of each role that it has."""


@dataclass(frozen=True)
class RowBatch:
    """Consecutive rows.

    Attributes:
        numbers: Each row's, as a spreadsheet shows it.
        columns: For each role, texts as they were written, or numbers or timestamps.
        sparse: Whether null marks a role that the row lacks, as in JSON. Else it is an empty cell.
    """

    numbers: range | np.ndarray
    columns: dict[str, pa.Array]
    sparse: bool = False

    def rows(self) -> list[Row]:
        """The cells as stripped text."""
        rows: list[dict[str, str]] = [{} for _ in self.numbers]
        for role, column in self.columns.items():
            texts = column if pa.types.is_string(column.type) else as_text(column)
            for row, text in zip(rows, texts.to_pylist(), strict=True):
                if text is not None or not self.sparse:
                    row[role] = (text or "").strip()
        return list(zip(map(int, self.numbers), rows, strict=True))


def as_text(column: pa.Array) -> pa.Array:
    """The column as text, which is empty for null and NaN.

    Arrow spells a float with the fewest digits that give it back, so nothing is lost.
    """
    if pa.types.is_floating(column.type):
        column = pa.array(column.to_numpy(zero_copy_only=False), from_pandas=True)
    column = column.cast(pa.string())
    return column.fill_null("") if column.null_count else column


def from_rows(rows: Iterable[Row]) -> Iterator[RowBatch]:
    """Batches of rows that Python has parsed."""
    for chunk in chunked(rows, _characters, _BATCH_CHARACTERS):
        roles = dict.fromkeys(role for _, row in chunk for role in row)
        columns = {role: _strings([row.get(role) for _, row in chunk]) for role in roles}
        yield RowBatch(np.array([number for number, _ in chunk]), columns, sparse=True)


def _characters(row: Row) -> int:
    cells = row[1].values()
    return sum(map(len, cells)) + _CELL_CHARACTERS * (len(cells) + 1)


def _strings(texts: Sequence[str | None]) -> pa.Array:
    """As `pa.array`, which imports pandas. A speech manifest is read at every start."""
    ragged = Ragged.of_texts([text or "" for text in texts])
    present = np.packbits([text is not None for text in texts], bitorder="little")
    buffers = [pa.py_buffer(array) for array in (present, ragged.offsets, ragged.values)]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers).cast(pa.string())


def from_parquet(path: Path, names: Mapping[str, str], lists: Container[str]) -> Iterator[RowBatch]:
    """`names` has each role's column. Rows are counted from 1."""
    first = 1
    for batch in parquet_batches(path, list(names.values())):
        with reading(path, "Parquet file"):
            columns = {r: _converted(path, n, batch[n], r in lists) for r, n in names.items()}
        yield RowBatch(range(first, first + len(batch)), columns)
        first += len(batch)


def _converted(path: Path, name: str, column: pa.Array, lists: bool) -> pa.Array:
    """Numbers and timestamps as they are, durations in seconds, and anything else as text."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if lists and (pa.types.is_list(kind) or pa.types.is_large_list(kind)):
        return _strings([json.dumps(list(map(str, cell or []))) for cell in column.to_pylist()])
    if pa.types.is_duration(kind):
        return pa.array(column.to_pandas().dt.total_seconds())
    if pa.types.is_integer(kind) or pa.types.is_timestamp(kind) or kind in ("float", "double"):
        return column
    try:
        return as_text(column)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        raise SeqexpError(
            f"{path}: the column {name} holds {kind}. Give each cell one number, date or text, or "
            "leave the column out."
        ) from error


def from_delimited(
    path: Path, header: Header, indices: Mapping[str, int], encoding: str, multiline: bool
) -> Iterator[RowBatch]:
    """Arrow parses for as long as the rows are regular. `indices` has each role's column.

    It cannot fill in short rows, and passes over a misplaced quotation mark in silence. So from
    the first block with either, the rest is left to `delimited_rows`.
    """
    with open_delimited(path, encoding) as file:
        for _ in range(header.lines):
            file.readline()
        while block := _read_block(file):
            is_complete = block.endswith("\n") or not file.read(1)
            table = _parse_regular(block, header) if is_complete else None
            if table is None:
                break
            numbers: range | np.ndarray = range(header.row + 1, header.row + 1 + len(table))
            lines = block.count("\n") if '"' in block else len(table)
            header = replace(header, row=header.row + len(table), lines=header.lines + lines)
            skipped = _blank_or_header(table, header)
            if skipped:
                kept = np.delete(np.arange(len(table)), skipped)
                numbers = numbers[0] + kept
                table = table.take(kept)
            yield RowBatch(numbers, {r: table[i].combine_chunks() for r, i in indices.items()})
        else:
            return
    yield from from_rows(
        (number, {role: cells[index] for role, index in indices.items()})
        for number, cells in delimited_rows(path, header, encoding, multiline)
    )


def _read_block(file: TextIO) -> str:
    """Whole lines, which do not end within a quoted cell unless that is very long."""
    block = file.read(_BATCH_CHARACTERS) + file.readline(_BATCH_CHARACTERS)
    marks = block.count('"') if '"' in block else 0
    more: list[str] = []
    while marks % 2 and len(more) < 1000 and (line := file.readline(1 << 16)):
        more.append(line)
        marks += line.count('"')
    return block + "".join(more)


def _parse_regular(block: str, header: Header) -> pa.Table | None:
    """The block's cells, if each row has the header's number and is quoted by the standard."""
    if "\0" in block or block.startswith("\ufeff"):
        return None
    if not block.endswith("\n"):
        block += "\n"
    if '"' in block:
        # In a tab-separated file, a cell of several lines may be two stray marks.
        inside = r'[^"\n]' if header.separator == "\t" else '[^"]'
        mark = re.escape(header.separator)
        standard = rf'\A(?:(?:"(?:{inside}|"")*"|[^"{mark}\n]*)[{mark}\n])*\z'
        is_standard = pc.match_substring_regex(_strings([block]), standard)[0].as_py()
        if header.keeps_quotes or not is_standard:
            return None
    data = block.encode()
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


def _blank_or_header(table: pa.Table, header: Header) -> list[int]:
    """The indices of the rows that are blank, or that repeat the header as joined files do."""
    names = [name.strip() for name in header.cells]
    suspects = pc.is_in(pc.utf8_trim_whitespace(table[0]), _strings(["", None, names[0]]))
    if not pc.any(suspects).as_py():
        return []
    trimmed = [pc.utf8_trim_whitespace(column).fill_null("") for column in table.columns]
    blank = reduce(pc.and_, (pc.equal(column, "") for column in trimmed))
    repeated = reduce(pc.and_, map(pc.equal, trimmed, names))
    return pc.indices_nonzero(pc.or_(blank, repeated)).to_pylist()
