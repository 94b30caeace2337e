"""Arrays that grow in scratch files, so that building a corpus needs little memory."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import IO

import numpy as np

_BLOCK_BYTES = 1 << 24


class Column:
    """An array that is appended to, then read back in blocks."""

    def __init__(self, file: IO[bytes], like: np.ndarray) -> None:
        self.file, self.dtype, self.entry, self.count = file, like.dtype, like.shape[1:], 0

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.count, *self.entry)

    def append(self, array: np.ndarray) -> None:
        self.file.write(array.tobytes())
        self.count += len(array)

    def blocks(self) -> Iterator[np.ndarray]:
        """At least one block, which is empty for an empty column. Closes the scratch file."""
        entry_bytes = self.dtype.itemsize * math.prod(self.entry)
        step = max(1, _BLOCK_BYTES // max(1, entry_bytes))
        with self.file:
            self.file.seek(0)
            for start in range(0, max(1, self.count), step):
                count = min(step, self.count - start)
                data = self.file.read(count * entry_bytes)
                yield np.frombuffer(data, self.dtype).reshape(count, *self.entry)


class ColumnWriter:
    """Named columns. One whose name ends in `offsets` turns the lengths it gets into offsets."""

    def __init__(self, scratch_file: Callable[[], IO[bytes]]) -> None:
        self._scratch_file = scratch_file
        self._columns: dict[str, Column] = {}
        self._ends: dict[str, int] = {}

    def append(self, arrays: Mapping[str, np.ndarray]) -> None:
        if not self._columns:
            for path, array in arrays.items():
                self._columns[path] = Column(self._scratch_file(), array)
                if path.endswith("offsets"):
                    self._columns[path].append(np.zeros(1, array.dtype))
                    self._ends[path] = 0
        if arrays.keys() != self._columns.keys():
            raise ValueError(f"Examples differ in {sorted(arrays.keys() ^ self._columns.keys())}.")
        for path, array in arrays.items():
            column = self._columns[path]
            if (array.dtype, array.shape[1:]) != (column.dtype, column.entry):
                raise ValueError(
                    f"{path} is {array.dtype}{array.shape[1:]} in one example "
                    f"and {column.dtype}{column.entry} in another."
                )
            if path in self._ends:
                array = self._ends[path] + array.cumsum()
                self._ends[path] = int(array[-1])
            column.append(array)

    def items(self) -> list[tuple[str, Column]]:
        return sorted(self._columns.items())
