"""Holds a large table's columns in memory, and spills to disk those that do not fit."""

import pickle
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, TypeVar

import numpy as np

from seqexp.data.stamps import cache_folder

IN_MEMORY = 1 << 29
"""The bytes that a `Spill` keeps in memory. The rest go to a scratch file."""

T = TypeVar("T")


class Spill:
    def __init__(self) -> None:
        self._held = 0

    @cached_property
    def _file(self) -> IO[bytes]:
        # The system's folder for scratch files may be in memory.
        cache_folder().mkdir(parents=True, exist_ok=True)
        file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _has_room(self, size: int) -> bool:
        self._held += size
        return self._held <= IN_MEMORY

    def put(self, item: T, size: int) -> Callable[[], T]:
        """Keep an item of `size` bytes, and return a function that gives it back."""
        if self._has_room(size):
            return lambda: item
        start = self._file.seek(0, 2)
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        return lambda: pickle.load(self.at(start))

    def put_rows(self, array: np.ndarray) -> Any:
        """Keep a vector, and return an object that can be sliced as the vector can."""
        if self._has_room(array.nbytes):
            return array
        start = self._file.seek(0, 2)
        self._file.write(np.ascontiguousarray(array).data)
        return _Rows(self, start, array.dtype, len(array))

    def at(self, position: int) -> IO[bytes]:
        self._file.seek(position)
        return self._file


@dataclass(frozen=True)
class _Rows:
    """A vector on disk. It is not mapped, since pages read through a map stay in memory."""

    spill: Spill
    start: int
    dtype: np.dtype
    count: int

    def __getitem__(self, rows: slice) -> np.ndarray:
        first, stop, _ = rows.indices(self.count)
        file = self.spill.at(self.start + first * self.dtype.itemsize)
        return np.frombuffer(file.read((stop - first) * self.dtype.itemsize), self.dtype)
