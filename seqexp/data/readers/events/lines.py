"""Events in text files: lines of times, RMTPP's pairs of files, and EasyTPP's JSON."""

import json
import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.data import limits
from seqexp.data.io.cells import Decimal
from seqexp.data.io.files import files_in, lines_of, open_text
from seqexp.data.io.json_lines import TOO_DEEP
from seqexp.data.io.times import EXACT_INTEGERS, remainders_of
from seqexp.data.readers.events.timeline import Timeline
from seqexp.errors import SeqexpError, some

_PAIRED = re.compile(r"(time|event)(?:[-_](\d+))?(?:[-_][a-z]+)?\.txt(\.\w+)?", re.IGNORECASE)
_NUMBERED = re.compile(r"(time|event)-\d+-[a-z]+\.txt", re.IGNORECASE).match
_OTHER = {"time": "event", "event": "time"}

_TIMES = "time_since_start"
_MARKS = "type_event"


def is_paired(path: Path) -> bool:
    """A name such as `event-train.txt` may be any file's, unless its partner is there."""
    match = _PAIRED.fullmatch(path.name)
    if not match:
        return False
    return bool(_NUMBERED(path.name) or _beside(path, _OTHER[match[1].lower()]))


def _name_for(path: Path, kind: str) -> str:
    return re.sub("^(time|event)", kind, path.name.lower())


def _beside(path: Path, kind: str) -> Path | None:
    name = _name_for(path, kind)
    return next((p for p in files_in(path.parent, [name]) if p.name.lower() == name), None)


def partner(path: Path, kind: str) -> Path:
    """The "time" or the "event" file of the pair to which `path` belongs."""
    found = _beside(path, kind)
    if found:
        return found
    hint = ", or set dataset.marked=false" if kind == "event" else ""
    raise SeqexpError(f"{path} is one of a pair. Put {_name_for(path, kind)} beside it{hint}.")


def time_files(paths: list[Path], fold: int | None) -> list[Path]:
    """The files of times of one fold's RMTPP pairs among `paths`, by default the first fold's."""
    matches = {path: _PAIRED.fullmatch(path.name) for path in filter(is_paired, paths)}
    folds = {path: int(match[2]) for path, match in matches.items() if match and match[2]}
    if folds and fold is not None and fold not in folds.values():
        raise SeqexpError(
            f"{paths[0].parent} has no fold {fold}. "
            f"Set dataset.fold to one of {some(sorted(set(folds.values())))}."
        )
    chosen = min(folds.values(), default=None) if fold is None else fold
    return sorted({partner(p, "time") for p in folds or matches if folds.get(p, chosen) == chosen})


def read_lines(
    path: Path, marks: Path | None, encoding: str, decimal: Decimal | None
) -> Iterator[Timeline]:
    """Each line's events. A blank line has no times."""
    lines_of_marks = lines_of(marks, encoding) if marks else iter(())
    pairs = zip_longest(lines_of(path, encoding), lines_of_marks, fillvalue="")
    for number, pair in enumerate(pairs, 1):
        words, symbols = map(str.split, pair)
        if marks and len(words) != len(symbols):
            raise SeqexpError(
                f"Line {number} has {len(words)} times in {path} and {len(symbols)} marks in "
                f"{marks}. Give each time one mark."
            )
        place = f"{path}, line {number}"
        times = np.array([_time(word, place, decimal) for word in words], np.float64)
        remainders = remainders_of(words, times)
        yield Timeline(times, symbols if marks else None, remainders=remainders)


def _time(word: str, place: str, decimal: Decimal | None) -> float:
    try:
        return float(word.replace(",", ".") if decimal == "comma" and "." not in word else word)
    except ValueError as error:
        raise SeqexpError(
            f"{place}: {word[:40]!r} is not a number. Separate the times by tabs or spaces. For "
            "decimal commas set dataset.decimal=comma, and for a table dataset.format=table."
        ) from error


def is_easytpp(path: Path, encoding: str) -> bool:
    """Whether a JSON Lines file has a sequence on each line, where a table has an event."""
    first = next(filter(str.strip, lines_of(path, encoding)), "")
    return f'"{_TIMES}":[' in "".join(first.split())


def read_easytpp(path: Path, encoding: str) -> Iterator[Timeline]:
    """Each record's events."""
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
            values = np.array(times, np.float64)
        except OverflowError as error:
            raise SeqexpError(
                f"{path}, record {number}: a time is not {limits.BOUNDED}."
            ) from error
        is_fine = np.abs(values).max(initial=0) >= EXACT_INTEGERS
        remainders = remainders_of(list(map(str, record[_TIMES])), values) if is_fine else None
        yield Timeline(values, marks, remainders=remainders)


def _is_list_of(value: Any, *kinds: type) -> bool:
    return isinstance(value, list) and all(type(item) in kinds for item in value)


def _records(path: Path, encoding: str) -> Iterator[Any]:
    with open_text(path, encoding) as file:
        text = file.read().rstrip()
    decoder = json.JSONDecoder()
    position = 0
    while position < len(text):
        if text[position].isspace():
            position += 1
            continue
        try:
            value, position = decoder.raw_decode(text, position)
        except RecursionError as error:
            raise SeqexpError(f"{path} {TOO_DEEP}.") from error
        except ValueError as error:
            raise SeqexpError(f"{path} is not JSON ({error}). Fix it or save it again.") from error
        yield from value if isinstance(value, list) else [value]
