"""Remembers what was found in large files, for as long as the system says that they are unchanged.

Any write sets a file's time of change, which, unlike its time of modification, cannot be set back.
A memory map is the exception, which `watched` deals with.
"""

import hashlib
import json
import os
import re
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_cache_path

SMALL = 1 << 25
"""Data of up to this many bytes is quick to read, so it is checked in full at every start."""
_WRITTEN_OUT_SECONDS = 900
"""By this age the system itself has written a change to the disk, as Linux does in 30 s."""
_FLUSHED_SINGLY = 100
"""Each takes milliseconds, so more files than this are flushed together."""


class Stamp(NamedTuple):
    """What `stat` tells of a file, which changes with any write. The times are in nanoseconds."""

    size: int
    modified: int
    changed: int
    inode: int

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        found = path.stat()
        return cls(found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)

    def unsettled(self) -> float:
        """The seconds for which another write could still get the same time, if above 0."""
        tick = 0.05 if self.changed % 10**9 else 2.0
        return self.changed / 1e9 + tick - time.time()


def watched(found: Mapping[Path, Stamp]) -> list[Path]:
    """The files whose stamps any later write will change. It is called before they are read.

    A memory map sets the times only as it first writes to a page that is on the disk. So changed
    pages are written out now. A file system in memory has no disk, and never sets them again.
    """
    paths = [path for path, stamp in found.items() if stamp.unsettled() <= 0]
    recent = [path for path in paths if found[path].unsettled() > -_WRITTEN_OUT_SECONDS]
    if len(recent) > _FLUSHED_SINGLY and hasattr(os, "sync"):
        os.sync()
    else:
        for path in recent:
            # Some systems refuse this for a file that is only open for reading.
            with suppress(OSError), path.open("rb") as file:
                os.fsync(file.fileno())
    return [path for path in paths if path.stat().st_dev not in _devices_in_memory()]


@cache
def _devices_in_memory() -> set[int]:
    """Those of Linux's tmpfs and ramfs, such as /dev/shm."""
    with suppress(OSError):
        mounts = Path("/proc/self/mountinfo").read_bytes()
        found = re.findall(rb"(?m)^\d+ \d+ (\d+):(\d+) .* - (?:tmpfs|ramfs) ", mounts)
        return {os.makedev(int(major), int(minor)) for major, minor in found}
    return set()


def cache_folder() -> Path:
    return Path(os.environ.get("SEQEXP_CACHE") or user_cache_path("seqexp")).expanduser()


def recall(subject: str) -> dict[str, Any]:
    """What `remember` was given. It is empty if that is lost or damaged, or under SEQEXP_VERIFY."""
    if os.environ.get("SEQEXP_VERIFY", "0") not in ("", "0"):
        return {}
    with suppress(OSError):
        checksum, _, text = _path(subject).read_bytes().partition(b"\n")
        if checksum == _checksum(text):
            return json.loads(text)
    return {}


def remember(subject: str, facts: dict[str, Any]) -> None:
    """Several processes may do this at once. In a read-only cache it does nothing."""
    path = _path(subject)
    text = json.dumps(facts).encode()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            scratch = Path(folder, path.name)
            scratch.write_bytes(_checksum(text) + b"\n" + text)
            scratch.replace(path)


def _path(subject: str) -> Path:
    return cache_folder() / "stamps" / _checksum(os.fsencode(subject))[:24].decode()


def _checksum(text: bytes) -> bytes:
    return hashlib.sha256(text).hexdigest().encode()
