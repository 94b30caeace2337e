"""EasyTPP's JSON: an array of records, or a record a line."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.data import limits
from seqexp.data.readers.files import lines_of, open_text
from seqexp.data.readers.json_lines import TOO_DEEP
from seqexp.errors import SeqexpError

_TIMES, _MARKS = "time_since_start", "type_event"


def is_easytpp(path: Path, encoding: str) -> bool:
    """Whether a JSON Lines file has a sequence on each line, where a table has an event."""
    first = next(filter(str.strip, lines_of(path, encoding)), "")
    return f'"{_TIMES}":[' in "".join(first.split())


def read_easytpp(path: Path, encoding: str) -> Iterator[tuple[int, np.ndarray, list[str] | None]]:
    """Each record's number, counted from 1, and its times and marks."""
    for number, record in enumerate(_records(path, encoding), 1):
        times = record.get(_TIMES) if isinstance(record, dict) else None
        if not _is_list_of(times, int, float):
            raise SeqexpError(f"{path}, record {number}: {_TIMES} must be a list of numbers.")
        marks = record.get(_MARKS)
        if marks is not None:
            if not _is_list_of(marks, int, float, str) or len(marks) != len(record[_TIMES]):
                raise SeqexpError(
                    f"{path}, record {number}: {_MARKS} must list one mark for each of its "
                    f"{len(record[_TIMES])} times."
                )
            marks = [m if isinstance(m, str) else str(m).removesuffix(".0") for m in marks]
        try:
            yield number, np.array(times, np.float64), marks
        except OverflowError as error:
            raise SeqexpError(
                f"{path}, record {number}: a time is not {limits.BOUNDED}."
            ) from error


def _is_list_of(value: Any, *kinds: type) -> bool:
    return isinstance(value, list) and all(type(item) in kinds for item in value)


def _records(path: Path, encoding: str) -> Iterator[Any]:
    with open_text(path, encoding) as file:
        text = file.read().rstrip()
    decoder, position = json.JSONDecoder(), 0
    while position < len(text):
        if text[position].isspace():
            position += 1
            continue
        try:
            value, position = decoder.raw_decode(text, position)
        except RecursionError as error:
            raise SeqexpError(f"{path} {TOO_DEEP}.") from error
        except ValueError as error:
            raise SeqexpError(f"{path} is not JSON ({error}). Mend it or save it again.") from error
        yield from value if isinstance(value, list) else [value]
