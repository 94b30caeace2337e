"""The named arrays of one file, in which many sequences lie end to end or padded."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import numpy as np

from seqexp.data import blocks, limits
from seqexp.data.categorical import Categorical
from seqexp.data.io.arrays import open_arrays
from seqexp.data.io.split_names import split_named
from seqexp.data.readers.arrays.files import Parts, Role
from seqexp.data.readers.table.series import text_of
from seqexp.data.record import Record
from seqexp.errors import SeqexpError, counted, some

_PER_SEQUENCE = ("labels", "ids", "groups", "splits")
_PER_TOKEN = ("values", "tags", "times")


@dataclass(frozen=True)
class Pack:
    """A run of a file's sequences, which is small enough for memory.

    Attributes:
        arrays: By role. Those with an entry for each token have no padding.
        numbers: The sequences' places in the file.
        prefix: Begins their ids, where the file gives none.
        noun: What messages call one.
    """

    path: Path
    arrays: Mapping[str, np.ndarray]
    lengths: np.ndarray
    numbers: range
    split: str
    prefix: str
    noun: str

    def _texts(self, role: str) -> list[str]:
        return list(map(text_of, self.arrays[role]))

    @cached_property
    def ids(self) -> list[str]:
        if "ids" in self.arrays:
            return self._texts("ids")
        return [f"{self.prefix}:{number}" for number in self.numbers]

    @cached_property
    def groups(self) -> list[str] | None:
        return self._texts("groups") if "groups" in self.arrays else None

    @cached_property
    def splits(self) -> Categorical:
        named = self._texts("splits") if "splits" in self.arrays else [None] * len(self.lengths)
        return Categorical.of(named).map(lambda text: split_named(text, self.path, self.split))

    def records(self) -> Iterator[Record]:
        arrays, splits, ends = self.arrays, self.splits.entries(), self.lengths.cumsum()
        names = self.ids if "ids" in arrays else self.numbers
        for index, span in enumerate(map(slice, (ends - self.lengths).tolist(), ends.tolist())):
            parts = Parts(
                f"{self.path}, {self.noun} {names[index]},",
                arrays["values"][span],
                arrays["labels"][index] if "labels" in arrays else None,
                *(arrays[role][span] if role in arrays else None for role in ("tags", "times")),
            )
            group = None if self.groups is None else self.groups[index]
            yield Record(self.ids[index], parts, splits[index], group)


def read_pack(
    path: Path, names: Mapping[str, str], split: str, predicting: bool, notes: Counter[str]
) -> Iterator[Pack]:
    with open_arrays(path) as file:
        yield from read_arrays(file, path, names, split, predicting, notes)


def read_arrays(
    file: Mapping[str, Callable[[], Any]],
    path: Path,
    names: Mapping[str, str],
    split: str,
    predicting: bool,
    notes: Counter[str],
    part: str | None = None,
) -> Iterator[Pack]:
    """Flat (tokens, D) values with lengths, or (N, T, ...) values, padded if there are lengths.

    `part` tells apart several such sets of arrays in one file.
    """
    wanted = {role: names.get(role, role) for role in get_args(Role)}
    optional = ("labels", "tags", "groups", "splits") if predicting else ()
    for role in ("values", *names):
        if wanted[role] not in file and role not in optional:
            raise SeqexpError(
                f"{path} has no array named {wanted[role]}; found {some(file, 12) or 'none'}. "
                f"Name the right one with dataset.names.{role}=NAME."
            )
    if unused := [name for name in file if name not in wanted.values()]:
        notes[f"array(s) not used, as dataset.names gives them no role ({some(unused)})"] += len(
            unused
        )
    arrays = {role: file[name]() for role, name in wanted.items() if name in file}
    lengths, padded = _lengths(path, arrays)
    each = {role: np.asarray(arrays[role]) for role in _PER_SEQUENCE if role in arrays}
    for role, array in each.items():
        if array.shape[:1] != (len(lengths),):
            raise SeqexpError(
                f"{path} has {counted(len(lengths), 'sequences')}, but {role} of the shape "
                f"{array.shape}. Give one for each sequence. Labels for each token are called tags."
            )
    prefix = ":".join(filter(None, [str(path) if predicting else path.name, part]))
    noun = f"{part} sequence" if part else "sequence"
    offsets = np.concatenate([[0], lengths.cumsum()])
    shape = arrays["values"].shape
    rows = np.arange(len(offsets)) * shape[1] if padded else offsets
    for first, stop in blocks.spans(rows, blocks.CELLS // (math.prod(shape[1 + padded :]) + 4) + 1):
        own, found = lengths[first:stop], {role: array[first:stop] for role, array in each.items()}
        for role in (role for role in _PER_TOKEN if role in arrays):
            if padded:
                real = np.arange(own.max()) < own[:, None]
                found[role] = arrays[role][first:stop, : own.max()][real]
            else:
                found[role] = arrays[role][offsets[first] : offsets[stop]]
        yield Pack(path, found, own, range(first, stop), split, prefix, noun)


def _lengths(path: Path, arrays: Mapping[str, Any]) -> tuple[np.ndarray, bool]:
    """Each sequence's, and whether the arrays that have an entry for each token are padded."""
    shape: tuple[int, ...] = arrays["values"].shape or ()
    given = np.asarray(arrays["lengths"]) if "lengths" in arrays else np.zeros(0)
    # A row for each length is a padded sequence, unless every length is 1.
    padded = len(shape) == 3 or (
        len(shape) == 2 and given.shape == shape[:1] and bool((given != 1).any())
    )
    if not (padded or ("lengths" in arrays and len(shape) in (1, 2))):
        raise SeqexpError(
            f"{path} has values of the shape {shape}{'' if 'lengths' in arrays else ' alone'}. "
            "Give (tokens, features) with an array of lengths, or (sequences, tokens, features)."
        )
    for role in ("tags", "times"):
        if role in arrays and arrays[role].shape[: 1 + padded] != shape[: 1 + padded]:
            raise SeqexpError(
                f"{path} has values of the shape {shape}, but {role} of the shape "
                f"{arrays[role].shape}. Give one for each token."
            )
    if not shape[0]:
        raise SeqexpError(f"{path} has no sequences. Fill it or remove it.")
    lengths = given if "lengths" in arrays else np.full(shape[0], shape[1])
    if (
        lengths.ndim != 1
        or lengths.dtype.kind not in "iuf"
        or not (np.isfinite(lengths) & (lengths == lengths.round()) & (lengths >= 1)).all()
    ):
        raise SeqexpError(f"{path}: lengths must be one whole number above 0 for each sequence.")
    limits.check_count(
        f"A sequence in {path}", int(lengths.max(initial=0)), limits.TOKENS, "tokens"
    )
    lengths = lengths.astype(np.int64)
    if padded and len(lengths) == shape[0] and lengths.max(initial=0) <= shape[1]:
        return lengths, True
    if not padded and lengths.sum() == shape[0]:
        return lengths, False
    raise SeqexpError(
        f"{path}: {len(lengths):,} lengths that add up to {lengths.sum():,} do not fit values of "
        f"the shape {shape}. Give each sequence's number of tokens."
    )
