"""Finding and opening users' files."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from seqexp.errors import SeqexpError, some

log = logging.getLogger(__name__)

_PAPERWORK = re.compile(r"readme|licen[cs]e|copying", re.IGNORECASE)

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


def files_in(root: Path, suffixes: Iterable[str], deep: bool = False) -> list[Path]:
    """The files with one of the suffixes, in either case, in order of name. A file is itself.

    Hidden files, and the litter that macOS and Office leave, are passed over.
    """
    if not root.is_dir():
        return [root]
    wanted = tuple(suffixes)

    def walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
        for path in sorted(folder.iterdir()):
            if path.name.startswith((".", "~$", "__MACOSX")):
                continue
            if not path.is_dir():
                if path.name.lower().endswith(wanted):
                    yield path
            elif deep and path.resolve() not in above:
                yield from walk(path, above | {path.resolve()})

    try:
        return list(walk(root, frozenset({root.resolve()})))
    except OSError as error:
        raise SeqexpError(f"Cannot list {error.filename}: {error.strerror}.") from error


def split_in(name: str) -> str | None:
    """The split that a name such as `ptb.valid.txt` or `mfcc_dev.pkl` spells, if any."""
    words = re.split(r"[^a-z]+", name.lower())
    return next((SPLIT_NAMES[word] for word in reversed(words) if word in SPLIT_NAMES), None)


def by_split(paths: list[Path]) -> dict[str, Path]:
    """Each split's file, by name. One file that names no split is training data.

    Where some files name a split, those that name none (a README, say) are not data.
    """
    found: dict[str, Path] = {}
    for path in paths:
        if (split := split_in(path.name)) and found.setdefault(split, path) != path:
            raise SeqexpError(
                f"Both {found[split]} and {path} look like the {split} split. Move one away."
            )
    if not found and len(paths) > 1:
        raise SeqexpError(
            f"None of the {len(paths)} files in {paths[0].parent} is named for a split. Put "
            "train, valid or test in their names, or set dataset.root to one file."
        )
    unread = [p.name for p in paths if p not in found.values() and not _PAPERWORK.match(p.name)]
    if found and unread:
        log.warning("Not read, since their names give no split: %s.", some(unread))
    return found or dict(zip(["train"], paths, strict=False))


@contextmanager
def open_text(path: Path, encoding: str, newline: str | None = None) -> Iterator[TextIO]:
    """Open a text file. A failure to decode it, at any point, becomes a message."""
    try:
        with path.open(encoding=encoding, newline=newline) as file:
            yield file
    except UnicodeError as error:
        raise SeqexpError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Save it as UTF-8, or name "
            "its encoding, as in dataset.encoding=cp1252 or dataset.encoding=utf-16."
        ) from error
    except OSError as error:
        raise SeqexpError(f"Cannot read {path}: {error.strerror}.") from error
