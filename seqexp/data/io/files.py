"""Finding and opening users' files."""

import bz2
import gzip
import io
import logging
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TextIO

from seqexp.data import limits
from seqexp.errors import SeqexpError, some

log = logging.getLogger(__name__)

_LITTER = re.compile(r"\.|~\$|(__MACOSX|@eaDir|Thumbs\.db|desktop\.ini)$", re.IGNORECASE)
_PAPERWORK = re.compile(r"(readme|licen[cs]e|copying)(\.|$)", re.IGNORECASE)
_MARKER = re.compile(r"_(SUCCESS|(common_)?metadata|(started|committed)_\d+)").fullmatch
"""What Spark and Dask write beside a table's parts."""
_BLOCK_BYTES = 1 << 16


def files_in(root: Path, suffixes: Iterable[str], deep: bool = False) -> list[Path]:
    """The files with one of the suffixes, in either case, in order of name. A file is itself.

    Hidden files, and the litter that desktops and Office leave, are passed over.
    """
    if not root.is_dir():
        return [root]
    wanted = tuple(suffixes)

    def walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
        for entry in _entries(folder):
            if not _is_folder(entry):
                if entry.name.lower().endswith(wanted):
                    yield folder / entry.name
            elif deep and Path(entry).resolve() not in above:
                yield from walk(folder / entry.name, above | {Path(entry).resolve()})

    return list(walk(root, frozenset({root.resolve()})))


def folders_in(root: Path) -> list[Path]:
    """The folders directly below `root`, in order of name, and without litter."""
    entries = _entries(root) if root.is_dir() else []
    return [root / entry.name for entry in entries if _is_folder(entry)]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """Sorted, and without litter. They are no paths, which are slow for a million clips."""
    try:
        with os.scandir(folder) as entries:
            kept = [entry for entry in entries if not _LITTER.match(entry.name)]
    except OSError as error:
        raise SeqexpError(f"Cannot list {folder}: {error.strerror}.") from error
    return sorted(kept, key=lambda entry: os.path.normcase(entry.name))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """Unlike a path, an entry raises an error for a link that leads in a circle."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112


def is_paperwork(path: Path) -> bool:
    return bool(_PAPERWORK.match(path.name))


def without_paperwork(paths: list[Path]) -> list[Path]:
    """A README or a licence is data only if there is nothing else."""
    return [path for path in paths if not is_paperwork(path)] or paths


@cache
def warn_once(message: str) -> None:
    """Log a warning once in a process, since a reader lists its files several times."""
    log.warning("%s", message)


def warn_of_unread(root: Path, read: Iterable[Path]) -> None:
    """Name what else is in `root`, and in its folders from which something is read."""
    if not root.is_dir():
        return
    root = Path(os.path.abspath(root))  # noqa: PTH100
    used = set(map(os.path.abspath, read))
    parents = {Path(parent) for parent in set(map(os.path.dirname, used))}
    folders = {folder for parent in parents for folder in (parent, *parent.parents)}
    used.update(map(str, folders))
    unread = []
    for folder in sorted(folder for folder in folders if folder.is_relative_to(root)):
        others = [entry for entry in _entries(folder) if entry.path not in used]
        for entry in sorted(others, key=_is_folder):
            if not (_PAPERWORK.match(entry.name) or _MARKER(entry.name)):
                name = Path(entry).relative_to(root).as_posix()
                unread.append(f"{name}/" if _is_folder(entry) else name)
    if unread:
        warn_once(f"In {root}, these are not read: {some(unread)}.")


def uncompressed(path: Path) -> Path:
    """The name without a suffix such as `.gz`."""
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED else path


def suffix_of(path: Path) -> str:
    """The suffix of the file's format, in lower case: `.csv` for `a.CSV.gz`."""
    return uncompressed(path).suffix.lower()


def _open_zstandard(file: Any) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(file, "zstd")


COMPRESSED: dict[str, tuple[str, Callable[[Any], Any]]] = {
    ".gz": ("gzip file", gzip.open),
    ".bz2": ("bzip2 file", bz2.open),
    ".xz": ("xz file", lzma.open),
    ".zst": ("Zstandard file", _open_zstandard),
}


