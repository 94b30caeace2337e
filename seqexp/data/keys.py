"""The hashes by which a cache is found."""

import abc
import hashlib
import json
import os
import sys
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

from seqexp.data.reader import Reader
from seqexp.data.store import FORMAT
from seqexp.errors import SeqexpError


def contents_key(files: list[tuple[str, str]]) -> str:
    """The same for the same files under any names."""
    return hash_of(sorted(digest for _, digest in files))


def source_files(reader: Reader) -> list[tuple[str, str]]:
    """Each file's name under the root, and its hash. For a stand-in, its packages' versions."""
    root = reader.location()
    if root is None:
        return [(name, version(name)) for name in reader.stand_in_packages]
    folder = root if root.is_dir() else root.parent
    paths = reader.sources(root)
    return [(Path(os.path.relpath(path, folder)).as_posix(), _hash_file(path)) for path in paths]


def recipe(reader: Reader) -> list[Any]:
    """All but the files that decides what the cache holds."""
    settings = {f.name: getattr(reader, f.name) for f in fields(reader) if f.init}
    settings["root"] = reader.root is not None
    return [FORMAT, type(reader).__name__, reader.version, _users_code(reader), settings]


def _users_code(reader: Reader) -> list[str]:
    """Hashes of the files that define a user's reader and codec, so that an edit takes effect."""
    kinds = (*type(reader).__mro__, *reader.codec_type.__mro__)
    modules = {
        sys.modules.get(k.__module__) for k in kinds if not k.__module__.startswith("seqexp.")
    }
    files = {getattr(module, "__file__", None) for module in modules - {abc}}
    return sorted(_hash_file(Path(file)) for file in files if file)


def hash_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()


def _hash_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise SeqexpError(f"Cannot read {path}: {error.strerror}.") from error
