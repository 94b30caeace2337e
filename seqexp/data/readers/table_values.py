"""A long table's columns of text, as numbers or as categories."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from seqexp.data import limits
from seqexp.data.readers.cells import Decimal, are_numbers, is_number, labels, numbers, refuse

if TYPE_CHECKING:
    import pandas as pd

_NO_NUMBER = ("none", "-", "--", "?", ".")
"""Missing among numbers, though each may be a category."""
_UNIT = "[$€£¥%]"
_CODE = re.compile(r"0\d+|\d{15,}").fullmatch
"""A postcode's zeros and a barcode's last digits would be lost in a number."""


@dataclass(frozen=True)
class Typing:
    """`numeric` and `categorical` are the user's choices. Other columns go by their cells."""

    path: Path
    missing: Collection[str]
    decimal: Decimal | None
    numeric: Collection[str]
    categorical: Collection[str]
    label: str | None

    def typed(self, columns: Mapping[str, "pd.Series"]) -> dict[str, np.ndarray]:
        """Each column as float64 with NaN, or as texts with "", where a value is missing."""
        import pandas as pd

        # Only distinct cells are parsed. Each keeps the number of its first row, for messages.
        distinct = {name: cells.drop_duplicates() for name, cells in columns.items()}
        marks = {"", *(mark.casefold() for mark in self.missing)}
        filled = {n: cells[~cells.str.casefold().isin(marks)] for n, cells in distinct.items()}
        numeric = {
            name: bare
            for name, cells in filled.items()
            if (bare := self._numeric(name, cells, columns[name])) is not None
        }
        parsed = {}
        if numeric:
            # Read as one column, they settle each other's decimal mark.
            values = numbers(pd.concat(numeric.values()), self.path, self.decimal)
            ends = np.cumsum([len(cells) for cells in numeric.values()])
            parsed = dict(zip(numeric, np.split(values, ends[:-1]), strict=True))

        typed = {}
        for name, cells in distinct.items():
            if name in numeric:
                own = pd.Series(parsed[name], numeric[name].index).reindex(cells.index)
                own = own.mask(own.isin(_sentinels(self.missing)))
                if (beyond := own.abs().to_numpy() > limits.MAGNITUDE).any():
                    problem = f"is not {limits.BOUNDED}. Mend it, or add it to dataset.missing"
                    refuse(cells, beyond, self.path, problem)
            else:
                own = labels(filled[name]).reindex(cells.index, fill_value="")
                # Each program that saves a table spells these two its own way.
                own = own.mask(own.str.lower().isin(("true", "false")), own.str.lower())
            spread = own.to_numpy(float if name in numeric else object)
            typed[name] = spread[pd.factorize(columns[name])[0]]
        return typed

    def _numeric(self, name: str, cells: "pd.Series", every: "pd.Series") -> "pd.Series | None":
        """The distinct cells as bare numbers, or None for a categorical column."""
        if name in self.categorical:
            return None
        if name != self.label:
            cells = cells[~cells.str.casefold().isin(_NO_NUMBER)]
        bare = cells
        if len(units := set(re.findall(_UNIT, "".join(cells.tolist())))) == 1:
            bare = cells.str.replace(rf"\s?{_UNIT}\s?", "", regex=True)
        odd = np.zeros(len(bare), bool)
        if not are_numbers(bare):
            odd = ~bare.map(is_number).to_numpy(bool)
        if name not in self.numeric:
            if not units and any(map(_CODE, cells.tolist())):
                return None
            rows = [int(every.isin(cells[side]).sum()) for side in (odd, ~odd) if odd.any()]
            if odd.any() and (name == self.label or rows[0] >= rows[1]):
                return None
        if odd.any():
            problem = (
                f"is not a number, as the rest of {name} is. Mend it, add it to dataset.missing, "
                f"or set dataset.columns.categorical=[{name}]"
            )
            refuse(cells, odd, self.path, problem)
        return bare


def _sentinels(marks: Collection[str]) -> list[float]:
    """So that -999 also stands for -999.0."""
    return [float(mark) for mark in marks if re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d+)?", mark)]
