"""Which files in a folder make up each split's table: one, or its shards or partitions."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from seqexp.data.io.files import (
    COMPRESSED,
    files_in,
    is_paperwork,
    uncompressed,
    warn_once,
    without_paperwork,
)
from seqexp.data.io.split_names import SHARD, name_test_sets, split_in, two_for_one_split
from seqexp.data.io.tables import TABLE_SUFFIXES
from seqexp.data.io.workbooks import WORKBOOK_SUFFIXES
from seqexp.errors import SeqexpError

_PIECE = re.compile(r"(?i)[-_. ]*(\d+-of-\d+|(part|shard|chunk)[-_. ]?\d+).*")
_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}")
_SERIAL = re.compile(rf"{_UUID.pattern}|\d+")
_VERSION = re.compile(r"(?<![a-z])(v|version|rev|fold|copy)[-_ ]?\d|\(\d+\)")
"""Numbers that tell copies apart, not pieces."""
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
        *folders, file = path.relative_to(root).parts
        pairs = [name.split("=", 1) for name in folders if "=" in name]
        constants = {
            unquote(key): "" if value == _NO_VALUE else unquote(value)
            for key, value in pairs
            if not split_in(value)
        }
        own = "" if _UUID.search(file) else _PIECE.sub("", file)
        origin = [*(name.split("=")[0] for name in folders), "" if constants else own]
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
    """A workbook or a compressed file is often the original of a plain one. So beside plain files
    it counts only if it is a shard, or is named for a split that they lack."""
    packed = [suffix + end for suffix in suffixes for end in COMPRESSED]
    found = files_in(root, (*suffixes, *packed, *WORKBOOK_SUFFIXES), deep)
    if deep:
        # Spark and Delta Lake keep their logs and unfinished files so.
        found = [p for p in found if not any(map(_is_private, p.relative_to(root).parts))]
    found = without_paperwork([path for path in found if not _is_among(path, besides)])
    plain = {path for path in found if path.name.lower().endswith(tuple(suffixes))}
    roles = {split_in(path.name) for path in plain}
    return [
        path
        for path in found
        if path in plain
        or not plain
        or (roles != {None} and split_in(path.name) not in {None, *roles})
        or ((deep or _PIECE.search(path.name)) and uncompressed(path) not in plain)
    ]


def _is_among(path: Path, others: Collection[Path]) -> bool:
    return any(path.name == other.name and path.samefile(other) for other in others)


def _is_private(name: str) -> bool:
    return name.startswith("_") and "=" not in name


def parts_by_split(root: Path, paths: list[Path], unrelated: bool = False) -> dict[str, list[Part]]:
    """Each split's files, by the names of their folders or their own. Unnamed ones are training.

    Files are one table if their names differ only in serial numbers or partitions, or if they are
    `unrelated`, as where each is a sequence.
    """
    if not root.is_dir():
        return {"train": [Part(root)]}
    tables: dict[tuple[str, str], list[Path]] = defaultdict(list)
    for path in paths:
        tables[_table_of(path.relative_to(root), unrelated)].append(path)
    splits = name_test_sets({name: split_in(name) or "" for name, _ in tables if name})
    if not splits and len(tables) > 1:
        one, other, *_ = (own[0].relative_to(root) for own in tables.values())
        raise SeqexpError(
            f"None of the {len(paths):,} files in {root} is named for a split, and {one} and "
            f"{other} are not named as parts of one table. Put train, valid or test in their "
            "names, number them alike, as in part-1 and part-2, or set dataset.root to one file."
        )
    found: dict[str, list[Path]] = {}
    for (name, _), own in tables.items():
        if name or not splits:
            if found.setdefault(split := splits.get(name, "train"), own) is not own:
                raise two_for_one_split(found[split][0], own[0], split, numbered=True)
            _warn_of_missing_shards(own)
    return {split: [Part.under(root, path) for path in own] for split, own in found.items()}


def splits_of_files(root: Path, paths: list[Path]) -> dict[Path, str]:
    """As `parts_by_split`, for a reader whose rows are sequences, so that it takes files singly."""
    return {p.path: split for split, own in parts_by_split(root, paths).items() for p in own}


def tables_to_predict(root: Path, paths: list[Path]) -> list[list[Part]]:
    """All the files, with the parts of each table together. Splits play no part.

    Files such as `batch1.csv` and `batch2.csv` in the root stay apart, since each may count its
    ids from the start.
    """
    if not root.is_dir():
        return [[Part(path)] for path in paths]
    tables: dict[object, list[Part]] = defaultdict(list)
    for path in paths:
        is_piece = path.parent != root or _PIECE.search(path.name)
        key = _table_of(path.relative_to(root), unrelated=False) if is_piece else path
        tables[key].append(Part.under(root, path))
    return list(tables.values())


def _table_of(path: Path, unrelated: bool) -> tuple[str, str]:
    """The name that gives the file's split, if any, and what its table's files have in common."""
    *folders, file = uncompressed(path).parts
    stem = _PIECE.sub("", Path(file).stem)
    named = (name.split("=")[-1].removesuffix(Path(file).suffix) for name in folders)
    name = next(filter(split_in, named), stem if split_in(stem) else "")
    if split_in(name) not in (None, "test"):
        name = _without_serial(name)
    if unrelated:
        return (name if split_in(name) == "test" and name != stem else split_in(name) or ""), ""
    common = [*(folder.split("=")[0] for folder in folders), stem, Path(file).suffix]
    return name, "/".join(map(_without_serial, common))


def _without_serial(name: str) -> str:
    return name if _VERSION.search(name.lower()) else _SERIAL.sub("", name.lower())


def _warn_of_missing_shards(paths: list[Path]) -> None:
    if (shard := SHARD.search(uncompressed(paths[0]).stem)) and len(paths) < int(shard[2]):
        warn_once(f"Only {len(paths)} of the {int(shard[2])} shards like {paths[0]} are there.")
