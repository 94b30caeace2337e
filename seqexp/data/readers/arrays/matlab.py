"""MATLAB files, whose cell arrays and names are turned into those of any other file of arrays."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np

from seqexp.data.categorical import object_array
from seqexp.data.io.arrays import load_matlab
from seqexp.data.readers.arrays.files import Role
from seqexp.data.readers.arrays.packs import PER_TOKEN, Pack, PackFile
from seqexp.data.split_names import SPLIT_NAMES
from seqexp.errors import SeqexpError, some

_USUAL_NAMES = {"values": ("values", "data", "x", "set", ""), "labels": ("labels", "label", "y")}
_SPLIT = "(?i:training|train|validation|valid|val(?!u)|dev(?!i)|testing|test)"
_SPLIT_IN_NAME = re.compile(rf"^{_SPLIT}|(?:(?<=_)|(?=[A-Z])|(?<=^[XYxy])){_SPLIT}$")


def read_matlab(file: PackFile, names: Mapping[str, str]) -> Iterator[Pack]:
    """Where the file has values for several splits, each takes the variables named for it."""
    everything = load_matlab(file.path)
    parts = _by_split(everything, names)
    unused = [name for name in everything if all(name not in part for part in parts.values())]
    if unused:
        note = f"variable(s) not used, as they belong to no split ({some(unused)})"
        file.notes[note] += len(unused)
    roles = {split: _roles(variables, names) for split, variables in parts.items()}
    for role in PER_TOKEN:
        # The cells of all splits lie the same way round.
        found = (roles[split].get(role, role) for split in parts)
        cells = {name: everything[name] for name in found if isinstance(everything.get(name), list)}
        turn = _tokens_first(cells, file.path, file.notes)
        for variable in cells.values():
            variable[:] = map(turn, variable)
    for split, variables in parts.items():
        arrays = _without_cells(variables, roles[split], file.path)
        loaders = {name: partial(np.asarray, array) for name, array in arrays.items()}
        part = file
        if split is not None:
            part = replace(file, name=f"{file.name}:{split}", split=split, noun=f"{split} sequence")
        yield from part.packs(loaders, roles[split])


def _by_split(variables: dict[str, Any], names: Mapping[str, str]) -> dict[str | None, Any]:
    """The variables of each split that has values, or all under None unless there are several."""
    named: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, variable in variables.items():
        if found := _SPLIT_IN_NAME.search(name):
            named[SPLIT_NAMES[found[0].lower()]][name] = variable
    splits = [split for split, part in named.items() if _roles(part, names).get("values") in part]
    return {split: named[split] for split in splits} if len(splits) > 1 else {None: variables}


def _without_split(name: str) -> str:
    """`data` for `traindata`, `x` for `XTest`, and `y` for `y_val`."""
    return _SPLIT_IN_NAME.sub("", name).strip("_").lower()


def _without_cells(
    variables: Mapping[str, Any], roles: Mapping[str, str], path: Path
) -> dict[str, Any]:
    """Plain arrays. Cells with a row for each token are joined, and give the lengths."""
    arrays = {name: _per_sequence(variable) for name, variable in variables.items()}
    for name in (roles.get(role, role) for role in PER_TOKEN):
        cells = variables.get(name)
        if isinstance(cells, list):
            lengths = np.array(list(map(len, cells)))
            if not np.array_equal(arrays.setdefault("lengths", lengths), lengths):
                raise SeqexpError(f"{path}: the cells of {name} need a row for each token.")
            arrays[name] = np.concatenate(cells)
    return arrays


def _roles(variables: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, str]:
    """Each role's variable. A name that the user gave stands for those of the other splits too."""
    by_stem = {_without_split(name): name for name in variables}
    roles = {
        role: name if name in variables else by_stem.get(_without_split(name), name)
        for role, name in names.items()
    }
    for role in get_args(Role):
        usual = [by_stem[stem] for stem in _USUAL_NAMES.get(role, [role]) if stem in by_stem]
        free = [name for name in usual if name not in roles.values()]
        if free and role not in names:
            roles[role] = free[0]
    cells = [n for n, v in variables.items() if isinstance(v, list) and n not in roles.values()]
    return {"values": cells[0], **roles} if len(cells) == 1 else roles


def _per_sequence(variable: Any) -> np.ndarray:
    """A cell may hold a number, a text, or a vector of either."""
    if not isinstance(variable, list):
        return variable
    return object_array([cell.item() if cell.size == 1 else cell.ravel() for cell in variable])


def _tokens_first(
    variables: Mapping[str, list[np.ndarray]], path: Path, notes: Counter[str]
) -> Callable[[np.ndarray], np.ndarray]:
    """A function that puts the tokens of each of these cells first.

    MATLAB's vectors are rows, and its own networks take (features, tokens).
    """
    for name, cells in variables.items():
        if not cells:
            raise SeqexpError(f"{path}: {name} has no cells. Fill it or remove it.")
        for number, cell in enumerate(cells, 1):
            if not cell.size or cell.ndim > 2:
                raise SeqexpError(f"{path}: cell {number} of {name} needs a vector or a matrix.")
    shapes = [np.atleast_2d(cell).shape for cells in variables.values() for cell in cells]
    rows = {shape[0] for shape in shapes}
    columns = {shape[1] for shape in shapes}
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
