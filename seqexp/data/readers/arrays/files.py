"""A sequence's arrays, and a folder with an .npy file for each sequence."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from seqexp.data.categorical import Categorical
from seqexp.data.io.arrays import load_npy
from seqexp.data.io.files import files_in
from seqexp.data.io.tables import table_rows
from seqexp.data.labels import key_of
from seqexp.data.readers.table.series import Series
from seqexp.data.record import Record
from seqexp.data.split_names import SPLIT_NAMES, split_named
from seqexp.errors import SeqexpError

Role = Literal["values", "lengths", "labels", "tags", "times", "ids", "groups", "splits"]

_PARTNERS = ("tags", "times")
_INDEX = "labels.csv"
_REQUIRED = {"file": ("file", "id", "path", "name")}
_OPTIONAL = {"label": ("label", "target"), "group": ("group",), "split": ("split",)}


class RawSeries(NamedTuple):
    """One sequence's arrays, not yet validated. `place` names it in messages."""

    place: str
    values: Any
    label: Any = None
    tags: Any = None
    times: Any = None

    def validated(self, unlabelled: float | None) -> Series:
        """The series, in which a label or tag that is `unlabelled` is missing."""
        series = Series.of(*self)
        label = None if _is_unlabelled(series.label, unlabelled) else series.label
        tags = None if series.tags is None else without_unlabelled(series.tags, unlabelled)
        return replace(series, label=label, tags=tags)


def without_unlabelled(labels: np.ndarray, unlabelled: float | None) -> np.ndarray:
    if labels.dtype != object:
        return np.where(labels == unlabelled, np.nan, labels)
    texts = Categorical.of(labels)
    return texts.map(lambda text: "" if _is_unlabelled(text, unlabelled) else text).to_numpy()


def _is_unlabelled(label: object, unlabelled: float | None) -> bool:
    """A table of labels gives them as text."""
    return key_of(str(label)) in (unlabelled, "nan")


def folder_sources(root: Path) -> list[Path]:
    if not root.is_dir():
        return [root, *_partners(root).values()]
    index = [root / _INDEX] if (root / _INDEX).exists() else []
    return files_in(root, [".npy"], deep=True) + index


def read_folder(
    root: Path, encoding: str, predicting: bool, notes: Counter[str]
) -> Iterator[Record]:
    """`labels.csv` gives a file's label, group and split. Else the folders above it do."""
    paths = _sequence_files(root)
    top = root if root.is_dir() else root.parent
    index = _index(root / _INDEX, encoding) if (root / _INDEX).exists() and not predicting else {}
    matched: dict[str, Path] = {}
    for path in paths:
        relative = path.relative_to(top).with_suffix("")
        name = relative.as_posix()
        folders = relative.parts[:-1]
        splits = [SPLIT_NAMES[part.lower()] for part in folders if part.lower() in SPLIT_NAMES]
        classes = [part for part in folders if part.lower() not in SPLIT_NAMES]
        row = {"label": classes[0]} if classes else {}
        if index:
            key = name if name in index else path.stem
            notes[f"files that {_INDEX} does not name"] += key not in index
            row = index.get(key, {})
            if row and matched.setdefault(key, path) != path:
                raise SeqexpError(
                    f"{row['place']} fits both {matched[key]} and {path}. Give each file a row, "
                    "with its folder."
                )
        split = split_named(row.get("split") or next(iter(splits), "train"), row.get("place"))
        partners = {role: load_npy(partner) for role, partner in _partners(path).items()}
        raw = RawSeries(str(path), load_npy(path), row.get("label"), **partners)
        yield Record(str(path) if predicting else name, raw, split, row.get("group") or None)
    for name, row in index.items():
        if name not in matched:
            raise SeqexpError(f"{row['place']}: there is no {name}.npy. Add it or remove the row.")


def _sequence_files(root: Path) -> list[Path]:
    found = files_in(root, [".npy"], deep=True)
    paths = [path for path in found if Path(path.stem).suffix[1:] not in _PARTNERS]
    expected = {*paths, *(_partner(path, role) for path in paths for role in _PARTNERS)}
    strays = [path for path in found if path not in expected]
    if strays:
        sequence = Path(strays[0].stem).stem
        raise SeqexpError(f"{strays[0]} belongs to no sequence. Put {sequence}.npy beside it.")
    return paths


def _partner(path: Path, role: str) -> Path:
    return path.with_name(f"{path.stem}.{role}{path.suffix}")


def _partners(path: Path) -> dict[str, Path]:
    """The files of tags and of times that lie beside a sequence's file."""
    return {role: _partner(path, role) for role in _PARTNERS if _partner(path, role).exists()}


def _index(path: Path, encoding: str) -> dict[str, dict[str, str]]:
    rows: dict[str, dict[str, str]] = {}
    for number, row in table_rows(path, _REQUIRED, _OPTIONAL, encoding):
        row["place"] = f"{path}, row {number}"
        name = row["file"].replace("\\", "/")
        if rows.setdefault(name.removeprefix("./").removesuffix(".npy"), row) is not row:
            raise SeqexpError(f"{row['place']}: {name} is there twice. Remove one row.")
    return rows
