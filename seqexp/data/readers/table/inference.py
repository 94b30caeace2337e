"""Whether a column holds numbers or categories, and which of its cells are missing."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seqexp.data import limits
from seqexp.data.categorical import Categorical
from seqexp.data.io.cells import Cells, Decimal, Spellings, is_number, label, normalised, numbers
from seqexp.data.io.column import Column
from seqexp.data.io.columnar import ColumnTable
from seqexp.data.labels import LabelColumn
from seqexp.errors import some

_NO_NUMBER = ("None", "-", "--", "?", ".", "NA", "N/A", "NaN", "null")
"""Missing among an input's numbers, though each may be a category."""
_SIGN = "[$€£¥%]"
_QUANTITY = re.compile(
    r"(?!\d+[A-Z]$)[<>≤≥~]?=? ?[$€£¥]?[-+\u2212]?[\d.,]*\d"
    r"\s?((?:[^\s\d.,:/+-][^\s\d]{0,11}(?:(?<=m)[23])?)?)"
).fullmatch
"""A number, perhaps as a bound, and its unit. `12B` is a bed or a seat."""
_TWO_NUMBERS = re.compile(r"\d{2,3} ?/ ?\d{2,3}(\s?[^\W\d]+)?").fullmatch
_MOST_LEVELS = 12
"""More numbers than this with one unit are a measurement, and fewer may be a dose's levels."""
_PADDED = re.compile(r"0\d+").fullmatch
_LONG = re.compile(r"\d{15,}").fullmatch
_SLIPS = 0.02
"""Up to this share of a column's numbers may have a leading zero by accident."""


