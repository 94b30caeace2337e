"""Which files of a folder hold the text, in what format, and for which split."""

import json
import logging
import re
from collections import defaultdict
from dataclasses import dataclass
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
from seqexp.data.io.split_names import SPLIT_NAMES, by_split, name_test_sets, split_in
from seqexp.data.io.tables import PARQUET_SUFFIXES
from seqexp.errors import SeqexpError, some

log = logging.getLogger(__name__)

Format = Literal["text", "jsonl", "parquet", "tokens"]

WIKITEXT = (".tokens", ".raw")
_TEXT = (".txt", *WIKITEXT)
_JSON_LINES = (".jsonl", ".ndjson")


def _packed(*suffixes: str) -> tuple[str, ...]:
    return tuple(suffix + packing for suffix in suffixes for packing in COMPRESSED)


_KINDS: list[tuple[Format, tuple[str, ...]]] = [
    ("text", _TEXT),
    ("text", _packed(*_TEXT)),
    ("jsonl", (*_JSON_LINES, *_packed(*_JSON_LINES))),
    ("parquet", PARQUET_SUFFIXES),
    ("tokens", (".bin",)),
    ("jsonl", _packed(".json")),
    ("jsonl", (".json",)),
]
"""The first kind that a folder has is read. A plain `.json` often only describes the data."""
_SHARD = re.compile(r"(\d+)-of-(\d+)(-[0-9a-f]+)?")
_SNIFFED_FILES = 100


@dataclass(frozen=True)
class Layout:
    """`files` has each one's split. `unread` are files of text in another format."""

    format: Format
    files: dict[Path, str]
    unread: list[Path]

    @classmethod
    def of(cls, root: Path, wanted: Format | None, file_each: bool) -> "Layout":
        """`file_each` says that each file is a document, so that its name may be any title."""
        format_, paths, unread = find_files(root, wanted, file_each)
        if not paths:
            raise SeqexpError(
                f"Found no text files in {root}. Point dataset.root at a folder with train.txt, "
                "valid.txt and test.txt, or at one file."
            )
        files = _splits(root, paths, file_each) if root.is_dir() else {root: "train"}
        return cls(wanted or format_, files, unread)

    def warn(self) -> None:
        if self.unread:
            names = some(path.name for path in self.unread)
            log.warning("Not read, unless dataset.format chooses them: %s.", names)
        shards = defaultdict(list)
        for path in self.files:
            if shard := _SHARD.search(path.name):
                shards[path.parent, path.name[: shard.start()], int(shard[2])].append(path)
        for (_, name, count), found in shards.items():
            if len(found) < count:
                log.warning("Only %d of the %d shards %s* are there.", len(found), count, name)

    def refuse_json_as_prose(self, encoding: str) -> None:
        if self.format == "text":
            for path in islice(self.files, _SNIFFED_FILES):
                refuse_json_as_prose(path, encoding)


def find_files(
    root: Path, wanted: Format | None, deep: bool
) -> tuple[Format, list[Path], list[Path]]:
    """The format that the names give, its files, and those of other formats."""
    if not root.is_dir():
        named = (name for name, suffixes in _KINDS if root.name.lower().endswith(suffixes))
        return next(named, "text"), [root], []
    for below in dict.fromkeys([deep, True]):
        found = files_in(root, [s for _, suffixes in _KINDS for s in suffixes], below)
        found = [path for path in found if not is_paperwork(path)]
        kinds = [
            (name, paths)
            for name, suffixes in _KINDS
            if (paths := [path for path in found if path.name.lower().endswith(suffixes)])
        ]
        if wanted == "text":
            texts = sorted(path for name, paths in kinds if name == "text" for path in paths)
            kinds = [("text", texts)] if texts else kinds
        if kinds:
            name, paths = next((kind for kind in kinds if kind[0] == wanted), kinds[0])
            others = (p for _, own in kinds if own is not paths for p in own if p.suffix != ".json")
            return name, paths, [] if wanted else list(others)
    # A README or a licence is data only if there is nothing else.
    return "text", files_in(root, _TEXT), []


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


def _splits(root: Path, paths: list[Path], file_each: bool) -> dict[Path, str]:
    folders = {p: next(filter(split_in, p.relative_to(root).parts[:-1]), "") for p in paths}
    if splits := name_test_sets({name: split_in(name) or "" for name in folders.values() if name}):
        if unread := [path.name for path, folder in folders.items() if not folder]:
            log.warning("Not read, since their folders give no split: %s.", some(unread))
        return {path: splits[folder] for path, folder in folders.items() if folder}
    named = [path for path in paths if split_in(path.name)]
    exact = any(uncompressed(path).stem.lower() in SPLIT_NAMES for path in named)
    if not named or (file_each and len(named) < len(paths) and not exact):
        return dict.fromkeys(paths, "train")
    # Mikolov's archive keeps a character-level copy beside the words.
    words = [path for path in paths if not path.name.startswith("ptb.char.")]
    shards = defaultdict(list)
    for path in words or paths:
        # Numbered files for test are each a test set, unless they say that they are shards.
        number = _SHARD if split_in(path.name) in ("test", None) else re.compile(r"\d+")
        shards[path.parent, number.sub("", _SHARD.sub("", path.name))].append(path)
    after = {own[0]: own for own in shards.values()}
    return {path: split for split, first in by_split([*after]).items() for path in after[first]}
