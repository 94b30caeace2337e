"""A text that is spread over several of a table's columns, as an instruction and its input are."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from seqexp.data.io.headers import Columns, locate, names_of
from seqexp.data.io.tables import table_header, table_rows
from seqexp.errors import SeqexpError

_SAMPLE = 1000
_WORD = re.compile(r"[\u2e80-\u9fff]|(?<!\S)[^\W\d_]+(?=[.,;:!?]?(?!\S))")
"""A word of letters, or a character of Chinese or Japanese."""


def part_columns(role: str, chosen: Mapping[Any, str | Sequence[str] | None]) -> Columns:
    """The columns that the user named. Each further part of `role` gets a role of its own."""
    columns = {}
    for name, given in chosen.items():
        parts = [given] if isinstance(given, str) else given or ()
        if len(parts) > 1 and name != role:
            raise SeqexpError(f"dataset.columns.{name} takes one name. Only {role} takes a list.")
        for number, part in enumerate(filter(None, parts)):
            columns[f"{name}[{number}]" if number else name] = (part,)
    return columns


def parts_in(row: Mapping[str, str], role: str, columns: Iterable[str]) -> list[str]:
    """The cells of a role that `part_columns` has divided, in the user's order."""
    return [row[role], *(row[name] for name in columns if name.startswith(f"{role}["))]


def second_text(path: Path, text: str, label: str, names: Columns, encoding: str) -> str | None:
    """The question to ask, if a column that has no role seems to be part of the text.

    Args:
        text: The role of the text, and `label` that of what is predicted from it.
        names: The header names of all roles.
    """
    required = {role: names[role] for role in (text, label)}
    header = table_header(path, required, encoding)
    used = locate(path, header, names).values()
    found = []
    for name in (name for index, name in enumerate(header) if index not in used and name):
        # A column of lists or objects is no text.
        with suppress(SeqexpError):
            rows = table_rows(path, required, {"other": (name,)}, encoding, lists=[label])
            cells = [(r[text], r.get("other", ""), r[label]) for _, r in islice(rows, _SAMPLE)]
            if _is_input(cells):
                found.append(name)
    if not found:
        return None
    first = names_of(path, header, required)[text]
    parts = [
        name if name.isidentifier() else f'"{name}"' for name in header if name in {first, *found}
    ]
    return (
        f"In {path}, {' and '.join(found)} could be part of the {text}, beside {first}. To read "
        f"them together, set 'dataset.columns.{text}=[{','.join(parts)}]'. To read only {first}, "
        f"set 'dataset.columns.{text}={first}'."
    )


def _is_input(rows: list[tuple[str, str, str]]) -> bool:
    """Whether the middle cell of each (text, other, label) is prose, or tells labels apart."""

    def distinct(*indices: int) -> int:
        return len({tuple(row[index] for index in indices) for row in rows})

    filled = [other for _, other, _ in rows if other]
    only_names_label = distinct(1) == distinct(1, 2) == distinct(2) <= len(rows) / 2
    if distinct(1) == 1 or only_names_label:
        return False
    if 2 * sum(len(_WORD.findall(other)) > 2 for other in filled) > len(filled):
        return True
    conflicts = distinct(0, 2) - distinct(0)
    is_category = distinct(1) <= len(rows) / 2 and not any(map(str.isdecimal, filled))
    return is_category and conflicts > len(rows) / 10 and distinct(0, 1, 2) == distinct(0, 1)
