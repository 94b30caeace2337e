"""Ragged data as flat arrays plus offsets."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from io import BytesIO
from typing import IO, Any

import numpy as np

from seqexp.data.stacked import Stacked

_BLOCK_BYTES = 1 << 24


@dataclass(frozen=True)
class Ragged:
    """Item i is `values[offsets[i]:offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, item: int) -> np.ndarray:
        return self.values[self.offsets[item] : self.offsets[item + 1]]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def between(self, start: int, stop: int) -> "Ragged":
        offsets = self.offsets[start : stop + 1]
        return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def sums(self) -> np.ndarray:
        """Each item's sum, in float64."""
        sums, filled = np.zeros(len(self)), self.lengths > 0
        if filled.any():
            sums[filled] = np.add.reduceat(self.values, self.offsets[:-1][filled], dtype=np.float64)
        return sums


@dataclass
class Example:
    """One encoded sequence. All examples of a corpus have the same fields and dtypes.

    Attributes:
        tokens: Per-token fields: an array (T, ...), a list of T arrays for a ragged one, or
            `Stacked` frames.
        static: Per-sequence fields of a fixed shape, such as a label.
        ragged: Per-sequence fields of any length, such as a transcript's ids.
        texts: Per-sequence strings, kept for outputs and never batched.
    """

    tokens: dict[str, np.ndarray | list[np.ndarray] | Stacked]
    static: dict[str, np.ndarray | np.generic] = field(default_factory=dict)
    ragged: dict[str, np.ndarray] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.tokens.values())))

    def columns(self) -> dict[str, np.ndarray]:
        """What this example adds to each stored column. Columns named `offsets` get lengths."""
        columns = {"offsets": np.array([len(self)])}

        def add_ragged(path: str, items: list[np.ndarray]) -> None:
            columns[f"{path}/values"] = items[0] if len(items) == 1 else np.concatenate(items)
            columns[f"{path}/offsets"] = np.array([len(item) for item in items])

        for name, values in self.tokens.items():
            if len(values) != len(self):
                raise ValueError(f"Token field {name} has {len(values)} entries, not {len(self)}.")
            if isinstance(values, list):
                add_ragged(f"tokens/{name}", values)
            elif isinstance(values, Stacked):
                columns[f"tokens/{name}/frames"] = values.frames
                columns[f"tokens/{name}/offsets"] = np.diff(values.offsets)
                columns[f"tokens/{name}/count"] = np.array([values.count], np.int32)
            else:
                columns[f"tokens/{name}"] = values
        for name, value in self.static.items():
            columns[f"sequences/{name}"] = np.asarray(value)[None]
        for name, values in self.ragged.items():
            add_ragged(f"sequences/{name}", [values])
        for name, text in self.texts.items():
            columns |= text_columns(name, [text])
        return columns


def text_columns(name: str, texts: Iterable[str]) -> dict[str, np.ndarray]:
    """What these sequences' texts add to the stored columns, as in `Example.columns`."""
    # File names that are not UTF-8 reach Python as lone surrogates.
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    return {
        f"texts/{name}/values": np.frombuffer(b"".join(encoded), np.uint8),
        f"texts/{name}/offsets": np.fromiter(map(len, encoded), np.int64, len(encoded)),
    }


@dataclass(frozen=True)
class Corpus:
    """One split. Sequence i has the tokens `offsets[i]:offsets[i + 1]` of each token field.

    A field is an array, a `Ragged` if its entries differ in length, or `Stacked` if they overlap.
    """

    offsets: np.ndarray
    tokens: dict[str, Any]
    sequences: dict[str, Any] = field(default_factory=dict)
    texts: dict[str, Ragged] = field(default_factory=dict)

    @classmethod
    def from_columns(cls, columns: Mapping[str, np.ndarray]) -> "Corpus":
        kinds: dict[str, dict[str, Any]] = {"tokens": {}, "sequences": {}, "texts": {}}
        for path, array in sorted(columns.items()):
            match path.split("/"):
                case [kind, name]:
                    kinds[kind][name] = array
                case [kind, name, "values"]:
                    kinds[kind][name] = Ragged(array, columns[f"{kind}/{name}/offsets"])
                case [kind, name, "frames"]:
                    offsets, count = (columns[f"{kind}/{name}/{p}"] for p in ("offsets", "count"))
                    kinds[kind][name] = Stacked(array, offsets, int(count[0]))
        return cls(columns["offsets"], **kinds)

    @classmethod
    def from_examples(cls, examples: Iterable[Example]) -> "Corpus":
        """A corpus held in memory."""
        writer = ColumnWriter(BytesIO)
        for example in examples:
            writer.append(example.columns())
        return cls.from_columns(
            {path: np.concatenate(list(column.blocks())) for path, column in writer.items()}
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def size(self) -> int:
        """The number of tokens."""
        return int(self.offsets[-1])

    def text(self, name: str, sequence: int) -> str:
        return self.texts[name][sequence].tobytes().decode()

    def name(self, sequence: int) -> str:
        """What to call a sequence in a message."""
        return (
            self.text("id", sequence) if "id" in self.texts else f"lane {sequence} of joined text"
        )

    def all_texts(self, name: str) -> list[str]:
        return [self.text(name, sequence) for sequence in range(len(self))]

    def by_sequence(self, per_token: np.ndarray) -> Ragged:
        """Group an array with one entry for each of the corpus's tokens."""
        return Ragged(per_token, self.offsets)

    def head(self, count: int) -> "Corpus":
        """A view of the first sequences."""
        return self.between(0, count)

    def between(self, start: int, stop: int) -> "Corpus":
        """A view of consecutive sequences."""

        def cut(fields: dict[str, Any], first: int, last: int) -> dict[str, Any]:
            return {
                k: v.between(first, last) if isinstance(v, Ragged | Stacked) else v[first:last]
                for k, v in fields.items()
            }

        offsets = self.offsets[start : stop + 1]
        return type(self)(
            offsets - offsets[0],
            cut(self.tokens, offsets[0], offsets[-1]),
            cut(self.sequences, start, stop),
            cut(self.texts, start, stop),
        )

    def joined(self, lanes: int) -> "Corpus":
        """A view of running text as `lanes` sequences, whose lengths differ by one at most."""
        lanes = min(lanes, self.size)
        return Corpus(np.arange(lanes + 1) * self.size // lanes, self.tokens)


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
            if path in self._ends and len(array):
                array = self._ends[path] + array.cumsum()
                self._ends[path] = int(array[-1])
            column.append(array)

    def items(self) -> list[tuple[str, Column]]:
        return sorted(self._columns.items())
