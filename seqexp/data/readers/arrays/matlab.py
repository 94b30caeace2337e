"""MATLAB files, whose cell arrays and names are turned into those of any other file of arrays."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np

from seqexp.data.io.arrays import load_matlab
from seqexp.data.io.split_names import SPLIT_NAMES
from seqexp.data.readers.arrays.files import Role
from seqexp.data.readers.arrays.packs import Pack, read_arrays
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
) -> Iterator[Pack]:
    """Where the file has values for several splits, each takes the variables named for it."""
    everything = load_matlab(path)
    named: dict[str | None, dict[str, Any]] = defaultdict(dict)
    for name, variable in everything.items():
        named[_divided(name)[0]][name] = variable
    groups = {own: v for own, v in named.items() if own and _roles(v, names).get("values") in v}
    parts = [*groups.items()] if len(groups) > 1 else [(None, everything)]
    if unused := [name for name in everything if all(name not in part for _, part in parts)]:
        notes[f"variable(s) not used, as they belong to no split ({some(unused)})"] += len(unused)
    for role in ("values", "tags", "times"):
        cells = {
            name: part[name]
            for _, part in parts
            if isinstance(part.get(name := _roles(part, names).get(role, role)), list)
        }
        turn = _tokens_first(cells, path, notes)
        for own in cells.values():
            own[:] = map(turn, own)
    for own, part in parts:
        roles = _roles(part, names)
        file = {name: partial(np.asarray, a) for name, a in _flat(part, roles, path).items()}
        yield from read_arrays(file, path, roles, own or split, predicting, notes, own)


def _flat(variables: Mapping[str, Any], roles: Mapping[str, str], path: Path) -> dict[str, Any]:
    """Without cells: those with a row for each token are joined, and give the lengths."""
    arrays = {name: _per_sequence(variable) for name, variable in variables.items()}
    for name in (roles.get(role, role) for role in ("values", "tags", "times")):
        if isinstance(cells := variables.get(name), list):
            lengths = np.array(list(map(len, cells)))
            if not np.array_equal(arrays.setdefault("lengths", lengths), lengths):
                raise SeqexpError(f"{path}: the cells of {name} need a row for each token.")
            arrays[name] = np.concatenate(cells)
    return arrays


def _roles(variables: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, str]:
    """Each role's variable. A name that the user gave stands for those of the other splits too."""
    by_rest = {_divided(name)[1]: name for name in variables}
    roles = {
        role: name if name in variables else by_rest.get(_divided(name)[1], name)
        for role, name in names.items()
    }
    for role in (role for role in get_args(Role) if role not in names):
        usual = (by_rest[rest] for rest in _USUAL_NAMES.get(role, [role]) if rest in by_rest)
        if found := next((name for name in usual if name not in roles.values()), None):
            roles[role] = found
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


def _tokens_first(
    variables: Mapping[str, list[np.ndarray]], path: Path, notes: Counter[str]
) -> Callable[[np.ndarray], np.ndarray]:
    """What puts the tokens of each of these cells first.

    MATLAB's vectors are rows, and its own networks take (features, tokens).
    """
    for name, cells in variables.items():
        if not cells:
            raise SeqexpError(f"{path}: {name} has no cells. Fill it or remove it.")
        for number in (n for n, cell in enumerate(cells, 1) if not cell.size or cell.ndim > 2):
            raise SeqexpError(f"{path}: cell {number} of {name} needs a vector or a matrix.")
    shapes = [np.atleast_2d(cell).shape for cells in variables.values() for cell in cells]
    rows, columns = ({shape[axis] for shape in shapes} for axis in (0, 1))
    if {1} in (rows, columns):
        return np.ravel
    if len(columns) < 2:
        return np.asarray
    if len(rows) > 1:
        raise SeqexpError(
            f"{path}: the cells of {some(variables)} differ in both their rows and their columns. "
            "Give each as (tokens, features), with the same features."
        )
    notes["cells read as (features, tokens), since only their columns differ"] += len(shapes)
    return np.transpose
