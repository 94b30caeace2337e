"""A sequence's arrays, and a folder with an .npy file for each sequence."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from seqexp.data.io.arrays import load_npy
from seqexp.data.io.files import files_in
from seqexp.data.io.split_names import SPLIT_NAMES, split_named
from seqexp.data.io.tables import table_rows
from seqexp.data.record import Record
from seqexp.errors import SeqexpError

Role = Literal["values", "lengths", "labels", "tags", "times", "ids", "groups", "splits"]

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
