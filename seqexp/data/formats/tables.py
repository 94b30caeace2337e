"""CSV, TSV, JSON Lines, Parquet and Excel tables as people save them: headers and rows of text."""

import csv
import io
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from seqexp.data import limits
from seqexp.data.formats.cells import Decimal
from seqexp.data.formats.files import lines_of, open_text, reading, uncompressed
from seqexp.data.formats.workbooks import WORKBOOK_SUFFIXES, sheet_as_csv
from seqexp.errors import SeqexpError, some

PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", *PARQUET_SUFFIXES)

JSON_LINES = (".jsonl", ".json")
"""NeMo gives JSON Lines the second suffix."""

Columns = Mapping[str, Sequence[str]]
"""For each role, such as "text", the header names that may hold it, the preferred one first."""

_SEPARATORS = ",\t;|"
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_TITLE_ROWS = 30

TOO_DEEP = "is nested beyond the limit, which is Python's for recursion"

# Numbers stay as they were written, as in any other table. Python writes NaN for what is missing.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda name: None if name == "NaN" else name
)
HALF_A_PAIR = re.compile("[\ud800-\udfff]")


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


def suffix_of(path: Path) -> str:
    """That of the table's format, which may be compressed."""
    return uncompressed(path).suffix.lower()


def open_delimited(path: Path, encoding: str) -> AbstractContextManager[TextIO]:
    if suffix_of(path) in WORKBOOK_SUFFIXES:
        return io.StringIO(sheet_as_csv(path), newline=None)
    return open_text(path, encoding)


def _lines(path: Path, encoding: str) -> Iterator[str]:
    if suffix_of(path) in WORKBOOK_SUFFIXES:
        return io.StringIO(sheet_as_csv(path), newline=None)
    return lines_of(path, encoding)


def locate(place: object, header: Sequence[str], columns: Columns) -> dict[str, int]:
    """The position of each role that the header has."""
    positions = defaultdict(list)
    for position, cell in enumerate(header):
        positions[_plain(cell)].append(position)
    found = {}
    for role, names in columns.items():
        for name in names:
            fits = positions[_plain(name)]
            fits = [position for position in fits if header[position] == name] or fits
            if len(fits) > 1:
                raise SeqexpError(f"{place} has {len(fits)} columns named {name}. Rename one.")
            if fits:
                found[role] = fits[0]
                break
    return found


def require(place: object, header: Sequence[str], required: Columns) -> None:
    found = locate(place, header, required)
    for role in (role for role in required if role not in found):
        raise SeqexpError(
            f"{place} has no column named {' or '.join(required[role])}; found "
            f"{some((repr(cell[:40]) for cell in header), 12) or 'no header'}. "
            f"Name the right one with dataset.columns.{role}=NAME."
        )


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


@dataclass(frozen=True)
class Header:
    """It is the spreadsheet's `row`, and the data begins after `lines` lines.

    It is `bare` if it has no quotation marks.
    """

    cells: list[str]
    separator: str
    row: int
    lines: int
    bare: bool


def find_header(path: Path, required: Columns, encoding: str) -> Header:
    """The first row that holds the required names, under any separator."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE))
    lines = list(islice(_lines(path, encoding), _TITLE_ROWS))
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
                bare = '"' not in lines[above]
                complete.append(Header(cells, separator, above + 1, above + parser.line_num, bare))
            if (roles, len(cells) > 1) > nearest[0]:
                nearest = (roles, len(cells) > 1), cells
        if complete:
            usual = "\t" if suffix_of(path) == ".tsv" else ","
            header = max(
                complete, key=lambda header: (len(header.cells), header.separator == usual)
            )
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
        for last_line in islice(_lines(path, encoding), header.lines, None):  # noqa: UP028
            yield last_line

    quoted = header.separator != "\t" or (multiline and not _is_row_a_line(path, header, encoding))
    # Common Voice quotes nothing, so a sentence in quotation marks keeps them.
    is_bare = header.cells[0] == "client_id" and header.bare
    tabbed = partial(_bare if is_bare else _tabbed, len(header.cells))
    rows = _parse(lines(), header.separator) if quoted else map(tabbed, lines())
    width, ragged = len(header.cells), False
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
    tabs, lines = len(header.cells) - 1, islice(_lines(path, encoding), header.lines, None)
    return tabs > 0 and all(line.count("\t") == tabs or line.isspace() for line in lines)


def _holds_rows(cell: str, width: int) -> bool:
    """Whether it has the tabs of a whole row for each of its line breaks."""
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
    """In a line with just a row's tabs, quotation marks around one of them are text."""
    plain = line.split("\t")
    try:
        cells = next(_parse([line], "\t"))
    except csv.Error:
        return plain
    return plain if len(cells) < len(plain) == width else cells


