"""A report's tables for a paper: each in a file of its own, and all together in `tables.tex`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from seqexp.reporting.formats import alignment, blocks, marked_up, printable
from seqexp.reporting.section import Section
from seqexp.reporting.tables import Table

_PACKAGES = r"% This file needs \usepackage{booktabs,graphicx}."
_LINES_ON_A_PAGE = 46
_ESCAPES = {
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


def latex_files(name: str, sections: Sequence[Section], unfinished: Table) -> dict[str, str]:
    """The text of each file. The report's `name` keeps its labels apart from another report's."""
    prefix = re.sub(r"[^A-Za-z0-9_-]+", "-", name)
    opening = [_PACKAGES, *(_comment(f"Left out: {' | '.join(row)}") for row in unfinished.rows)]
    files = {}
    together = [*opening]
    for section in sections:
        warnings = [_comment(f"Warning: {warning}") for warning in section.warnings]
        together += warnings
        # A caption travels with its table, so it must say whether the data is a stand-in.
        title, data = section.comparison.title, section.comparison.data
        for key, table in section.tables.items():
            caption = f"{table.title}: {title} ({data}). {table.note}"
            text = latex_table(table, caption, f"tab:{prefix}:{key}{section.suffix}")
            files[section.table_file(key)] = "\n".join([*opening, *warnings, text]) + "\n"
            together.append(text)
    return {"tables.tex": "\n\n".join(together) + "\n", **files}


def _comment(text: str) -> str:
    return f"% {printable(text)}"


def escaped(text: str) -> str:
    """The text as LaTeX, in which doubled dashes, commas and apostrophes make no ligature."""
    text = "".join(_ESCAPES.get(character, character) for character in printable(text))
    text = re.sub(r"([-,'])(?=\1)", r"\1{}", text)
    return re.sub(r'"([^"]*)"', r"{``}\1{''}", text)


def latex_table(table: Table, caption: str, label: str) -> str:
    """The table as one float, or as several if it would run off the page."""
    parts = blocks(table)
    step = max(1, _LINES_ON_A_PAGE // len(parts) - 3)
    floats = []
    for start in range(0, len(table.rows), step):
        if start == 0:
            heading = rf"\caption{{{escaped(caption)}}}\label{{{label}}}"
        else:
            heading = rf"\caption{{Continued. {escaped(caption)}}}"
        shown = [replace(part, rows=part.rows[start : start + step]) for part in parts]
        floats.append("\n".join(_float(heading, shown)))
    return "\n\n".join(floats)


def _float(heading: str, parts: Sequence[Table]) -> Iterator[str]:
    """A wide table's blocks lie one below the other. What is still too wide is shrunk to fit."""
    yield r"\begin{table}"
    yield r"\centering\footnotesize\setlength{\tabcolsep}{4pt}"
    yield heading + r"\medskip"
    yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    body = "\\\\\\addlinespace\n".join(map(_tabular, parts))
    if len(parts) > 1:
        body = "\n".join([r"\begin{tabular}{@{}l@{}}", body, r"\end{tabular}"])
    yield body + "}"
    yield r"\end{table}"


def _figure(text: str) -> str:
    return re.sub(r"(?<!\w)-(?=\d)", "$-$", escaped(text))


def _tabular(table: Table) -> str:
    def line(row: Sequence[str]) -> str:
        numbers = (marked_up(cell, _figure, r"\textbf{%s}") for cell in row[table.names :])
        return " & ".join([*map(escaped, row[: table.names]), *numbers]) + r" \\"

    columns = "".join(side[0] for side in alignment(table))
    lines = [r"\toprule", line(table.header), r"\midrule", *map(line, table.rows), r"\bottomrule"]
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *lines, r"\end{tabular}"])
