"""Whether a column holds numbers or categories, and which of its cells are missing."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from seqexp.data import limits
from seqexp.data.categorical import Categorical
from seqexp.data.io.cells import Cells, Decimal, is_number, label, numbers
from seqexp.data.io.column import Column
from seqexp.data.io.columnar import ColumnTable
from seqexp.data.labels import LabelColumn
from seqexp.errors import some

_NO_NUMBER = ("None", "-", "--", "?", ".", "NA", "N/A", "NaN", "null")
"""Missing among an input's numbers, though each may be a category."""
_UNIT = "[$€£¥%]"
_PADDED = re.compile(r"0\d+").fullmatch
_LONG = re.compile(r"\d{15,}").fullmatch
_SLIPS = 0.02
"""Up to this share of a column's numbers may have a leading zero by accident."""


@dataclass(frozen=True)
class Inference:
    """`numeric` and `categorical` are the user's choices. Other columns go by their cells."""

    missing: Collection[str]
    decimal: Decimal | None
    numeric: Collection[str]
    categorical: Collection[str]
    label: str | None
    notes: Counter[str]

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
        values = self._without_sentinels(numbers(Cells.joined([*spelled, *shown]), self.decimal))
        for name, (cells, filled) in waiting.items():
            parsed, values = np.split(values, [len(cells)])
            problem = f"is not {limits.BOUNDED}. Fix it, or add it to dataset.missing"
            cells.refuse(np.abs(parsed) > limits.MAGNITUDE, problem)
            distinct = np.full(len(filled), np.nan)
            distinct[filled] = parsed
            yield name, distinct[table[name].texts.codes]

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
        units = set(re.findall(_UNIT, "".join(cells.texts)))
        if len(units) == 1:
            bare = replace(cells, texts=[re.sub(rf"\s?{_UNIT}\s?", "", t) for t in cells.texts])
        odd = ~bare.test(is_number)
        rows = np.bincount(column.texts.codes)[filled]
        if name not in self.numeric:
            if odd.any() and (name == self.label or rows[odd].sum() >= rows[~odd].sum()):
                return None
            if not units and self._are_codes(name, cells, rows):
                return None
        problem = (
            f"is not a number, as the rest of {name} is. Fix it, add it to dataset.missing, or set "
            f"dataset.columns.categorical=[{name}]"
        )
        cells.refuse(odd, problem)
        return bare, filled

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

        return texts.map(lambda text: "" if text in marks else spelled(text))

    def _without_sentinels(self, values: np.ndarray) -> np.ndarray:
        """-999 also stands for -999.0."""
        number = re.compile(r"-?\d+(\.\d*)?([eE][-+]?\d+)?").fullmatch
        sentinels = [float(mark) for mark in self.missing if number(mark)]
        return np.where(np.isin(values, sentinels), np.nan, values) if sentinels else values


def _spellings(marks: Collection[str]) -> set[str]:
    return {spelling for mark in marks for spelling in (mark, mark.lower(), mark.upper())}
