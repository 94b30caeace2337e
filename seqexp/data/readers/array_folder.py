"""A folder with an .npy file for each sequence."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from seqexp.data.codec import Record
from seqexp.data.readers.array_files import opened
from seqexp.data.readers.files import SPLIT_NAMES, files_in
from seqexp.data.readers.tables import table_rows
from seqexp.data.series import Series
from seqexp.errors import SeqexpError

_PARTNERS = ("tags", "times")
_INDEX = "labels.csv"
_REQUIRED = {"file": ("file", "id", "path", "name")}
_OPTIONAL = {"label": ("label", "target"), "group": ("group",), "split": ("split",)}


def folder_sources(root: Path) -> list[Path]:
    if not root.is_dir():
        return [root, *(p for role in _PARTNERS if (p := _partner(root, role)).exists())]
    index = [root / _INDEX] if (root / _INDEX).exists() else []
    return files_in(root, [".npy"], deep=True) + index


def read_folder(
    root: Path, encoding: str, predicting: bool, notes: Counter[str]
) -> Iterator[Record]:
    """`labels.csv` gives a file's label, group and split. Else the folders above it do."""
    paths = [
        p for p in files_in(root, [".npy"], deep=True) if Path(p.stem).suffix[1:] not in _PARTNERS
    ]
    top = root if root.is_dir() else root.parent
    index = _index(root / _INDEX, encoding) if (root / _INDEX).exists() and not predicting else None
    unmatched = dict(index or {})
    for path in paths:
        place = path.relative_to(top).with_suffix("")
        splits = [SPLIT_NAMES[p.lower()] for p in place.parts[:-1] if p.lower() in SPLIT_NAMES]
        classes = [part for part in place.parts[:-1] if part.lower() not in SPLIT_NAMES]
        row = {"label": classes[0]} if classes else {}
        if index is not None:
            key = place.as_posix() if place.as_posix() in index else path.stem
            notes[f"files that {_INDEX} does not name"] += key not in index
            row = index.get(key, {})
            unmatched.pop(key, None)
        split = SPLIT_NAMES.get((row.get("split") or [*splits, "train"][0]).lower())
        if split is None:
            raise SeqexpError(f"{row['place']}: {row['split']!r} is not train, valid or test.")
        partners = [_load(p) if (p := _partner(path, r)).exists() else None for r in _PARTNERS]
        series = Series.of(str(path), _load(path), row.get("label"), *partners)
        yield Record(
            str(path) if predicting else place.as_posix(), series, split, row.get("group") or None
        )
    for name, row in unmatched.items():
        raise SeqexpError(f"{row['place']}: there is no {name}.npy. Add it or remove the row.")


def _partner(path: Path, role: str) -> Path:
    return path.with_name(f"{path.stem}.{role}{path.suffix}")


def _load(path: Path) -> object:
    with opened(path) as array:
        return array


def _index(path: Path, encoding: str) -> dict[str, dict[str, str]]:
    rows: dict[str, dict[str, str]] = {}
    for number, row in table_rows(path, _REQUIRED, _OPTIONAL, encoding):
        name, row["place"] = row["file"].replace("\\", "/"), f"{path}, row {number}"
        if rows.setdefault(name.removeprefix("./").removesuffix(".npy"), row) is not row:
            raise SeqexpError(f"{row['place']}: {name} is there twice. Remove one row.")
    return rows
