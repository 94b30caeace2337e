"""Which split a file, a folder or a cell is named for."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from seqexp.data.record import role_of
from seqexp.errors import SeqexpError

_LONGEST_NAME = 100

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


@dataclass(frozen=True)
class RunSplits:
    """The splits that a run had. When it is opened again, they overrule its files' names.

    Attributes:
        held_out: Those that it made itself. If a shard seems to be named for one, the run
            did not go by the shards' names.
        test_sets: Their names. A file with such a name is that set, and no shard of another.
        assignment: Its stored `Assignment`. Without one, the ids and groups decide alone.
    """

    held_out: Sequence[str] = ()
    test_sets: Sequence[str] = ()
    assignment: Mapping[str, Any] | None = None

    def is_test_set(self, name: str) -> bool:
        return _test_set(name).removeprefix("test/") in self.test_sets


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
    split = split_of_cell(text)
    if split is None:
        raise SeqexpError(f"{place}: split {text[:40]!r} is not train, valid or test.")
    return of_file if split == role_of(of_file) else split


def name_test_sets(roles: Mapping[str, str]) -> dict[str, str]:
    """From each name's role to its split. Where several are for test, each is a set of its own."""
    several = list(roles.values()).count("test") > 1
    return {n: _test_set(n) if several and role == "test" else role for n, role in roles.items()}


def _test_set(name: str) -> str:
    """The name becomes part of a file's name."""
    return "test/" + re.sub(r"[^\w.-]+", "-", unicodedata.normalize("NFC", name))
