"""A table's columns: the role of each, and whether it holds numbers or categories."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from seqexp.data import limits
from seqexp.data.formats.cells import Decimal, are_numbers, is_number, labels, numbers, refuse
from seqexp.data.formats.tables import locate, table_header
from seqexp.errors import SeqexpError, alternatives

if TYPE_CHECKING:
    import pandas as pd

USUAL_NAMES = {
    "id": ("id", "sequence", "sequence_id", "series", "series_id", "unique_id"),
    "time": ("time", "timestamp", "datetime", "date"),
    "label": ("label", "target"),
    "split": ("split",),
    "group": (),
}
_LISTS = ("numeric", "categorical", "static", "ignore")
_ONLY_FOR_TRAINING = ("label", "split", "group")

Name = str | Literal[False] | None
Names = list[str] | str

_NO_NUMBER = ("none", "-", "--", "?", ".")
"""Missing among numbers, though each may be a category."""
_UNIT = "[$€£¥%]"
_CODE = re.compile(r"0\d+|\d{15,}").fullmatch
"""A postcode's zeros and a barcode's last digits would be lost in a number."""


@dataclass(frozen=True)
class Layout:
    """The user's choices, as one file's header spells them.

    Attributes:
        roles: The column of each role in `USUAL_NAMES` that the file has.
        lists: The columns of each of the user's lists.
    """

    roles: dict[str, str]
    lists: dict[str, list[str]]
    inputs: list[str]
    unused: list[str]


@dataclass(kw_only=True)
class TableColumns:
    """The settings are described in `conf/dataset/table.yaml`."""

    id: Name = None
    time: Name = None
    label: Name = None
    split: Name = None
    group: Name = None
    numeric: Names = field(default_factory=list)
    categorical: Names = field(default_factory=list)
    static: Names = field(default_factory=list)
    ignore: Names = field(default_factory=list)

    def __post_init__(self) -> None:
        # The command line passes these on as typed, so that a name may hold any character.
        for role in USUAL_NAMES:
            if getattr(self, role) in ("false", "False"):
                setattr(self, role, False)
        for kind in _LISTS:
            if isinstance(text := getattr(self, kind), str):
                bare = text[1:-1] if text.startswith("[") and text.endswith("]") else text
                setattr(self, kind, list(filter(None, (n.strip(" '\"") for n in bare.split(",")))))

    def layout(self, path: Path, encoding: str, predicting: bool) -> Layout:
        given = {role: getattr(self, role) for role in USUAL_NAMES}
        names = {r: (n,) if n else USUAL_NAMES[r] for r, n in given.items() if n is not False}
        required = {
            role: names[role]
            for role in names
            if role not in _ONLY_FOR_TRAINING
            or (given[role] and role == "label" and not predicting)
        }
        header = table_header(path, required, encoding)
        if all(map(is_number, header)) and not all(map(str.isdecimal, header)):
            raise SeqexpError(f"{path} begins with numbers. Put a row of column names above them.")
        found = {role: header[place] for role, place in locate(path, header, names).items()}
        # A column that the user gave one role does not take another by its usual name.
        named = {found[role] for role in found if given[role]}
        lists = {kind: self._listed(kind, path, header, predicting) for kind in _LISTS}
        named.update(*lists.values())
        roles = {r: c for r, c in found.items() if given[r] or r in required or c not in named}
        for role in ("split", "group"):
            if given[role] and role not in roles and not predicting:
                raise _unknown(path, role, given[role], header)
        _refuse_overlaps(roles, lists)

        listed = {*lists["numeric"], *lists["categorical"], *lists["static"]}
        others = [name for name in header if name not in roles.values() or name in listed]
        inputs = [
            name
            for name in others
            if name in listed
            or not (lists["numeric"] or name in lists["ignore"] or _is_row_number(name))
        ]
        if not (inputs or roles):
            raise SeqexpError(f"{path} has no column to use. Check its header and dataset.columns.")
        kept = set(inputs)
        unused = [name.strip() or "one with no name" for name in others if name not in kept]
        return Layout(roles, lists, inputs, list(dict.fromkeys(unused)))

    def _listed(self, kind: str, path: Path, header: Sequence[str], predicting: bool) -> list[str]:
        names = getattr(self, kind)
        places = locate(path, header, {name: (name,) for name in names})
        for name in names:
            if name not in places and not (predicting and kind == "ignore"):
                raise _unknown(path, kind, name, header)
        return [header[place] for place in places.values()]


def _is_row_number(name: str) -> bool:
    """pandas and R save theirs without a name, and pandas names it when it reads it again."""
    return not name.strip() or name.startswith(("Unnamed: ", "__index_level_"))


def _unknown(path: Path, key: str, name: str, header: Sequence[str]) -> SeqexpError:
    return SeqexpError(
        f"dataset.columns.{key} names {name}, and {path} has no such column. "
        + alternatives(name, filter(None, header))
    )


def _refuse_overlaps(roles: dict[str, str], lists: dict[str, list[str]]) -> None:
    uses = {**{role: [column] for role, column in roles.items()}, **lists}
    inputs = ("numeric", "categorical", "static")
    if (label := roles.get("label")) and any(label in lists[kind] for kind in inputs):
        raise SeqexpError(
            f"{label} is the label, so as an input it would give the answer away. Take it out of "
            "the list. task=next_tag and task=forecasting see its past values without that."
        )
    clashes = [("id", "time"), ("numeric", "categorical")]
    clashes += [("label", role) for role in ("id", "time", "split")]
    clashes += [("ignore", kind) for kind in inputs]
    for one, other in clashes:
        for name in set(uses.get(one, ())) & set(uses.get(other, ())):
            raise SeqexpError(
                f"{name} is both dataset.columns.{one} and dataset.columns.{other}. Choose one."
            )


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