class _Unpacked(io.RawIOBase):
    """A compressed file's contents, which are refused if they expand beyond the limit.

    A reader would be slow to reach that, and might fill the memory first. So a file that expands
    unusually is unpacked once in advance, and nothing of that is kept.
    """

    def __init__(self, path: Path, packed: Any, looks_ahead: bool = True) -> None:
        self._path = path
        self._packed = packed
        self._stream = COMPRESSED[path.suffix.lower()][1](packed)
        self._looks_ahead = looks_ahead
        self._size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._stream.readinto(buffer)
        self._size += count
        if self._size > limits.EXPANSION * self._packed.tell():
            if self._size > limits.UNPACKED_BYTES:
                raise SeqexpError(
                    f"{self._path} unpacks to more than the limit, which is {limits.UNPACKED}. If "
                    "the file is sound, save it without compression."
                )
            if self._looks_ahead:
                self._looks_ahead = False
                with self._path.open("rb") as packed:
                    ahead = _Unpacked(self._path, packed, looks_ahead=False)
                    while ahead.read(_BLOCK_BYTES):
                        pass
        return count


@contextmanager
def open_text(path: Path, encoding: str, newline: str | None = None) -> Iterator[TextIO]:
    """Open a text file, compressed or not. Failing to decode it, at any point, gives a message.

    `encoding` may end in the decoder's `errors` setting, as `utf-8:replace` does.
    """
    name, _, errors = encoding.partition(":")
    kind, unpack = COMPRESSED.get(path.suffix.lower(), ("file", None))
    try:
        with path.open("rb") as stored:
            stream = io.BufferedReader(_Unpacked(path, stored), _BLOCK_BYTES) if unpack else stored
            with io.TextIOWrapper(stream, name, errors or None, newline) as file:
                yield file
    except (EOFError, zlib.error, lzma.LZMAError) as error:
        raise damaged(path, kind, str(error)) from error
    except UnicodeError as error:
        raise SeqexpError(
            f"{path} is not {name.removesuffix('-sig')} text. Save that file as UTF-8, or set "
            f"dataset.encoding={name}:replace to read its stray bytes as \ufffd. If all the files "
            "have another encoding, name it, as in dataset.encoding=cp1252 or utf-16."
        ) from error
    except OSError as error:
        if error.strerror is None:
            raise damaged(path, kind, str(error)) from error
        raise SeqexpError(f"Cannot read {path}: {error.strerror}.") from error


def lines_of(path: Path, encoding: str, newline: str | None = None) -> Iterator[str]:
    """A text file's lines, with their ends. `newline` is as for `open`."""
    with open_text(path, encoding, newline) as file:
        for number, line in enumerate(iter(lambda: file.readline(limits.LINE + 1), ""), 1):
            if len(line) > limits.LINE:
                raise SeqexpError(
                    f"{path}, line {number} is longer than the limit of {limits.LINE:,} "
                    "characters. Divide it."
                )
            if "\0" in line:
                raise zero_byte(f"{path}, line {number}")
            yield line


def zero_byte(place: object) -> SeqexpError:
    return SeqexpError(
        f"{place} has a zero byte, so it is not plain text. If the file is UTF-16, set "
        "dataset.encoding=utf-16."
    )


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn any error into a message, since a damaged file can make a library raise anything."""
    try:
        yield
    except SeqexpError:
        raise
    except MemoryError as error:
        raise SeqexpError(f"{path} does not fit in memory. Divide it, or give it more.") from error
    except Exception as error:
        cause = getattr(error, "error_string", None) or getattr(error, "strerror", None)
        raise damaged(path, kind, cause or str(error) or "it is cut off or damaged") from error


def damaged(path: Path, kind: str, cause: str) -> SeqexpError:
    cause = " ".join(cause.split())[:300].rstrip(".")
    return SeqexpError(f"Cannot read the {kind} {path}: {cause}. Copy or save it again.")
