"""The named arrays of one file, in which many sequences lie end to end or padded."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

import numpy as np

from seqexp.data import limits
from seqexp.data.categorical import Categorical, object_array
from seqexp.data.corpus import offsets_of
from seqexp.data.entities import are_paired, names_entity
from seqexp.data.io.arrays import open_arrays
from seqexp.data.readers.arrays.files import RawSeries, Role, without_unlabelled
from seqexp.data.readers.table.batch import SeriesBatch, column_of
from seqexp.data.readers.table.series import validated_labels, validated_numbers
from seqexp.data.record import Record
from seqexp.data.record_batch import batch_ranges
from seqexp.data.split_names import split_named
from seqexp.errors import SeqexpError, counted, some

PER_TOKEN = ("values", "tags", "times")
_PER_SEQUENCE = ("labels", "ids", "groups", "splits")


@dataclass(frozen=True)
class Pack:
    """A run of a file's sequences, which is small enough for memory and not yet validated.

    Attributes:
        arrays: By role. Those with an entry for each token have no padding.
        place: Begins the name of a sequence in messages.
        numbers: The sequences' positions in the file.
    """

    arrays: Mapping[str, np.ndarray]
    lengths: np.ndarray
    ids: list[str]
    splits: Categorical
    groups: list[str] | None
    place: str
    numbers: range
    file: str | None = None

    def __iter__(self) -> Iterator[Record]:
        names = self.ids if "ids" in self.arrays else self.numbers
        spans = pairwise(offsets_of(self.lengths).tolist())
        for index, (split, (start, stop)) in enumerate(zip(self.splits, spans, strict=True)):
            fields = {r: self.arrays[r][start:stop] for r in PER_TOKEN if r in self.arrays}
            label = self.arrays["labels"][index] if "labels" in self.arrays else None
            raw = RawSeries(f"{self.place} {names[index]},", label=label, **fields)
            group = None if self.groups is None else self.groups[index]
            yield Record(self.ids[index], raw, split, group, file=self.file)

    def as_batch(self, unlabelled: float | None) -> SeriesBatch | None:
        """Validate all sequences at once. After None they go one by one, which names the fault."""
        arrays = self.arrays
        count = len(self.lengths)
        labels = arrays.get("labels", np.full(count, np.nan))
        if labels.size != count or (labels.dtype == object and any(map(np.ndim, labels))):
            return None
        try:
            joined = RawSeries("", arrays["values"], tags=arrays.get("tags")).validated(unlabelled)
            labels = without_unlabelled(validated_labels("", labels.ravel()), unlabelled)
            times = validated_numbers("", "times", arrays["times"]) if "times" in arrays else None
        except SeqexpError:
            return None
        if times is not None and not _rises(times, self.lengths):
            return None
        tags = np.full(len(joined.values), np.nan) if joined.tags is None else joined.tags
        return SeriesBatch(
            ids=object_array(self.ids),
            files=object_array([self.file] * count),
            splits=self.splits,
            groups=None if self.groups is None else object_array(self.groups),
            lengths=self.lengths,
            values=joined.values,
            categories={},
            times=times,
            label=column_of(labels),
            tags=column_of(tags),
            tagged=np.full(count, joined.tags is not None),
            mixed=np.zeros(count, bool),
            context=np.zeros(count, np.int64),
        )


@dataclass(frozen=True)
class PackFile:
    """A file of named arrays.

    Attributes:
        name: Begins the sequences' ids, where the file gives none.
        split: Of the sequences for which the file gives none.
        noun: What messages call one of its sequences.
        finds_groups: Whether an array with a name such as `subject` may give the groups.
    """

    path: Path
    name: str
    split: str
    predicting: bool
    notes: Counter[str]
    noun: str = "sequence"
    finds_groups: bool = False

    def read(self, names: Mapping[str, str]) -> Iterator[Pack]:
        """The sequences of an .npz or HDF5 file. `names` has the user's name for each role."""
        with open_arrays(self.path) as loaders:
            yield from self.packs(loaders, names)

    def packs(
        self, loaders: Mapping[str, Callable[[], Any]], names: Mapping[str, str]
    ) -> Iterator[Pack]:
        """From flat (tokens, D) values with lengths, or (N, T, ...) values, which may be padded."""
        arrays = self._load(loaders, names)
        lengths, padded = _lengths(self.path, arrays)
        per_sequence = {role: np.asarray(arrays[role]) for role in _PER_SEQUENCE if role in arrays}
        for role, array in per_sequence.items():
            if array.shape[:1] != (len(lengths),):
                raise SeqexpError(
                    f"{self.path} has {counted(len(lengths), 'sequences')}, but {role} of the "
                    f"shape {array.shape}. Give one for each sequence. Labels for each token are "
                    "called tags."
                )
        shape = arrays["values"].shape
        offsets = np.arange(len(lengths) + 1) * shape[1] if padded else offsets_of(lengths)
        features = math.prod(shape[2:] if padded else shape[1:])
        for first, stop in batch_ranges(offsets, features + 4):
            found = {role: array[first:stop] for role, array in per_sequence.items()}
            for role in arrays.keys() & PER_TOKEN:
                if padded:
                    found[role] = _unpadded(arrays[role], first, lengths[first:stop])
                else:
                    found[role] = arrays[role][offsets[first] : offsets[stop]]
            yield self._pack(found, lengths[first:stop], range(first, stop))

    def _load(
        self, loaders: Mapping[str, Callable[[], Any]], names: Mapping[str, str]
    ) -> dict[str, Any]:
        """The arrays by role."""
        wanted = {role: names.get(role, role) for role in get_args(Role)}
        optional = ("labels", "tags", "groups", "splits") if self.predicting else ()
        for role in ("values", *names):
            if wanted[role] not in loaders and role not in optional:
                raise SeqexpError(
                    f"{self.path} has no array named {wanted[role]}; found "
                    f"{some(loaders, 12) or 'none'}. Name the right one with "
                    f"dataset.names.{role}=NAME."
                )
        if self.finds_groups and not {wanted["groups"], wanted["splits"]} & set(loaders):
            wanted["groups"] = _entities(loaders, wanted) or "groups"
        unused = [name for name in loaders if name not in wanted.values()]
        if unused:
            note = f"array(s) not used, as dataset.names gives them no role ({some(unused)})"
            self.notes[note] += len(unused)
        return {role: loaders[name]() for role, name in wanted.items() if name in loaders}

    def _pack(self, arrays: dict[str, np.ndarray], lengths: np.ndarray, numbers: range) -> Pack:
        texts = {r: list(map(_text, arrays[r])) for r in ("ids", "groups", "splits") if r in arrays}
        splits = Categorical.full(len(lengths), self.split)
        if "splits" in texts:
            splits = Categorical.of(texts["splits"])
            splits = splits.map(lambda text: split_named(text, self.path, self.split))
        ids = texts.get("ids") or [f"{self.name}:{number}" for number in numbers]
        place = f"{self.path}, {self.noun}"
        return Pack(
            arrays, lengths, ids, splits, texts.get("groups"), place, numbers, str(self.path)
        )


