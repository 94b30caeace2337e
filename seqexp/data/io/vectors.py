"""Word vectors in GloVe's text format."""

import re
from collections.abc import Collection
from itertools import chain
from pathlib import Path

import numpy as np

from seqexp.data import limits
from seqexp.data.io.files import lines_of
from seqexp.errors import SeqexpError

_NUMBER = re.compile(r"-?\d+(\.\d+)?(e-?\d+)?")


def read_vectors(
    path: Path, words: Collection[str], size: int, lowercase: bool
) -> dict[str, np.ndarray]:
    """The vectors of those `words` that the file has. Each line is a word and its numbers.

    With `lowercase`, a word that the file has only with capitals takes the first such vector.
    """
    exact: dict[str, np.ndarray] = {}
    capitalised: dict[str, np.ndarray] = {}
    numbered = enumerate(lines_of(path, "utf-8-sig"), 1)
    lines = ((number, line) for number, line in numbered if not line.isspace())
    first = next(lines, (1, ""))
    # word2vec and fastText put the number of words and their size on the first line.
    cells = first[1].split()
    if size > 1 and len(cells) == 2 and all(map(str.isdecimal, cells)):
        first = next(lines, (2, ""))
    found = len(first[1].split()) - 1
    if found != size and found > 1:
        raise SeqexpError(
            f"{path} has vectors of {found} numbers. Set task.embedding_size={found}."
        )
    if found != size:
        raise SeqexpError(
            f"{path}, line {first[0]} is not a word and its numbers, with spaces between."
        )
    for number, line in chain([first], lines):
        word = line.split(maxsplit=1)[0]
        key = word.lower() if lowercase else word
        kept = exact if key == word else capitalised
        if key in words and key not in kept:
            # Some of GloVe's own entries have spaces in them, such as ". . .".
            cells = line.split()[1:]
            if len(cells) <= size or _NUMBER.fullmatch(cells[0]):
                kept[key] = _vector(cells, size, f"{path}, line {number}")
    return capitalised | exact


def _vector(numbers: list[str], size: int, place: str) -> np.ndarray:
    try:
        vector = np.array(numbers, np.float64)
        if len(vector) == size and limits.bounded(vector).all():
            return vector.astype(np.float32)
    except ValueError:
        pass
    raise SeqexpError(
        f"{place} is not a word and {size} numbers, all {limits.BOUNDED}. Fix it or remove it."
    )
