"""Which files of a root hold the text, in what format, and for which split."""

import json
from itertools import islice
from pathlib import Path
from typing import Literal

from seqexp.data.io.files import (
    COMPRESSED,
    files_in,
    is_paperwork,
    lines_of,
    open_text,
    uncompressed,
)
from seqexp.data.io.finder import data_files, find_splits
from seqexp.data.io.tables import PARQUET_SUFFIXES
from seqexp.data.split_names import SPLIT_NAMES, RunSplits, split_in
from seqexp.errors import SeqexpError

Format = Literal["text", "jsonl", "parquet", "tokens"]

WIKITEXT = (".tokens", ".raw")
_TEXT = (".txt", *WIKITEXT)
_JSON_LINES = (".jsonl", ".ndjson")


def _compressed(*suffixes: str) -> tuple[str, ...]:
    return tuple(suffix + packing for suffix in suffixes for packing in COMPRESSED)


_FORMATS: list[tuple[Format, tuple[str, ...]]] = [
    ("text", _TEXT),
    ("text", _compressed(*_TEXT)),
    ("jsonl", _JSON_LINES + _compressed(*_JSON_LINES)),
    ("parquet", PARQUET_SUFFIXES),
    ("tokens", (".bin",)),
    ("jsonl", _compressed(".json")),
    ("jsonl", (".json",)),
]
"""In order of preference. A plain `.json` often only describes the data."""


def format_of(path: Path) -> Format:
    """The format that a file's name gives."""
    names = (name for name, suffixes in _FORMATS if path.name.lower().endswith(suffixes))
    return next(names, "text")


def text_files(root: Path, preferred: Format | None, deep: bool) -> list[Path]:
    """The files of one format, which is the preferred one if the root has it."""
    formats = [suffixes for _, suffixes in sorted(_FORMATS, key=lambda f: f[0] != preferred)]
    if preferred == "text":
        formats[0] = _TEXT + _compressed(*_TEXT)
    return data_files(root, *formats, deep=deep)


def text_splits(
    root: Path, preferred: Format | None, file_each: bool, run: RunSplits
) -> dict[Path, str]:
    """Each file's split. `file_each` says that each file is a document."""
    paths = text_files(root, preferred, deep=file_each)
    if not paths:
        raise SeqexpError(
            f"Found no text files in {root}. Point dataset.root at a folder with train.txt, "
            "valid.txt and test.txt, or at one file."
        )
    if file_each and _have_titles(root, paths):
        return dict.fromkeys(paths, "train")
    # Mikolov's archive keeps a character-level copy beside the words.
    words = [path for path in paths if not path.name.startswith("ptb.char.")]
    return find_splits(root, words or paths, run, any_names=True)


def rival_file(root: Path, paths: list[Path]) -> Path | None:
    """A file of another format that is likelier to hold the data than these do.

    That is one which is named for a split, or is larger, where these are named for none. A plain
    `.json` is no rival.
    """
    if not root.is_dir() or any(split_in(str(path.relative_to(root))) for path in paths):
        return None
    size = sum(path.stat().st_size for path in paths)
    for path in files_in(root, [suffix for _, suffixes in _FORMATS[:-1] for suffix in suffixes]):
        is_other = format_of(path) != format_of(paths[0]) and not is_paperwork(path)
        if is_other and (split_in(path.name) or path.stat().st_size > size):
            return path
    return None


def _have_titles(root: Path, paths: list[Path]) -> bool:
    """Whether a split's word in a file's name is mere chance, as in `A test of time.txt`."""
    folders = {path.parent for path in paths} if root.is_dir() else set()
    if any(split_in(str(folder.relative_to(root))) for folder in folders):
        return False
    named = [path for path in paths if split_in(path.name)]
    exact = any(uncompressed(path).stem.lower() in SPLIT_NAMES for path in named)
    return len(named) < len(paths) and not exact


def holds_json_lines(path: Path, encoding: str) -> bool:
    """Judged by its first lines. A file that cannot be read is reported when it is read."""
    try:
        with open_text(path, encoding) as file:
            if not file.read(100).lstrip().startswith("{"):
                return False
        lines = (line for line in lines_of(path, encoding) if not line.isspace())
        return {type(json.loads(line)) for line in islice(lines, 3)} == {dict}
    except (ValueError, RecursionError):
        return False


def refuse_json_as_prose(path: Path, encoding: str) -> None:
    if holds_json_lines(path, encoding):
        raise SeqexpError(
            f"{path} holds JSON Lines. Set dataset.format=jsonl to read the text in them, or "
            "dataset.format=text to model the JSON itself."
        )
