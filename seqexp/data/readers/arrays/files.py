"""Sequences from the named arrays of one file, or from a folder with an .npy file for each."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from seqexp.data import limits
from seqexp.data.formats.arrays import load_npy, open_arrays
from seqexp.data.formats.files import SPLIT_NAMES, files_in, split_named
from seqexp.data.formats.tables import table_rows
from seqexp.data.readers.table.series import text_of
from seqexp.data.record import Record
from seqexp.errors import SeqexpError, some

Role = Literal["values", "lengths", "labels", "tags", "times", "ids", "groups", "splits"]
_PER_SEQUENCE = ("labels", "ids", "groups", "splits")

_PARTNERS = ("tags", "times")
_INDEX = "labels.csv"
_REQUIRED = {"file": ("file", "id", "path", "name")}
_OPTIONAL = {"label": ("label", "target"), "group": ("group",), "split": ("split",)}


class Parts(NamedTuple):
    """One sequence's arrays, not yet checked. `place` names it in messages."""

    place: str
    values: Any
    label: Any = None
    tags: Any = None
    times: Any = None


def read_pack(
    path: Path, names: Mapping[str, str], split: str, predicting: bool, notes: Counter[str]
) -> Iterator[Record]:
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
) -> Iterator[Record]:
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
    spans = _spans(path, arrays)
    each = {role: np.asarray(arrays[role]) for role in _PER_SEQUENCE if role in arrays}
    for role, array in each.items():
        if array.shape[:1] != (len(spans),):
            raise SeqexpError(
                f"{path} has {len(spans):,} sequences, but {role} of the shape {array.shape}. "
                "Give one for each sequence. Labels for each token are called tags."
            )
    prefix = ":".join(filter(None, [str(path) if predicting else path.name, part]))
    noun = f"{part} sequence" if part else "sequence"
    for index, span in enumerate(spans):
        texts = {role: text_of(own[index]) for role, own in each.items() if role != "labels"}
        id_ = texts.get("ids", f"{prefix}:{index}")
        own = split_named(texts.get("splits"), path, split)
        parts = Parts(
            f"{path}, {noun} {texts.get('ids', index)},",
            arrays["values"][span],
            each["labels"][index] if "labels" in each else None,
            *(arrays[role][span] if role in arrays else None for role in ("tags", "times")),
        )
        yield Record(id_, parts, own, texts.get("groups"))


def _spans(path: Path, arrays: Mapping[str, Any]) -> list[Any]:
    """The index of each sequence in the arrays that have an entry for each token."""
    shape: tuple[int, ...] = arrays["values"].shape or ()
    given = np.asarray(arrays["lengths"]) if "lengths" in arrays else np.zeros(0)
    # A row for each length is a padded sequence, unless every length is 1.
    padded = len(shape) == 3 or (
        len(shape) == 2 and given.shape == shape[:1] and (given != 1).any()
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
        return [(index, slice(length)) for index, length in enumerate(lengths.tolist())]
    if not padded and lengths.sum() == shape[0]:
        ends = lengths.cumsum()
        return list(map(slice, (ends - lengths).tolist(), ends.tolist()))
    raise SeqexpError(
        f"{path}: {len(lengths):,} lengths that add up to {lengths.sum():,} do not fit values of "
        f"the shape {shape}. Give each sequence's number of tokens."
    )


def folder_sources(root: Path) -> list[Path]:
    if not root.is_dir():
        return [root, *(p for role in _PARTNERS if (p := _partner(root, role)).exists())]
    index = [root / _INDEX] if (root / _INDEX).exists() else []
    return files_in(root, [".npy"], deep=True) + index


def read_folder(
    root: Path, encoding: str, predicting: bool, notes: Counter[str]
) -> Iterator[Record]:
    """`labels.csv` gives a file's label, group and split. Else the folders above it do."""
    paths = _sequence_files(root)
    top = root if root.is_dir() else root.parent
    index = _index(root / _INDEX, encoding) if (root / _INDEX).exists() and not predicting else None
    matched: dict[str, Path] = {}
    for path in paths:
        place = path.relative_to(top).with_suffix("")
        splits = [SPLIT_NAMES[p.lower()] for p in place.parts[:-1] if p.lower() in SPLIT_NAMES]
        classes = [part for part in place.parts[:-1] if part.lower() not in SPLIT_NAMES]
        row = {"label": classes[0]} if classes else {}
        if index is not None:
            key = place.as_posix() if place.as_posix() in index else path.stem
            notes[f"files that {_INDEX} does not name"] += key not in index
            row = index.get(key, {})
            if row and matched.setdefault(key, path) != path:
                raise SeqexpError(
                    f"{row['place']} fits both {matched[key]} and {path}. Give each file a row, "
                    "with its folder."
                )
        split = split_named(row.get("split") or [*splits, "train"][0], row.get("place"))
        partners = [load_npy(p) if (p := _partner(path, r)).exists() else None for r in _PARTNERS]
        parts = Parts(str(path), load_npy(path), row.get("label"), *partners)
        yield Record(
            str(path) if predicting else place.as_posix(), parts, split, row.get("group") or None
        )
    for name, row in (index or {}).items():
        if name not in matched:
            raise SeqexpError(f"{row['place']}: there is no {name}.npy. Add it or remove the row.")


def _sequence_files(root: Path) -> list[Path]:
    found = files_in(root, [".npy"], deep=True)
    paths = [path for path in found if Path(path.stem).suffix[1:] not in _PARTNERS]
    owned = {*paths, *(_partner(path, role) for path in paths for role in _PARTNERS)}
    for path in (path for path in found if path not in owned):
        raise SeqexpError(
            f"{path} belongs to no sequence. Put {Path(path.stem).stem}.npy beside it."
        )
    return paths


def _partner(path: Path, role: str) -> Path:
    return path.with_name(f"{path.stem}.{role}{path.suffix}")


def _index(path: Path, encoding: str) -> dict[str, dict[str, str]]:
    rows: dict[str, dict[str, str]] = {}
    for number, row in table_rows(path, _REQUIRED, _OPTIONAL, encoding):
        name, row["place"] = row["file"].replace("\\", "/"), f"{path}, row {number}"
        if rows.setdefault(name.removeprefix("./").removesuffix(".npy"), row) is not row:
            raise SeqexpError(f"{row['place']}: {name} is there twice. Remove one row.")
    return rows