def _entities(loaders: Mapping[str, Callable[[], Any]], roles: Mapping[str, str]) -> str | None:
    """The array that names each sequence's patient or other entity, unless that is its label."""
    if roles["labels"] not in loaders:
        return None
    for name in loaders:
        if name not in roles.values() and names_entity(name.removesuffix("s")):
            found, labels = (np.asarray(loaders[each]()) for each in (name, roles["labels"]))
            is_label = labels.dtype.kind != "f" and found.shape == labels.shape
            if found.shape == labels.shape[:1] and not (is_label and are_paired(found, labels)):
                return name
    return None


def _text(item: Any) -> str:
    """An array's entry, which HDF5 gives as bytes."""
    return item.decode(errors="backslashreplace") if isinstance(item, bytes) else str(item)


def _unpadded(array: Any, first: int, lengths: np.ndarray) -> np.ndarray:
    real = np.arange(lengths.max()) < lengths[:, None]
    return array[first : first + len(lengths), : lengths.max()][real]


def _rises(times: np.ndarray, lengths: np.ndarray) -> bool:
    """Whether each token has a time, and none falls within a sequence."""
    if times.ndim != 1 or np.isnan(times).any():
        return False
    return bool((np.delete(np.diff(times), lengths.cumsum()[:-1] - 1) >= 0).all())


def _lengths(path: Path, arrays: Mapping[str, Any]) -> tuple[np.ndarray, bool]:
    """Each sequence's length, and whether the arrays with an entry for each token are padded."""
    shape: tuple[int, ...] = arrays["values"].shape or ()
    lengths = np.asarray(arrays["lengths"]) if "lengths" in arrays else None
    padded = len(shape) == 3
    if len(shape) == 2 and lengths is not None:
        # A row for each length is a padded sequence, unless every length is 1.
        padded = lengths.shape == shape[:1] and bool((lengths != 1).any())
    if not padded and (lengths is None or len(shape) not in (1, 2)):
        raise SeqexpError(
            f"{path} has values of the shape {shape}{' alone' if lengths is None else ''}. "
            "Give (tokens, features) with an array of lengths, or (sequences, tokens, features)."
        )
    axes = 2 if padded else 1
    for role in ("tags", "times"):
        if role in arrays and arrays[role].shape[:axes] != shape[:axes]:
            raise SeqexpError(
                f"{path} has values of the shape {shape}, but {role} of the shape "
                f"{arrays[role].shape}. Give one for each token."
            )
    if not shape[0]:
        raise SeqexpError(f"{path} has no sequences. Fill it or remove it.")
    lengths = _validated_lengths(path, np.full(shape[0], shape[1]) if lengths is None else lengths)
    if padded and len(lengths) == shape[0] and lengths.max(initial=0) <= shape[1]:
        return lengths, True
    if not padded and lengths.sum() == shape[0]:
        return lengths, False
    raise SeqexpError(
        f"{path}: {len(lengths):,} lengths that add up to {lengths.sum():,} do not fit values of "
        f"the shape {shape}. Give each sequence's number of tokens."
    )


def _validated_lengths(path: Path, lengths: np.ndarray) -> np.ndarray:
    if (
        lengths.ndim != 1
        or lengths.dtype.kind not in "iuf"
        or not (np.isfinite(lengths) & (lengths == lengths.round()) & (lengths >= 1)).all()
    ):
        raise SeqexpError(f"{path}: lengths must be one whole number above 0 for each sequence.")
    longest = int(lengths.max(initial=0))
    limits.check_count(f"A sequence in {path}", longest, limits.TOKENS, "tokens")
    return lengths.astype(np.int64)
