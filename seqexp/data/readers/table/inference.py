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
        shown, waiting = [], {}
        for name in names:
            column = table[name]
            if plain := self._plain(name, column):
                shown.append(plain[1])
                yield name, plain[0]
            elif (found := self._numeric(name, column)) is None:
                yield name, self._categories(name, column.texts)
            else:
                waiting[name] = found
        spelled = [cells for cells, _ in waiting.values()]
        values = numbers(Cells.joined([*spelled, *shown]), self.decimal)
        parts = np.split(values, np.cumsum([len(cells) for cells in spelled], dtype=int))
        for (name, (cells, filled)), own in zip(waiting.items(), parts, strict=False):
            distinct = np.full(len(filled), np.nan)
            distinct[filled] = own = self._without_sentinels(own)
            if (beyond := np.abs(own) > limits.MAGNITUDE).any():
                cells.refuse(
                    beyond, f"is not {limits.BOUNDED}. Fix it, or add it to dataset.missing"
                )
            yield name, distinct[table[name].texts.codes]

    def _marks(self, name: str) -> list[str]:
        return ["", *self.missing, *(_NO_NUMBER if name != self.label else ())]

    def _plain(self, name: str, column: Column) -> tuple[np.ndarray, Cells] | None:
        """As `Column.plain_numbers`, where there is nothing more to decide or to refuse."""
        if name in self.categorical:
            return None
        if (plain := column.plain_numbers(self.decimal, _spellings(self._marks(name)))) is None:
            return None
        values = self._without_sentinels(plain[0])
        largest = max(np.fmax.reduce(values), -np.fmin.reduce(values))
        may_be_codes = name not in self.numeric and (
            largest >= 1e14 or column.has_leading_zeros(values)
        )
        return None if may_be_codes or largest > limits.MAGNITUDE else (values, plain[1])

    def _numeric(self, name: str, column: Column) -> tuple[Cells, np.ndarray] | None:
        """The distinct cells as bare numbers, and which ones they are. None is for categories."""
        if name in self.categorical:
            return None
        marks = {mark.casefold() for mark in self._marks(name)}
        filled = column.distinct.test(lambda text: text.casefold() not in marks)
        bare = cells = column.distinct.where(filled)
        if len(units := set(re.findall(_UNIT, "".join(cells.texts)))) == 1:
            bare = replace(cells, texts=[re.sub(rf"\s?{_UNIT}\s?", "", t) for t in cells.texts])
        odd, rows = ~bare.test(is_number), np.bincount(column.texts.codes)[filled]
        if name not in self.numeric:
            if odd.any() and (name == self.label or rows[odd].sum() >= rows[~odd].sum()):
                return None
            if not units and self._are_codes(name, cells, rows):
                return None
        if odd.any():
            problem = (
                f"is not a number, as the rest of {name} is. Fix it, add it to dataset.missing, "
                f"or set dataset.columns.categorical=[{name}]"
            )
            cells.refuse(odd, problem)
        return bare, filled

    def _are_codes(self, name: str, cells: Cells, rows: np.ndarray) -> bool:
        """A postcode's zeros and a barcode's last digits would be lost in a number."""
        if cells.test(_LONG).any():
            return True
        if not (padded := int(rows[cells.test(_PADDED)].sum())):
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
        if found := {text: count for text, count in texts.counts().items() if text in marks}:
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