@dataclass(frozen=True)
class Inference:
    """`numeric` and `categorical` are the user's choices. Other columns go by their cells.

    Attributes:
        settled: The reader's choices, of which `units` gives a column's unit.
        settles: Whether this is the training table of a new run, which adds to those units.
    """

    missing: Collection[str]
    decimal: Decimal | None
    numeric: Collection[str]
    categorical: Collection[str]
    label: str | None
    notes: Counter[str]
    spellings: Spellings
    settled: dict[str, Any]
    settles: bool

    def typed(self, table: ColumnTable, names: Sequence[str]) -> Iterator[tuple[str, LabelColumn]]:
        """Each column as float64 with NaN, or as texts with "", where a value is missing.

        Columns settle each other's decimal mark, so those that are not plain numbers come last.
        """
        shown = []
        waiting = {}
        for name in names:
            column = table[name]
            if name in self.categorical:
                yield name, self._categories(name, column.texts)
            elif plain := self._plain(name, column):
                shown.append(plain[1])
                yield name, plain[0]
            elif found := self._numeric(name, column):
                waiting[name] = found
            else:
                yield name, self._categories(name, column.texts)
        spelled = [cells for cells, _ in waiting.values()]
        values = numbers(Cells.joined([*spelled, *shown]), self.decimal, self.spellings)
        values = self._without_sentinels(values)
        for name, (cells, filled) in waiting.items():
            parsed, values = np.split(values, [len(cells)])
            problem = f"is not {limits.BOUNDED}. Fix it, or add it to dataset.missing"
            cells.refuse(np.abs(parsed) > limits.MAGNITUDE, problem)
            distinct = np.full(len(filled), np.nan)
            distinct[filled] = parsed
            yield name, distinct[table[name].texts.codes]

    def names(self, texts: Categorical) -> Categorical:
        """A column of entities, with "" where one is unknown."""
        marks = _spellings(self.missing)
        return normalised(texts.map(lambda text: "" if text in marks else label(text)), "NFKC")

    def _marks(self, name: str) -> list[str]:
        marks = ["", *self.missing]
        return marks if name == self.label else [*marks, *_NO_NUMBER]

    def _plain(self, name: str, column: Column) -> tuple[np.ndarray, Cells] | None:
        """As `Column.plain_numbers`, where there is nothing more to decide or to refuse."""
        plain = column.plain_numbers(self.decimal, _spellings(self._marks(name)))
        if plain is None:
            return None
        values = self._without_sentinels(plain[0])
        largest = max(np.fmax.reduce(values), -np.fmin.reduce(values))
        may_be_codes = name not in self.numeric and (
            largest >= 1e14 or column.has_leading_zeros(values)
        )
        return None if may_be_codes or largest > limits.MAGNITUDE else (values, plain[1])

    def _numeric(self, name: str, column: Column) -> tuple[Cells, np.ndarray] | None:
        """The distinct cells as bare numbers, and which ones they are. None is for categories."""
        marks = {mark.casefold() for mark in self._marks(name)}
        filled = column.distinct.test(lambda text: text.casefold() not in marks)
        bare = cells = column.distinct.select(filled)
        unit = self._unit(name, cells)
        signs = set(re.findall(_SIGN, "".join(cells.texts)))
        if unit:
            bare = replace(cells, texts=[text.removesuffix(unit).strip() for text in cells.texts])
        elif len(signs) == 1:
            bare = replace(cells, texts=[re.sub(rf"\s?{_SIGN}\s?", "", t) for t in cells.texts])
        odd = ~bare.test(is_number)
        rows = np.bincount(column.texts.codes)[filled]
        if name not in self.numeric and not unit:
            is_text = odd.any() and (name == self.label or rows[odd].sum() >= rows[~odd].sum())
            if is_text and unit is None:
                return None
            if not signs and self._are_codes(name, cells, rows):
                return None
        what = f"a number of {unit}" if unit else "a number"
        problem = (
            f"is not {what}, as the rest of {name} is. Fix it, add it to dataset.missing, or set "
            f"dataset.columns.categorical=[{name}]"
        )
        cells.refuse(odd, problem)
        return bare, filled

    def _unit(self, name: str, cells: Cells) -> str | None:
        """The unit of a measurement that is written as text. That of `<0.5` and `0.7` is ""."""
        first = cells.texts[:1000]
        if self.settles and name != self.label and not all(map(is_number, first)):
            if sum(map(bool, map(_TWO_NUMBERS, first))) > max(_MOST_LEVELS, len(first) / 2):
                problem = (
                    f"holds two numbers. Give each a column, or set dataset.columns.ignore=[{name}]"
                    f" or dataset.columns.categorical=[{name}]"
                )
                cells.refuse(cells.test(_TWO_NUMBERS), problem)
            units = Counter(found[1] for found in map(_QUANTITY, first) if found)
            if 2 * units.total() > len(first):
                unit, count = units.most_common(1)[0]
                if 4 * count > units.total() and (count > _MOST_LEVELS or name in self.numeric):
                    self.settled["units"][name.strip()] = unit
        return self.settled.get("units", {}).get(name.strip())

    def _are_codes(self, name: str, cells: Cells, rows: np.ndarray) -> bool:
        """A postcode's zeros and a barcode's last digits would be lost in a number."""
        if cells.test(_LONG).any():
            return True
        padded = int(rows[cells.test(_PADDED)].sum())
        if not padded:
            return False
        widths = set(map(len, cells.texts))
        is_fixed = len(widths) == 1 and min(widths) > 3
        are_slips = padded <= _SLIPS * rows.sum() and cells.test(is_number).all()
        if name == self.label or is_fixed or not are_slips:
            return True
        note = "taken as numbers (dataset.columns.categorical keeps codes)"
        self.notes[f"cells of {name.strip()} with a leading zero, {note}"] += padded
        return False

    def _categories(self, name: str, texts: Categorical) -> Categorical:
        """Na is sodium and Nan a name, so a mark must be as listed, or all in one letter case."""
        marks = _spellings(self.missing) - {""}
        found = {text: count for text, count in texts.counts().items() if text in marks}
        if found:
            note = f"cells of {name.strip()} that say {some(sorted(found))}, taken as missing"
            self.notes[f"{note} (dataset.missing=[] keeps them as text)"] += sum(found.values())

        def spelled(text: str) -> str:
            # Each program that saves a table spells these two its own way.
            return text.lower() if text.lower() in ("true", "false") else label(text)

        texts = texts.map(lambda text: "" if text in marks else spelled(text))
        return texts if name == self.label else normalised(texts, self.settled.get("normal_form"))

    def _without_sentinels(self, values: np.ndarray) -> np.ndarray:
        """-999 also stands for -999.0."""
        number = re.compile(r"-?\d+(\.\d*)?([eE][-+]?\d+)?").fullmatch
        sentinels = [float(mark) for mark in self.missing if number(mark)]
        return np.where(np.isin(values, sentinels), np.nan, values) if sentinels else values


def _spellings(marks: Collection[str]) -> set[str]:
    return {spelling for mark in marks for spelling in (mark, mark.lower(), mark.upper())}
