"""A sequence a line: times alone, or RMTPP's file of times beside its file of marks."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

import numpy as np

from seqexp.data.readers.cells import Decimal
from seqexp.data.readers.files import files_in, lines_of
from seqexp.errors import SeqexpError, some

_PAIRED = re.compile(r"(time|event)-(\d+)-[a-z]+\.txt", re.IGNORECASE)


def is_paired(path: Path) -> bool:
    return _PAIRED.fullmatch(path.name) is not None


def partner(path: Path, kind: str) -> Path:
    """The "time" or the "event" file of the pair to which `path` belongs."""
    name = kind + path.name[path.name.index("-") :].lower()
    for other in files_in(path.parent, [".txt"]):
        if other.name.lower() == name:
            return other
    hint = ", or set dataset.marked=false" if kind == "event" else ""
    raise SeqexpError(f"{path} is one of a pair. Put {name} beside it{hint}.")


def time_files(paths: list[Path], fold: int | None) -> list[Path]:
    """The times of each of the fold's pairs among `paths`. The default is the first fold."""
    folds = {path: int(match[2]) for path in paths if (match := _PAIRED.fullmatch(path.name))}
    if folds and fold is not None and fold not in folds.values():
        raise SeqexpError(
            f"{paths[0].parent} has no fold {fold}. "
            f"Set dataset.fold to one of {some(sorted(set(folds.values())))}."
        )
    chosen = min(folds.values(), default=None) if fold is None else fold
    return sorted({partner(path, "time") for path in folds if folds[path] == chosen})


def read_lines(
    path: Path, marks: Path | None, encoding: str, decimal: Decimal | None
) -> Iterator[tuple[int, np.ndarray, list[str] | None]]:
    """Each line's number, times and marks. A blank line has no times."""
    pairs = zip_longest(_words(path, encoding), _words(marks, encoding) if marks else ())
    for number, (words, symbols) in enumerate(pairs, 1):
        words, symbols = words or [], symbols or []
        if marks and len(words) != len(symbols):
            raise SeqexpError(
                f"Line {number} has {len(words)} times in {path} and {len(symbols)} marks in "
                f"{marks}. Give each time one mark."
            )
        place = f"{path}, line {number}"
        times = np.array([_time(word, place, decimal) for word in words], np.float64)
        yield number, times, symbols if marks else None


def _words(path: Path, encoding: str) -> Iterator[list[str]]:
    return map(str.split, lines_of(path, encoding))


def _time(word: str, place: str, decimal: Decimal | None) -> float:
    try:
        return float(word.replace(",", ".") if decimal == "comma" and "." not in word else word)
    except ValueError as error:
        raise SeqexpError(
            f"{place}: {word[:40]!r} is not a number. Separate the times by tabs or spaces. For "
            "decimal commas set dataset.decimal=comma, and for a table dataset.format=table."
        ) from error
