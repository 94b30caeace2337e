"""Tables for a terminal, Markdown and spreadsheets. In each, text stays text."""

import csv
import io
import math
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tabulate import tabulate

from seqexp.reporting.columns import Bold
from seqexp.reporting.tables import Table

_WIDEST, _LEAST_ROOM = 120, 60
"""In characters: of a table, and of its columns of numbers however long the names beside them."""
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def printable(text: object) -> str:
    """One line, with control characters and undecodable bytes spelled out."""
    return "".join(map(_spelled, " ".join(str(text).split())))


def verbatim(text: object) -> str:
    """As `printable`, but white space is kept, with tabs and line breaks spelled out."""
    return _CONTROL.sub(lambda found: _spelled(found[0]), str(text))


def _spelled(character: str) -> str:
    return character if character.isprintable() else character.encode("unicode_escape").decode()


def wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text), 100, subsequent_indent=indent, break_long_words=False,
        break_on_hyphens=False,
    )  # fmt: skip


def alignment(table: Table) -> list[str]:
    return ["left"] * table.names + ["right"] * (len(table.header) - table.names)


def blocks(table: Table) -> list[Table]:
    """A wide table as several narrow ones, each of which repeats the columns of names."""
    widths = [2 + max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)]
    room = max(_LEAST_ROOM, 2 + _WIDEST - sum(widths[: table.names]))
    if sum(widths[table.names :]) <= room:
        return [table]
    cut = table.split_at or table.names
    found = []
    for part in (range(table.names, cut), range(cut, len(widths))):
        # The first of the splits with the fewest groups is the most even one.
        splits = (_filled(part, widths, limit) for limit in range(1, room + 1))
        for group in min(splits, key=len):
            kept = [*range(table.names), *group]
            header, *rows = ([row[c] for c in kept] for row in [table.header, *table.rows])
            found.append(replace(table, header=header, rows=rows))
    return found


def _filled(columns: range, widths: Sequence[int], limit: int) -> list[list[int]]:
    """The columns in groups, each filled up to a width of `limit`."""
    groups: list[list[int]] = []
    for column in columns:
        if not groups or sum(widths[c] for c in (*groups[-1], column)) > limit:
            groups.append([])
        groups[-1].append(column)
    return groups


def plain_table(table: Table) -> str:
    """The header goes in as a row, since tabulate would widen every column for it."""
    texts = []
    for block in blocks(table):
        header, *rows = ([printable(cell) for cell in row] for row in [block.header, *block.rows])
        rule = ["-" * max(map(len, column)) for column in zip(header, *rows, strict=True)]
        grid = [header, rule, *rows]
        texts.append(tabulate(grid, (), "plain", colalign=alignment(block), disable_numparse=True))
    return "\n\n".join(texts)


def markdown(text: str) -> str:
    """Escape the text. An underscore inside a word marks nothing up, so it is left readable."""
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def marked_up(cell: str, escape: Callable[[str], str], bold: str) -> str:
    """The escaped cell. The mean of a `Bold` one takes the place of `%s` in `bold`."""
    if not isinstance(cell, Bold):
        return escape(cell)
    mean, space, rest = cell.partition(" ")
    return bold % escape(mean) + space + escape(rest)


def markdown_table(table: Table) -> str:
    lines = [table.header, *table.rows]
    header, *rows = ([marked_up(cell, markdown, "**%s**") for cell in row] for row in lines)
    grid = tabulate(rows, header, "pipe", colalign=alignment(table), disable_numparse=True)
    return f"### {markdown(table.title)}\n\n{grid}\n\n{markdown(table.note)}".rstrip()


def csv_sheet(rows: Sequence[Mapping[str, Any]], spell: Callable[[Any], str] = printable) -> str:
    """The rows as CSV, with numbers in full and an empty cell for what is missing."""
    header = list(dict.fromkeys(key for row in rows for key in row))
    sheet = io.StringIO()
    lines: list[list[Any]] = [header, *([row.get(key) for key in header] for row in rows)]
    # Quotes keep a spreadsheet that splits at semicolons from finding a formula after one.
    writer = csv.writer(sheet, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_cell(value, spell) for value in line] for line in lines if line)
    return sheet.getvalue()


def _cell(value: Any, spell: Callable[[Any], str]) -> Any:
    if isinstance(value, int | float):
        return value if -math.inf < value < math.inf else ""
    text = "" if value is None else spell(value)
    # A label such as -1 is no formula.
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text
