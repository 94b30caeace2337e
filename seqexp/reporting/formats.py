"""Tables for a terminal, Markdown, LaTeX and spreadsheets. In each, text stays text."""

import csv
import io
import math
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tabulate import tabulate

from seqexp.reporting.tables import Table

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    # The \\ that ends a row would take either of these as its own argument.
    "[": "{[}",
    "*": "{*}",
}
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


def _alignment(table: Table) -> list[str]:
    return ["left"] * table.names + ["right"] * (len(table.header) - table.names)


def plain_table(table: Table) -> str:
    """The header goes in as a row, since tabulate would widen every column for it."""
    header, *rows = ([printable(cell) for cell in row] for row in [table.header, *table.rows])
    rule = ["-" * max(map(len, column)) for column in zip(header, *rows, strict=True)]
    grid = [header, rule, *rows]
    return tabulate(grid, (), "plain", colalign=_alignment(table), disable_numparse=True)


def markdown(text: str) -> str:
    """An underscore inside a word marks nothing up, so it is left readable."""
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def markdown_table(table: Table) -> str:
    header, *rows = ([markdown(cell) for cell in row] for row in [table.header, *table.rows])
    grid = tabulate(rows, header, "pipe", colalign=_alignment(table), disable_numparse=True)
    return f"### {markdown(table.title)}\n\n{grid}\n\n{markdown(table.note)}".rstrip()


def latex(text: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in printable(text))
    return re.sub(r"-(?=-)", "-{}", escaped)


def latex_table(table: Table, caption: str) -> str:
    """Needs booktabs and graphicx. A table that is wider than the text is shrunk to fit."""

    def line(row: Sequence[str]) -> str:
        figures = (re.sub(r"-(?=\d)", "$-$", latex(cell)) for cell in row[table.names :])
        return " & ".join([*map(latex, row[: table.names]), *figures]) + r" \\"

    columns = "".join(side[0] for side in _alignment(table))
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{latex(caption)}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            line(table.header),
            r"\midrule",
            *map(line, table.rows),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
    )


def csv_sheet(rows: Sequence[Mapping[str, Any]], spell: Callable[[Any], str] = printable) -> str:
    """Numbers in full, and an empty cell for what is missing."""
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