def _bare(width: int, line: str) -> list[str]:
    """A cell was quoted only if it doubles the marks inside it, as pandas and spreadsheets do."""
    if line.count("\t") >= width:
        return _tabbed(width, line)
    return [
        cell[1:-1].replace('""', '"') if '""' in cell and _QUOTED.fullmatch(cell) else cell
        for cell in line.rstrip("\n").split("\t")
    ]


def json_header(path: Path, encoding: str) -> list[str]:
    return list({key: None for _, item in json_objects(path, encoding) for key in item})


def json_rows(
    path: Path, required: Columns, columns: Columns, encoding: str, lists: Container[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each line's number, and the text of each role that it has."""

    @lru_cache
    def names_in(keys: tuple[str, ...]) -> dict[str, str]:
        require(f"{path}, row {number},", keys, required)
        return {role: keys[position] for role, position in locate(path, keys, columns).items()}

    for number, item in json_objects(path, encoding):
        names = names_in(tuple(item))
        yield (
            number,
            {
                role: _text(item[name], name, path, number, role in lists)
                for role, name in names.items()
            },
        )


def _text(value: object, name: str, path: Path, number: int, lists: bool) -> str:
    if isinstance(value, list) and lists and all(isinstance(item, str) for item in value):
        return json.dumps(value)
    if isinstance(value, list | dict):
        raise SeqexpError(
            f"{path}, row {number}: {name} is a list or an object. Give each cell one number, "
            "date or text, or leave the column out."
        )
    text = "" if value is None else str(value).strip()
    if not text.isascii() and HALF_A_PAIR.search(text):
        raise SeqexpError(
            f"{path}, row {number}: {name} has half of a character's two \\u escapes. Remove it."
        )
    return text


def json_objects(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, object]]]:
    """Each line's number and object. Numbers are given as the text that they were written as."""
    for number, line in enumerate(lines_of(path, encoding), 1):
        try:
            if not line.isspace():
                yield number, {**_DECODER.decode(line)}
        except RecursionError as error:
            raise SeqexpError(f"{path}, row {number} {TOO_DEEP}.") from error
        except (ValueError, TypeError) as error:
            raise SeqexpError(
                f"{path}, row {number}: not a JSON object. Write one object on each line."
            ) from error


def parquet_header(path: Path) -> list[str]:
    with open_parquet(path) as file:
        return list(file.schema_arrow.names)


def parquet_rows(
    path: Path, names: Mapping[str, str], lists: Container[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """`names` has each role's column. Rows count from 1."""
    first = 1
    for batch in parquet_batches(path, list(names.values())):
        with reading(path, "Parquet file"):
            columns = (parquet_column(path, n, batch[n], r in lists) for r, n in names.items())
            cells = [map(str.strip, as_text(column).to_pylist()) for column in columns]
        rows = (dict(zip(names, row, strict=True)) for row in zip(*cells, strict=True))
        yield from enumerate(rows, first)
        first += len(batch)


def parquet_batches(path: Path, columns: list[str], size: int = 1 << 16) -> Iterator[Any]:
    """Arrow's batches of at most `size` rows, once the file's header is found within the limits."""
    with open_parquet(path) as file:
        about, columns = file.metadata, list(dict.fromkeys(columns))
        groups = [about.row_group(number) for number in range(about.num_row_groups)]
        rows = max(about.num_rows, sum(group.num_rows for group in groups))
        limits.check_claim(path, f"{rows:,} rows", (rows, len(columns)), 8)
        limits.check_claim(path, "its pages", [sum(g.total_byte_size for g in groups)], 1)
        # Arrow keeps what it has read of earlier row groups, unless each is asked for alone.
        for number in range(len(groups)):
            yield from file.iter_batches(size, [number], columns)


def parquet_column(path: Path, name: str, column: Any, lists: bool) -> Any:
    """Numbers and timestamps as they are, durations in seconds, and anything else as text."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if lists and (pa.types.is_list(kind) or pa.types.is_large_list(kind)):
        sets = [json.dumps(list(map(str, cell or []))) for cell in column.to_pylist()]
        return pa.array(sets, pa.string())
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


def as_text(column: Any) -> Any:
    """An Arrow array of text, which is empty for null and NaN.

    Arrow spells a float with the fewest digits that give it back, so nothing is lost.
    """
    import pyarrow as pa

    if pa.types.is_floating(column.type):
        column = pa.array(column.to_numpy(zero_copy_only=False), from_pandas=True)
    column = column.cast(pa.string())
    return column.fill_null("") if column.null_count else column


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    import pyarrow.parquet as pq

    with (
        reading(path, "Parquet file"),
        pq.ParquetFile(path, page_checksum_verification=True) as file,
    ):
        yield file
