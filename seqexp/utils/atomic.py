"""Writes that leave either the old file or the whole new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from seqexp.errors import SeqexpError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a scratch path that replaces `path` once the block succeeds.

    The caller must be the only writer. The scratch name is fixed so that the next write clears
    what a killed process left.
    """
    if path.is_dir():
        raise SeqexpError(f"Cannot write {path}: it is a folder. Name a file.")
    scratch = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.unlink(missing_ok=True)  # It could be a link, which would be written through.
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise SeqexpError(
            f"Cannot write {path}: {error.strerror or error}. Check the free space and the "
            "permissions there, then run the same command again."
        ) from error
    finally:
        if scratch.exists():
            scratch.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
