"""The members of a set of labels, as tables and programs spell one."""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from seqexp.data.labels import key_of, text_of
from seqexp.errors import SeqexpError

_SEPARATORS = "|;,"
_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_MISSING = {"null", "None", "nan", "NaN", "<NA>"}
_ITEM = re.compile(rf"{_STRING.pattern}|[^\s,]+")
_PLAIN = re.compile(r"-?[\d.]+(e[-+]?\d+)?|[Tt]rue|[Ff]alse")
_BRACKETS = {"[": "]", "(": ")", "{": "}"}


def find_separator(cells: Iterable[Any]) -> str | None:
    """The first of the usual separators that occurs in a cell which is no list."""
    texts = {text_of(cell) for cell in cells if isinstance(cell, str | bytes)}
    joined = "".join(text for text in texts if _listed(text) is None)
    return next((mark for mark in _SEPARATORS if mark in joined), None)


def refuse_joined(labels: Collection[str], has_several: bool) -> None:
    """Ask about labels that look like several, joined by a mark that was not taken for a separator.

    Args:
        labels: The different ones that were found.
        has_several: Whether any set was found to have several.
    """
    words = [label for label in labels if isinstance(key_of(label), str)]
    doubts = []
    for mark in set(re.findall(r"[\W_]", "".join(words))):
        parts = {word: set(map(str.strip, word.split(mark))) - {""} for word in words}
        uses = Counter(part for each in parts.values() for part in each)
        joined = [word for word in words if len(parts[word]) > 1]
        if has_several:
            # Such labels may share parts, as Case=Nom and Case=Gen do.
            signs = [all(part in labels for part in parts[word]) for word in joined]
        else:
            signs = [uses[part] > 1 or part in labels for word in joined for part in parts[word]]
        if 2 * sum(signs) > len(signs):
            doubts.append((len(uses), mark, joined[0]))
    if doubts:
        _, mark, example = min(doubts)
        raise SeqexpError(
            f"{example[:60]!r} could be one label, or several with {mark!r} between them. If it is "
            f"several, write all sets so and set \"dataset.label_separator='{mark}'\". If it is "
            "one, name the mark that does separate labels, as in \"dataset.label_separator='|'\"."
        )


def refuse_unsplit(label: str, known: Collection[str], separator: str | None) -> None:
    """Stop at a label that training lacks, if it joins `known` ones by a mark that none has."""
    for mark in sorted(set(re.findall(r"[\W_]", label)) - set("".join(known))):
        parts = list(filter(None, map(str.strip, label.split(mark))))
        if len(parts) > 1 and set(map(key_of, parts)) <= set(map(key_of, known)):
            raise SeqexpError(
                f"{label[:60]!r} is no label of the training data, but its parts between {mark!r} "
                f"are. Write such sets with {separator or '|'!r}, and train with that as "
                "dataset.label_separator. If it is one label, train with "
                "dataset.similar_labels=keep."
            )


def find_flag_count(cells: Iterable[Any], separator: str | None) -> int | None:
    """The length of the rows of zeros and ones, if the sets are written so.

    Numeric arrays are such rows. So are lists of 0 and 1 that make no sense as sets.
    """
    lengths = set()
    repeats = False
    for cell in cells:
        if isinstance(cell, np.ndarray) and cell.dtype.kind in "biuf":
            return cell.shape[-1] if cell.ndim else 1
        flags = _flags(_items(cell, separator))
        if flags is None:
            return None
        lengths.add(len(flags))
        repeats |= len(set(flags)) < len(flags)
    return max(lengths) if repeats or lengths - {0} == {2} else None


def members_of(cell: Any, separator: str | None, flag_count: int | None, name: str) -> list[str]:
    """The labels in a cell, each once. `name` is its sequence's, for messages."""
    if flag_count is not None and isinstance(cell, np.ndarray):
        row = cell
    else:
        items = _items(cell, separator)
        if flag_count is None or not items:
            return list(dict.fromkeys(items))
        row = np.array(_flags(items))
    if row.shape != (flag_count,) or not np.isin(row, (0, 1)).all():
        raise SeqexpError(
            f"{name} has a set of labels that is not a row of {flag_count} zeros and ones."
        )
    return list(map(str, np.flatnonzero(row)))


def _listed(text: str) -> list[str] | None:
    """The items of a list, tuple or set as JSON, Python or NumPy prints one, or else None."""
    text = re.sub(r"np\.\w+\(('[^']*'|[\w.+-]+)\)", r"\1", text.strip())
    if text == "set()":
        return []
    if not text or _BRACKETS.get(text[0]) != text[-1]:
        return None
    inner = text[1:-1].strip()
    items = _ITEM.findall(inner)
    # NumPy prints no commas between items, and Python prints one in any tuple.
    is_list = text[0] == "[" or "," in inner
    present = [item for item in items if not (is_list and item in _MISSING)]
    bare = [item for item in present if not _STRING.fullmatch(item)]
    if bare != items and all(map(_PLAIN.fullmatch, bare)):
        with suppress(ValueError, SyntaxError, RecursionError):
            return [_unquoted(item) if _STRING.match(item) else item for item in present]
    if text[0] in inner:
        return None
    if re.fullmatch(r"([\d.\s]|True|False)*", inner):
        return inner.split()
    return inner.split(",") if is_list else None


def _unquoted(item: str) -> str:
    """JSON spells a character beyond 16 bits as two escapes, which Python would not join."""
    return json.loads(item) if item[0] == '"' and "\\u" in item else ast.literal_eval(item)


def _items(cell: Any, separator: str | None) -> list[str]:
    """The cell's items in their order, and with any repeats."""
    if not isinstance(cell, list | tuple | np.ndarray):
        text = text_of(cell)
        cell = _listed(text)
        if cell is None:
            cell = text.split(separator) if separator else [text]
    return list(filter(None, map(text_of, cell)))


def _flags(items: list[str]) -> list[bool] | None:
    """The items as a row of zeros and ones, if they are one."""
    if not all(re.fullmatch(r"[01](\.0*)?|[Tt]rue|[Ff]alse", item) for item in items):
        return None
    return [item[0] in "1Tt" for item in items]
