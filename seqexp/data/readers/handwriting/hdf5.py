"""Pen paths as flat HDF5 arrays with index rows, beside a pickled dictionary of characters."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from seqexp.data import limits
from seqexp.data.io.arrays import checked, open_hdf5
from seqexp.data.io.finder import data_files, name_under
from seqexp.data.io.pickles import load_pickle
from seqexp.data.readers.handwriting.codec import Ink
from seqexp.data.readers.handwriting.iam import find_forms
from seqexp.data.record import Record
from seqexp.errors import SeqexpError, some

_SUFFIXES = (".hdf5", ".h5")
# Each array's shape after its first axis, and the kinds of number that it may hold.
_ARRAYS = {
    "pt_seq": ((3,), "f"),
    "pt_idx": ((2,), "iu"),
    "str_seq": ((), "iu"),
    "str_idx": ((2,), "iu"),
}


def find_hdf5(root: Path) -> list[Path]:
    """Files in folders beside IAM-OnDB's own are taken for copies of those."""
    paths = [path for path in data_files(root, _SUFFIXES) if path.suffix.lower() in _SUFFIXES]
    if paths and root not in (paths[0], paths[0].parent) and find_forms(root):
        return []
    return paths


def dictionary_for(root: Path, path: Path) -> Path:
    for folder in (path.parent, root):
        if (folder / "char_dict.pkl").is_file():
            return folder / "char_dict.pkl"
    raise SeqexpError(f"{path} needs the char_dict.pkl that spells its text. Put it beside it.")


def read_hdf5(root: Path, path: Path, split: str, notes: Counter[str]) -> Iterator[Record]:
    characters = _characters(dictionary_for(root, path))
    name = name_under(root, path)
    with open_hdf5(path) as file:
        _check_arrays(file, path)
        paths, texts = _spans(file, "pt", path), _spans(file, "str", path)
        if len(paths) != len(texts) or not len(paths):
            raise SeqexpError(
                f"{path} has {len(paths):,} rows in pt_idx and {len(texts):,} in str_idx. "
                "Each needs one for every line, and there must be a line."
            )
        notes["points in no row of pt_idx"] += _uncovered(paths, len(file["pt_seq"]))
        all_points, all_ids = file["pt_seq"], file["str_seq"][:]
        for row, (span, text_span) in enumerate(zip(paths, texts, strict=True)):
            points = all_points[slice(*span)]
            ids = all_ids[slice(*text_span)].tolist()
            _check_line(points, set(ids) - characters.keys(), f"{path}, row {row}")
            text = "".join(characters[index] for index in ids)
            yield Record(f"{name}:{row}", Ink(points, text, standardised=True), split)


def _characters(path: Path) -> dict[int, str]:
    """Python 2's characters are single bytes, which NumPy keeps as bytes."""
    match load_pickle(path):
        case [dict(), dict(by_id)] if all(
            isinstance(index, int | np.integer) and isinstance(character, str | bytes)
            for index, character in by_id.items()
        ):
            return {
                int(index): c.decode("latin1") if isinstance(c, bytes) else str(c)
                for index, c in by_id.items()
            }
    raise SeqexpError(f"{path} must hold two dicts: character to id, then id to character.")


def _check_arrays(file: dict[str, h5py.Dataset], path: Path) -> None:
    for name, (entry, kinds) in _ARRAYS.items():
        if name not in file:
            raise SeqexpError(f"{path} has no array {name}. It needs {', '.join(_ARRAYS)}.")
        array = checked(file[name], name, path)
        if not array.shape or array.shape[1:] != entry or array.dtype.kind not in kinds:
            raise SeqexpError(
                f"In {path}, {name} is {array.dtype} of shape {array.shape}. It must be "
                f"{'floats' if kinds == 'f' else 'integers'} of shape ({some(['n', *entry])})."
            )


def _spans(file: dict[str, h5py.Dataset], prefix: str, path: Path) -> np.ndarray:
    spans = file[f"{prefix}_idx"][:].astype(np.int64)
    size = len(file[f"{prefix}_seq"])
    start, end = spans.T
    wrong = np.flatnonzero((start < 0) | (end < start) | (end > size))
    if len(wrong):
        raise SeqexpError(
            f"{path}, row {wrong[0]} of {prefix}_idx is {spans[wrong[0]].tolist()}. It must be a "
            f"start and an end within the {size:,} entries of {prefix}_seq."
        )
    # Rows may overlap, and so stand for far more than the file holds.
    limits.check_claim(path, f"the rows of {prefix}_idx", [(end - start).sum()], 12)
    return spans


def _uncovered(spans: np.ndarray, size: int) -> int:
    start, end = spans[np.argsort(spans[:, 0])].T
    gaps = np.append(start, size) - np.maximum.accumulate(np.append(0, end))
    return int(gaps.clip(min=0).sum())


def _check_line(points: np.ndarray, unknown_ids: set[int], place: str) -> None:
    sound = limits.bounded(points).all(axis=1) & np.isin(points[:, 2], (0, 1))
    wrong = np.flatnonzero(~sound)
    if len(wrong):
        raise SeqexpError(
            f"{place}: point {wrong[0]} is {points[wrong[0]].tolist()}. A point must be a dx and "
            f"a dy, {limits.BOUNDED}, then a pen-up flag of 0 or 1."
        )
    if unknown_ids:
        raise SeqexpError(
            f"{place}: char_dict.pkl has no character for id {some(sorted(unknown_ids))}. Use "
            "the dictionary with which the file was made."
        )
