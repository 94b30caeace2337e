"""Named arrays in an .npz or HDF5 file, as sequences."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from seqexp.data import limits
from seqexp.data.codec import Record
from seqexp.data.readers.array_files import open_arrays
from seqexp.data.readers.files import split_named
from seqexp.data.series import Series, text_of
from seqexp.errors import SeqexpError, some

Role = Literal["values", "lengths", "labels", "tags", "times", "ids", "groups", "splits"]
_PER_SEQUENCE = ("labels", "ids", "groups", "splits")


def read_pack(
    path: Path, names: Mapping[str, str], split: str, predicting: bool, notes: Counter[str]
) -> Iterator[Record]:
    """Flat (tokens, D) values with lengths, or (N, T, D) values, padded if there are lengths."""
    with open_arrays(path) as file:
        wanted = {role: names.get(role, role) for role in get_args(Role)}
        optional = ("labels", "tags", "groups", "splits") if predicting else ()
        for role in ("values", *names):
            if wanted[role] not in file and role not in optional:
                raise SeqexpError(
                    f"{path} has no array named {wanted[role]}; found {some(file, 12) or 'none'}. "
                    f"Name the right one with dataset.names.{role}=NAME."
                )
        if unused := [name for name in file if name not in wanted.values()]:
            notes[f"array(s) not used, as dataset.names gives them no role ({some(unused)})"] += (
                len(unused)
            )
        arrays = {role: file[name]() for role, name in wanted.items() if name in file}
        spans = _spans(path, arrays)
        each = {role: np.asarray(arrays[role]) for role in _PER_SEQUENCE if role in arrays}
        for role, array in each.items():
            if array.shape[:1] != (len(spans),):
                raise SeqexpError(
                    f"{path} has {len(spans):,} sequences, but {role} of the shape {array.shape}. "
                    "Give one for each sequence. Labels for each token are called tags."
                )
        for index, span in enumerate(spans):
            texts = {role: text_of(own[index]) for role, own in each.items() if role != "labels"}
            id_ = texts.get("ids", f"{path if predicting else path.name}:{index}")
            own = split_named(texts.get("splits", split), path)
            series = Series.of(
                f"{path}, sequence {texts.get('ids', index)},",
                arrays["values"][span],
                each["labels"][index] if "labels" in each else None,
                *(arrays[role][span] if role in arrays else None for role in ("tags", "times")),
            )
            yield Record(id_, series, own, texts.get("groups"))


def _spans(path: Path, arrays: Mapping[str, Any]) -> list[Any]:
    """The index of each sequence in the arrays that have an entry for each token."""
    shape: tuple[int, ...] = arrays["values"].shape or ()
    padded = len(shape) == 3
    if not (padded or ("lengths" in arrays and len(shape) in (1, 2))):
        raise SeqexpError(
            f"{path} has values of the shape {shape}{'' if 'lengths' in arrays else ' alone'}. "
            "Give (tokens, features) with an array of lengths, or (sequences, tokens, features)."
        )
    for role in ("tags", "times"):
        if role in arrays and arrays[role].shape != shape[: 1 + padded]:
            raise SeqexpError(
                f"{path} has values of the shape {shape}, but {role} of the shape "
                f"{arrays[role].shape}. Give one for each token."
            )
    if not shape[0]:
        raise SeqexpError(f"{path} has no sequences. Fill it or remove it.")
    lengths = np.asarray(arrays["lengths"]) if "lengths" in arrays else np.full(shape[0], shape[1])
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
        return [(index, slice(length)) for index, length in enumerate(lengths.tolist())]
    if not padded and lengths.sum() == shape[0]:
        ends = lengths.cumsum()
        return list(map(slice, (ends - lengths).tolist(), ends.tolist()))
    raise SeqexpError(
        f"{path}: {len(lengths):,} lengths that add up to {lengths.sum():,} do not fit values of "
        f"the shape {shape}. Give each sequence's number of tokens."
    )
