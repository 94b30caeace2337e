"""MATLAB files, whose cell arrays and names are turned into those of any other file of arrays."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.data.formats.arrays import load_matlab
from seqexp.data.formats.files import SPLIT_NAMES
from seqexp.data.readers.arrays.files import read_arrays
from seqexp.data.record import Record
from seqexp.errors import SeqexpError, some

_USUAL_NAMES = {"values": ("values", "data", "x", "set", ""), "labels": ("labels", "label", "y")}
_SPLIT = "(?i:training|train|validation|valid|val(?!u)|dev(?!i)|testing|test)"
_SPLIT_IN_NAME = re.compile(rf"^{_SPLIT}|(?:(?<=_)|(?=[A-Z])|(?<=^[XYxy])){_SPLIT}$")


def _divided(name: str) -> tuple[str | None, str]:
    """The split that a name such as `traindata`, `XTest` or `y_val` spells, and the rest."""
    found = _SPLIT_IN_NAME.search(name)
    return found and SPLIT_NAMES[found[0].lower()], _SPLIT_IN_NAME.sub("", name).strip("_").lower()


def read_matlab(
    path: Path, names: Mapping[str, str], split: str, predicting: bool, notes: Counter[str]
) -> Iterator[Record]:
    """Variables that are named for a split make up that split."""
    groups: dict[str | None, dict[str, Any]] = defaultdict(dict)
    for name, variable in load_matlab(path).items():
        groups[_divided(name)[0]][name] = variable
    if len(groups) > 1 and (unused := groups.pop(None, None)):
        notes[f"variable(s) not used, as they are named for no split ({some(unused)})"] += len(
            unused
        )
    for own, variables in (groups or {None: {}}).items():
        roles = _roles(variables, names)
        arrays = {name: _per_sequence(variable) for name, variable in variables.items()}
        for role in ("values", "tags", "times"):
            if isinstance(cells := variables.get(name := roles.get(role, role)), list):
                cells = _tokens_first(cells, f"{path}: {name}", notes)
                lengths = np.array(list(map(len, cells)))
                if not np.array_equal(arrays.setdefault("lengths", lengths), lengths):
                    raise SeqexpError(f"{path}: the cells of {name} need a row for each token.")
                arrays[name] = np.concatenate(cells)
        file = {name: partial(np.asarray, array) for name, array in arrays.items()}
        yield from read_arrays(file, path, roles, own or split, predicting, notes, own)


def _roles(variables: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, str]:
    """Each role's variable. A name that the user gave stands for those of the other splits too."""
    by_rest = {_divided(name)[1]: name for name in variables}
    roles = dict(names)
    for role in ("values", "labels", "lengths", "tags", "times", "ids", "groups", "splits"):
        tried = [_divided(names[role])[1]] if role in names else _USUAL_NAMES.get(role, [role])
        if names.get(role) not in variables and (fits := [r for r in tried if r in by_rest]):
            roles[role] = by_rest[fits[0]]
    cells = [n for n, v in variables.items() if isinstance(v, list) and n not in roles.values()]
    return {"values": cells[0], **roles} if len(cells) == 1 else roles


def _per_sequence(variable: Any) -> np.ndarray:
    """A cell may hold a number, a text, or a vector of either."""
    if not isinstance(variable, list):
        return variable
    entries = np.empty(len(variable), object)
    for place, cell in enumerate(variable):
        entries[place] = cell.item() if cell.size == 1 else cell.ravel()
    return entries


def _tokens_first(cells: list[np.ndarray], place: str, notes: Counter[str]) -> list[np.ndarray]:
    """MATLAB's vectors are rows, and its own networks take (features, tokens)."""
    for number in (number for number, cell in enumerate(cells, 1) if not cell.size):
        raise SeqexpError(f"{place} has nothing in cell {number}. Remove the cell.")
    if not cells or any(cell.ndim > 2 for cell in cells):
        raise SeqexpError(f"{place} needs a (tokens, features) matrix in each cell.")
    rows, columns = map(set, zip(*(np.atleast_2d(cell).shape for cell in cells), strict=True))
    if {1} in (rows, columns):
        return [cell.ravel() for cell in cells]
    if len(columns) == 1:
        return cells
    if len(rows) > 1:
        raise SeqexpError(
            f"{place} has cells that differ in both their rows and their columns. Give each as "
            "(tokens, features), with the same features."
        )
    notes["cells read as (features, tokens), since only their columns differ"] += len(cells)
    return [cell.T for cell in cells]
