"""The members of a set of labels, as tables and programs spell one."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

import numpy as np

SEPARATORS = "|;,"

_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_MISSING = {"null", "None", "nan", "NaN", "<NA>"}
_ITEM = re.compile(rf"{_STRING.pattern}|[^\s,]+")
_PLAIN = re.compile(r"-?[\d.]+(e[-+]?\d+)?|[Tt]rue|[Ff]alse")
_BRACKETS = {"[": "]", "(": ")", "{": "}"}


def text_of(cell: Any) -> str:
    """Empty for a missing value. HDF5 gives texts as bytes."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    return "" if cell is None or cell != cell else str(cell).strip()


def listed(text: str) -> list[str] | None:
    """The items of a list, tuple or set as JSON, Python or NumPy prints one, or else None."""
    text = re.sub(r"np\.\w+\(('[^']*'|[\w.+-]+)\)", r"\1", text.strip())
    if text == "set()":
        return []
    if not text or _BRACKETS.get(text[0]) != text[-1]:
        return None
    inner = text[1:-1].strip()
    # NumPy prints no commas between items, and Python prints one in any tuple.
    items, is_list = _ITEM.findall(inner), text[0] == "[" or "," in inner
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


def items_of(cell: Any, separator: str | None) -> list[str]:
    """In their order, and with any repeats."""
    if not isinstance(cell, list | tuple | np.ndarray):
        text = text_of(cell)
        items = listed(text)
        cell = items if items is not None else text.split(separator) if separator else [text]
    return list(filter(None, map(text_of, cell)))


def flags_in(items: list[str]) -> list[bool] | None:
    """The items as a row of zeros and ones, if they are one."""
    if not all(re.fullmatch(r"[01](\.0*)?|[Tt]rue|[Ff]alse", item) for item in items):
        return None
    return [item[0] in "1Tt" for item in items]
