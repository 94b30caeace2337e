"""Which files in a folder are tables, and what their paths add to their rows."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from seqexp.data.io.files import (
    COMPRESSED,
    files_in,
    is_paperwork,
    uncompressed,
    without_paperwork,
)
from seqexp.data.io.finder import SHARD, UUID, files_by_split, series_of
from seqexp.data.io.tables import TABLE_SUFFIXES
from seqexp.data.io.workbooks import WORKBOOK_SUFFIXES
from seqexp.data.split_names import split_in

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Part:
    """One of a table's files.

    Attributes:
        constants: Columns that have one value in all its rows, as `ward=icu/part-0.parquet` has.
        origin: The same for the shards or partitions of one export. It differs between files that
            are only numbered alike, such as `site1.csv` and `site2.csv`.
    """

    path: Path
    constants: dict[str, str] = field(default_factory=dict)
    origin: str = ""

    @classmethod
    def under(cls, root: Path, path: Path) -> "Part":
        if path == root:
            return cls(path)
        *folders, file = path.relative_to(root).parts
        pairs = [name.split("=", 1) for name in folders if "=" in name]
        constants = {
            unquote(key): "" if value == _NO_VALUE else unquote(value)
            for key, value in pairs
            if not split_in(value)
        }
        origin = [name.split("=")[0] for name in folders]
        origin.append("" if constants or UUID.search(file) else SHARD.split(file)[0])
        return cls(path, constants, "/".join(origin))


def tables_in(
    root: Path, suffixes: Sequence[str] = TABLE_SUFFIXES, besides: Collection[Path] = ()
) -> list[Path]:
    """The files in `root`, or failing that those in its folders."""
    top = tables_at(root, suffixes, besides, deep=False)
    return top if not all(map(is_paperwork, top)) else tables_at(root, suffixes, besides, True)


def tables_at(
    root: Path, suffixes: Sequence[str], besides: Collection[Path], deep: bool
) -> list[Path]:
    """The tables in `root`, and if `deep` in its folders, other than those `besides`.

    A workbook or a compressed file is often the original of a plain one. So beside plain files it
    counts only if it is a shard, or is named for a split that they lack.
    """
    packed = [suffix + end for suffix in suffixes for end in COMPRESSED]
    found = files_in(root, (*suffixes, *packed, *WORKBOOK_SUFFIXES), deep)
    if deep:
        # Spark and Delta Lake keep their logs and unfinished files so.
        found = [p for p in found if not any(map(_is_private, p.relative_to(root).parts))]
    found = without_paperwork([path for path in found if not _is_among(path, besides)])
    plain = {path for path in found if path.name.lower().endswith(tuple(suffixes))}
    if not plain:
        return found
    roles = {split_in(path.name) for path in plain}

    def adds_data(path: Path) -> bool:
        if roles != {None} and split_in(path.name) not in {None, *roles}:
            return True
        return bool(deep or SHARD.search(path.name)) and uncompressed(path) not in plain

    return [path for path in found if path in plain or adds_data(path)]


def _is_among(path: Path, others: Collection[Path]) -> bool:
    return any(path.name == other.name and path.samefile(other) for other in others)


def _is_private(name: str) -> bool:
    return name.startswith("_") and "=" not in name


def parts_by_split(root: Path, splits: Mapping[Path, str]) -> dict[str, list[Part]]:
    """The result of `find_splits`, with each file as a part of its split's table."""
    tables = files_by_split(splits).items()
    return {split: [Part.under(root, path) for path in paths] for split, paths in tables}


def tables_to_predict(root: Path, paths: list[Path]) -> list[list[Part]]:
    """All the files, with the parts of each table together. Splits play no part.

    Files such as `batch1.csv` and `batch2.csv` in the root stay apart, since each may count its
    ids from the start.
    """
    if not root.is_dir():
        return [[Part(path)] for path in paths]
    tables: dict[object, list[Part]] = defaultdict(list)
    for path in paths:
        is_piece = path.parent != root or SHARD.search(path.name)
        tables[series_of(root, path) if is_piece else path].append(Part.under(root, path))
    return list(tables.values())
