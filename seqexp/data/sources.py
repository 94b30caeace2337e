"""The hashes that identify data: those of its files, and of the settings that it is read with."""

import hashlib
import json
import os
from dataclasses import dataclass, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

from seqexp.data import stamps
from seqexp.data.parallel import in_parallel
from seqexp.data.reader import PresentsSplits, Reader
from seqexp.data.stamps import Stamp
from seqexp.errors import SeqexpError, some
from seqexp.usercode.trace import Code


@dataclass(frozen=True)
class Sources:
    """A reader's files at one moment.

    Attributes:
        hashes: Each file's name under the root, and its hash. A stand-in has none.
        modified: Each file's time of modification, which shows a change that was undone again.
    """

    hashes: list[tuple[str, str]]
    modified: list[int]

    @classmethod
    def of(cls, reader: Reader) -> "Sources":
        root = reader.location()
        if root is None:
            return cls([], [])
        folder = root if root.is_dir() else root.parent
        paths = reader.sources(root)
        # A long recording is listed once for each of its parts.
        names = {p: os.path.relpath(p, folder).replace(os.sep, "/") for p in dict.fromkeys(paths)}
        found = {path: _stamp(path) for path in names}
        digests = _digests(root, names, found)
        return cls([(names[p], digests[p]) for p in paths], [found[p].modified for p in paths])

    @property
    def contents(self) -> str:
        """A hash that is the same for the same files under any names."""
        return hash_of(sorted(digest for _, digest in self.hashes))

    def require_unchanged(self, reader: Reader) -> None:
        """What was read from files that have changed since must not be stored under their hash."""
        current = self.of(reader)
        then = set(zip(self.hashes, self.modified, strict=True))
        now = set(zip(current.hashes, current.modified, strict=True))
        changed = sorted({name for (name, _), _ in then ^ now})
        if changed:
            raise SeqexpError(
                f"{some(changed)} in {reader.root} changed while the data was being prepared, so "
                "nothing was cached. Run the command again once the files are complete."
            )


def recipe(reader: Reader) -> list[Any]:
    """All but the files that decides what the cache holds."""
    names = {f.name for f in fields(reader) if f.init or f.name in ("target_kind", "outlook")}
    if not reader.needs_labels:
        names.add("needs_labels")
    if isinstance(reader, PresentsSplits):
        names -= set(reader.after_cache)
    settings = {name: getattr(reader, name) for name in names}
    settings["root"] = reader.root is not None
    return [type(reader).__name__, reader.version, users_code(reader), settings]


def package_versions(reader: Reader) -> dict[str, str]:
    """The installed version of each package that decides how the reader's data is encoded."""
    return {name: version(name) for name in reader.codec_type.encoding_packages}


def users_code(reader: Reader) -> list[str]:
    """Hashes of the code that a user's reader and codec use, so that an edit takes effect."""
    code = Code()
    code.add(type(reader), {f.name: getattr(reader, f.name) for f in fields(reader) if f.init})
    code.add(reader.codec_type, {})
    return sorted(code.digests.values())


def hash_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()


def _digests(root: Path, names: dict[Path, str], found: dict[Path, Stamp]) -> dict[Path, str]:
    """Each file's hash. Those of a large corpus are remembered, each with its file's stamp."""
    if sum(stamp.size for stamp in found.values()) <= stamps.SMALL:
        return {path: _digest(path) for path in names}
    subject = f"digests {root.resolve()}"
    known = stamps.recall(subject)
    digests = {}
    for path, name in names.items():
        entry = known.get(name)
        if entry and tuple(entry[:-1]) == found[path]:
            digests[path] = entry[-1]
    unknown = [path for path in names if path not in digests]
    settled = stamps.watched({path: found[path] for path in unknown})
    digests |= zip(unknown, in_parallel(_digest, unknown), strict=True)
    if settled:
        stamps.remember(subject, known | {names[p]: [*found[p], digests[p]] for p in settled})
    return digests


def _stamp(path: Path) -> Stamp:
    try:
        return Stamp.of(path)
    except OSError as error:
        raise SeqexpError(f"Cannot read {path}: {error.strerror}.") from error


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise SeqexpError(f"Cannot read {path}: {error.strerror}.") from error
