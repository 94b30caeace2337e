"""The further columns of a table of texts: more parts of the text, and its author or the like."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import regex

from seqexp.data.categorical import Categorical
from seqexp.data.entities import MANY, Evidence, evidence_for, names_entity
from seqexp.data.io.headers import Columns, names_of
from seqexp.data.io.tables import table_header, table_rows
from seqexp.data.labels import key_of, numbers_among
from seqexp.data.reader import Reader
from seqexp.errors import SeqexpError

Cells = Sequence[str]

_SAMPLE = 1000
_WORD = regex.compile(r"[\p{Han}\p{Hira}\p{Kana}]{2}|\p{lb=SA}{5}|(?<!\S)\p{L}[\p{L}\p{M}]*")
"""The letters that begin a word, or about one word of a script without spaces."""
_MANY_WORDS = 50
"""Dates, and the names of a few places or products, have fewer different words."""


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


def settle_columns(
    reader: Reader,
    files: Mapping[Path, str],
    roles: tuple[str, str, str],
    names: Columns,
    chosen: Columns,
    encoding: str,
    multiline: bool,
) -> None:
    """Judge the training table's columns that have no role. A trained run keeps its own choice.

    One that names entities becomes `reader.settled["group"]`. The run asks about one that may name
    entities, or that may be part of the text.

    Args:
        files: Each table's split.
        roles: Those of the text, of its label, and of the group that stays in one split.
        names: The header names of all roles. `chosen` has those that the user gave.
    """
    reader.settled.pop("group", None)
    if reader.trained_codec is not None:
        reader.settled["group"] = reader.trained_codec.settled.get("group")
        return
    text, label, group = roles
    path = next((path for path, split in files.items() if split == "train"), next(iter(files)))
    required = {role: names[role] for role in ((text, label) if reader.needs_labels else [text])}
    try:
        header = table_header(path, required, encoding)
    except SeqexpError:
        return  # The reader says what is wrong with the table.
    used = names_of(path, header, names)

    def read(columns: list[str], count: int | None = None) -> list[Cells]:
        """The texts, the labels, and these columns."""
        others = {str(index): (name,) for index, name in enumerate(columns)}
        optional = {label: names[label], **others}
        rows = islice(table_rows(path, required, optional, encoding, multiline, [label]), count)
        cells = ([row.get(role, "") for role in (text, label, *others)] for _, row in rows)
        return list(zip(*cells, strict=True))

    parts, named, unnamed = [], [], []
    makes_test_split = reader.cross_validates or set(files.values()) == {"train"}
    for name in (name for name in header if name and name not in used.values()):
        # A column of lists or objects cannot be read, and plays no part.
        with suppress(SeqexpError):
            texts, labels, cells = read([name], _SAMPLE)
            if names_entity(name):
                named.append(name)
            elif _is_input(texts, labels, cells):
                parts.append(name)
            elif makes_test_split and _distinct(cells) > 2:
                unnamed.append(name)
    if parts and text not in chosen:
        every = [n if n.isidentifier() else f'"{n}"' for n in header if n in (used[text], *parts)]
        reader.ask(
            f"In {path}, {' and '.join(parts)} could be part of the {text}, beside {used[text]}. "
            f"To read them together, set 'dataset.columns.{text}=[{','.join(every)}]'. To read "
            f"only one, name it, as in 'dataset.columns.{text}={used[text]}'."
        )
    for columns in () if group in chosen else filter(None, (named, unnamed)):
        try:
            _, labels, *values = read(columns)
        except SeqexpError:
            continue
        for name, cells in zip(columns, values, strict=True):
            evidence = _evidence(name, cells, labels)
            if evidence == Evidence.NAME:
                reader.settled["group"] = name
                return
            if makes_test_split and (evidence == Evidence.LABELS or (evidence and name in named)):
                reader.ask(
                    f"In {path}, {name} could name entities whose texts must stay in one split, or "
                    f"a category. For entities, set 'dataset.columns.{group}={name}'. To hold out "
                    f"single texts, set 'dataset.columns.{group}={used[text]}'."
                )


def _distinct(*columns: Cells) -> int:
    return len(set(zip(*columns, strict=True)))


def _is_input(texts: Cells, labels: Cells, cells: Cells) -> bool:
    """Whether the cells are sentences, or a category that tells apart the labels of equal texts."""
    is_category = _distinct(cells) <= len(cells) / 2
    names_label = is_category and _distinct(cells) == _distinct(cells, labels) == _distinct(labels)
    # Alpaca has a column with the whole prompt and its answer.
    rows = zip(texts, labels, cells, strict=True)
    repeats_row = all(text in cell and label in cell for text, label, cell in rows)
    if _distinct(cells) == 1 or names_label or repeats_row:
        return False
    filled = [_WORD.findall(cell) for cell in cells if cell]
    is_varied = len({word for words in filled for word in words}) >= _MANY_WORDS
    long = [words for words in filled if len(words) > 2]
    sentences = sum(is_varied or not all(word[0].isupper() for word in words) for words in long)
    if 2 * sentences > len(filled):
        return True
    has_conflicts = _distinct(texts, labels) - _distinct(texts) > len(cells) / 10
    resolves = has_conflicts and _distinct(texts, cells, labels) == _distinct(texts, cells)
    return is_category and resolves and not any(map(str.isdecimal, cells))


def _evidence(name: str, cells: Cells, labels: Cells) -> Evidence:
    # Where the entity is what is predicted, every split needs each of them.
    if _distinct(cells) == _distinct(labels) == _distinct(cells, labels):
        return Evidence.NONE
    column = Categorical.of(cells)
    are_numbers = all(isinstance(key_of(value), float) for value in column.values if value)
    values = numbers_among(column) if are_numbers else column
    evidence = evidence_for(name, values, Categorical.of(labels).codes)
    # A few large groups that share their label are finer classes, and no input here.
    are_many = _distinct(cells) >= MANY and _distinct(cells) ** 2 > len(cells)
    return Evidence.LABELS if evidence == Evidence.OPEN and are_many else evidence
