"""Which split a file, a folder or a cell is named for."""

import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from seqexp.data.io.files import files_in, warn_once, without_paperwork
from seqexp.data.record import role_of
from seqexp.errors import SeqexpError, some

_DATA_SUFFIXES = (
    *(".txt", ".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx", ".conll", ".conllu"),
    *(".npz", ".h5", ".hdf5", ".mat", ".gz", ".bz2", ".xz", ".zip"),
)

_LONGEST_NAME = 100

SHARD = re.compile(r"-(\d+)-of-(\d+)(-[0-9a-f]+)?$")
"""How Hugging Face ends the stem of one of a split's files."""

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "dev": "valid",
    "val": "valid",
    "valid": "valid",
    "validation": "valid",
    "test": "test",
    "testing": "test",
}


def split_in(name: str, names: Mapping[str, str] = SPLIT_NAMES) -> str | None:
    """The split that a name such as `ptb.valid.txt` or `mfcc_dev.pkl` spells, if any."""
    words = re.split(r"[\W\d_]+", name.lower())
    return next((names[word] for word in reversed(words) if word in names), None)


def split_of_cell(text: str) -> str | None:
    """The split that a cell such as `dev`, `train-100` or `test-clean` stands for, if any."""
    if text.lower() in SPLIT_NAMES:
        return SPLIT_NAMES[text.lower()]
    roles = [SPLIT_NAMES.get(word) for word in re.split(r"[\W\d_]+", text.lower())]
    if set(roles[1:]) - {None, roles[0]} or len(text) > _LONGEST_NAME:
        return None
    return _test_set(text.lower()) if roles[0] == "test" else roles[0]


def split_named(text: str | None, place: object, of_file: str = "train") -> str:
    """The split that a cell or an array's entry stands for. Without one it is that of its file."""
    if text is None:
        return of_file
    if (split := split_of_cell(text)) is None:
        raise SeqexpError(f"{place}: split {text[:40]!r} is not train, valid or test.")
    return of_file if split == role_of(of_file) else split


def name_test_sets(roles: Mapping[str, str]) -> dict[str, str]:
    """From each name's role to its split. Where several are for test, each is a set of its own."""
    several = list(roles.values()).count("test") > 1
    return {n: _test_set(n) if several and role == "test" else role for n, role in roles.items()}


def _test_set(name: str) -> str:
    """The name becomes part of a file's name."""
    return "test/" + re.sub(r"[^\w.-]+", "-", unicodedata.normalize("NFC", name))


def without_shard(stem: str) -> str:
    """`test` for `test-00001-of-00004`."""
    return SHARD.sub("", stem)


def by_split(paths: list[Path], names: Mapping[str, str] = SPLIT_NAMES) -> dict[str, Path]:
    """Each split's file, by name. One file that names no split is training data.

    Where some files name a split, those that name none are not data. Several for test are each a
    test set.
    """
    paths = without_paperwork(paths)
    # In eng.testb, the suffix is what names the split.
    named = {
        path: without_shard(path.stem) if role == split_in(path.stem, names) else path.name
        for path in paths
        if (role := split_in(path.name, names))
    }
    splits = name_test_sets({stem: split_in(p.name, names) or "" for p, stem in named.items()})
    found: dict[str, Path] = {}
    for path, stem in named.items():
        if found.setdefault(split := splits[stem], path) != path:
            raise two_for_one_split(found[split], path, split, numbered=False)
    if not found and len(paths) > 1:
        raise SeqexpError(
            f"None of the {len(paths)} files in {paths[0].parent} is named for a split. Put "
            "train, valid or test in their names, or set dataset.root to one file."
        )
    if found and (unread := [path.name for path in paths if path not in found.values()]):
        warn_once(
            f"Not read from {paths[0].parent}, since their names give no split: {some(unread)}."
        )
    if found:
        warn_of_other_kinds(found, names)
    return found or dict(zip(["train"], paths, strict=False))


def two_for_one_split(one: Path, other: Path, split: str, numbered: bool) -> SeqexpError:
    """`numbered` says that the reader takes numbered files as the parts of a split."""
    role = role_of(split)
    fix = f"name them alike, as {role}-part-1 and {role}-part-2" if numbered else "join them"
    return SeqexpError(
        f"Both {one} and {other} look like the {role} split. If each is a part of it, {fix}. If "
        "one is a copy, keep that in another folder."
    )


def warn_of_other_kinds(found: Mapping[str, Path], names: Mapping[str, str] = SPLIT_NAMES) -> None:
    """A split that seems to be missing would be cut from the training data."""
    suffixes, folder = {path.suffix for path in found.values()}, next(iter(found.values())).parent
    roles = (None, *map(role_of, found))
    with suppress(SeqexpError):
        others = (path for path in files_in(folder, _DATA_SUFFIXES) if path.suffix not in suffixes)
        if unread := [p.name for p in others if split_in(p.name, names) not in roles]:
            kinds = " and ".join(sorted(suffixes))
            warn_once(
                f"Named for a split but not read, unlike the {kinds} files in {folder}: "
                f"{some(unread)}."
            )
