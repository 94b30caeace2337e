"""A table's cells of text, as numbers and names.

Each function takes a whole column's cells, since one can settle how all the rest are spelled.
Where none does, the message names the reader's setting that would.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

import numpy as np

from seqexp.data.categorical import Categorical
from seqexp.errors import SeqexpError

Decimal = Literal["point", "comma"]

_MARKS = {"point": (".", ","), "comma": (",", ".")}
_SPACERS = " \u00a0\u202f\u2009'\u2019"
_TOTALS = ("total", "totals", "grand total", "sum")
_INTEGER = re.compile(r"-?\d+[.,]0").fullmatch


@dataclass(frozen=True)
class Cells:
    """`place(i)` names the file and row of `texts[i]`."""

    texts: list[str]
    place: Callable[[int], str]

    @classmethod
    def in_rows(cls, path: Path, rows: Sequence[int], texts: Iterable[str]) -> "Cells":
        return cls(list(texts), lambda index: f"{path}, row {rows[index]}")

    @classmethod
    def joined(cls, parts: Sequence["Cells"]) -> "Cells":
        starts = [0, *accumulate(map(len, parts))]

        def place(index: int) -> str:
            part = bisect_right(starts, index) - 1
            return parts[part].place(index - starts[part])

        return cls([text for part in parts for text in part.texts], place)

    def __len__(self) -> int:
        return len(self.texts)

    def test(self, predicate: Callable[[str], object]) -> np.ndarray:
        return np.fromiter(map(bool, map(predicate, self.texts)), bool, len(self))

    def select(self, mask: np.ndarray) -> "Cells":
        kept = np.flatnonzero(mask)
        place = self.place
        return Cells([self.texts[i] for i in kept.tolist()], lambda i: place(int(kept[i])))

    def error(self, index: int, problem: str) -> SeqexpError:
        value = repr(self.texts[index][:40]) if self.texts[index] else "an empty cell"
        return SeqexpError(f"{self.place(index)}: {value} {problem}.")

    def refuse(self, faulty: np.ndarray, problem: str) -> None:
        """Raise for the first faulty cell, if there is one."""
        if faulty.any():
            raise self.error(int(faulty.argmax()), problem)


class Spellings:
    """The date order and the decimal mark that a dataset's files show, for cells that do not.

    Attributes:
        readers: Each reads one of the files. They are called only if a spelling is in doubt.
    """

    def __init__(self, settled: Mapping[str, Any]) -> None:
        self._possible = {k: {settled[k]} for k in ("time_format", "decimal") if k in settled}
        self.readers: list[Callable[[], object]] = []

    def narrow(self, setting: str, fitting: Sequence[str]) -> None:
        """Note the values of the setting under which some cells can be read."""
        self._possible[setting] = self._possible.get(setting, set(fitting)) & set(fitting)

    def settled(self) -> dict[str, str]:
        """The settings of which exactly one value fits all the cells so far."""
        return {key: min(values) for key, values in self._possible.items() if len(values) == 1}

    def choice(self, setting: str) -> str | None:
        while len(self._possible[setting]) > 1 and self.readers:
            # A file's faults are reported when its own turn comes.
            with suppress(SeqexpError):
                self.readers.pop()()
        return self.settled().get(setting)


def numbers(
    cells: Cells, decimal: Decimal | None = None, spellings: Spellings | None = None
) -> np.ndarray:
    """Finite float64 values, whichever decimal mark and thousands separator the column uses."""
    marks = [decimal] if decimal else list(_MARKS)
    fitting = [name for name in marks if all(map(_number_pattern(name).fullmatch, cells.texts))]
    # Where none fits, all are read, to find the cell to blame.
    readings = {name: _numbers(cells.texts, name, bool(fitting)) for name in fitting or marks}
    return only_reading(cells, readings, "a number", "decimal", None if decimal else spellings)


def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return bool(
        _number_pattern("point").fullmatch(cell) or _number_pattern("comma").fullmatch(cell)
    )


def label(cell: str) -> str:
    """An id or a class in one spelling: accents composed, and 3.0 as 3."""
    cell = unicodedata.normalize("NFC", cell)
    return cell[:-2] if cell.endswith((".0", ",0")) and _INTEGER(cell) else cell


def normalised(texts: Categorical, form: Literal["NFKC"] | None) -> Categorical:
    """Under NFKC, a non-breaking space is a space, and full-width letters are ordinary ones."""
    return texts.map(lambda text: unicodedata.normalize(form, text).strip()) if form else texts


def is_total(cell: str) -> bool:
    """Whether the cell is a word that begins a spreadsheet's last row, of sums."""
    return cell.lower().rstrip(":") in _TOTALS


def only_reading(
    cells: Cells,
    readings: dict[str, np.ndarray],
    what: str,
    setting: str,
    spellings: Spellings | None = None,
) -> np.ndarray:
    """The values on which all the readings that fit every cell agree. NaN is a misfit.

    Where they differ, it takes the one that the dataset's other files show.
    """
    misfits = {name: ~np.isfinite(values) for name, values in readings.items()}
    fitting = [name for name in readings if not misfits[name].any()]
    if not fitting:
        fix = f"Fix or remove the row, or give the spelling with dataset.{setting}"
        cells.refuse(np.all(list(misfits.values()), axis=0), f"is not {what}. {fix}")
        problem = f"is not {what} as the other rows spell one. Spell them all alike"
        cells.refuse(min(misfits.values(), key=np.sum), problem)
    choices = " or ".join(f"dataset.{setting}={name}" for name in fitting)
    # A file that has the year first says nothing of how another orders day and month.
    if spellings and fitting != ["year_first"]:
        spellings.narrow(setting, fitting)
    for other in fitting[1:]:
        differ = readings[other] != readings[fitting[0]]
        if differ.any() and spellings and (choice := spellings.choice(setting)):
            return readings[choice]
        cells.refuse(differ, f"can be read in more than one way. Set {choices}")
    return readings[fitting[0]]


@cache
def _number_pattern(decimal: str) -> re.Pattern[str]:
    point, spacer = _MARKS[decimal]
    digits = rf"[1-9]\d{{0,2}}(?:[{spacer}{_SPACERS}]\d{{3}})+|\d+"
    mantissa = rf"(?:{digits})(?:[{point}]\d*)?|[{point}]\d+"
    return re.compile(rf"[-+\u2212]?(?:{mantissa})(?:[eE][-+]?\d+)?")


def _numbers(texts: list[str], decimal: str, all_fit: bool) -> np.ndarray:
    """NaN where a text is no number."""
    point, spacer = _MARKS[decimal]
    if not all_fit:
        texts = [text if _number_pattern(decimal).fullmatch(text) else "nan" for text in texts]
    plain = str.maketrans(point + "\u2212", ".-", spacer + _SPACERS)
    return np.fromiter(map(float, "\n".join(texts).translate(plain).split()), float, len(texts))
