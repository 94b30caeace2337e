"""Ragged data as flat arrays plus offsets."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from io import SEEK_CUR, BytesIO
from itertools import compress
from typing import IO, Any, Literal

import numpy as np

from seqexp.data.stacked import Stacked

_BLOCK_BYTES = 1 << 24


def offsets_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """(N + 1,) where each of N items starts when they lie end to end, and where the last ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:])
    return offsets


@dataclass(frozen=True)
class Ragged:
    """Item i is `values[offsets[i]:offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, items: Sequence[np.ndarray]) -> "Ragged":
        return cls(np.concatenate(items), offsets_of([len(item) for item in items]))

    @classmethod
    def of_texts(cls, texts: Iterable[str]) -> "Ragged":
        """Each text's bytes of UTF-8."""
        texts = list(texts)
        joined = "".join(texts)
        # File names that are not UTF-8 reach Python as lone surrogates.
        encode = partial(str.encode, errors="backslashreplace")
        lengths = np.fromiter(map(len, texts if joined.isascii() else map(encode, texts)), np.int64)
        return cls(np.frombuffer(encode(joined), np.uint8), offsets_of(lengths))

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

    def select(self, mask: np.ndarray) -> "Ragged":
        return Ragged(self.values[mask.repeat(self.lengths)], offsets_of(self.lengths[mask]))

    def take(self, indices: np.ndarray, axis: Literal[0] = 0) -> "Ragged":
        """A copy of these items, as an array's method of this name gives."""
        lengths = self.lengths[indices]
        offsets = offsets_of(lengths)
        shifts = (self.offsets[indices] - offsets[:-1]).repeat(lengths)
        return Ragged(self.values[shifts + np.arange(offsets[-1])], offsets)

    def sums(self) -> np.ndarray:
        """Each item's sum, in float64."""
        sums = np.zeros(len(self))
        filled = self.lengths > 0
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
        """What this example adds to each stored column, as in `Corpus.columns`."""
        return Corpus.from_examples([self]).columns()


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
        """A corpus held in memory. There must be at least one example."""
        examples = list(examples)
        lengths = [len(example) for example in examples]
        tokens = {
            name: _join_tokens(f"tokens/{name}", parts, lengths)
            for name, parts in _by_field([example.tokens for example in examples]).items()
        }
        sequences: dict[str, Any] = {}
        for name, parts in _by_field([example.static for example in examples]).items():
            sequences[name] = _join(f"sequences/{name}", [np.asarray(part)[None] for part in parts])
        for name, parts in _by_field([example.ragged for example in examples]).items():
            offsets = offsets_of([len(part) for part in parts])
            sequences[name] = Ragged(_join(f"sequences/{name}", parts), offsets)
        texts = {
            name: Ragged.of_texts(parts)
            for name, parts in _by_field([example.texts for example in examples]).items()
        }
        return cls(offsets_of(lengths), tokens, sequences, texts)

    @classmethod
    def concatenate(cls, corpora: Sequence["Corpus"]) -> "Corpus":
        if len(corpora) == 1:
            return corpora[0]
        writer = ColumnWriter(BytesIO)
        for corpus in corpora:
            writer.append(corpus.columns())
        return cls.from_columns(
            {path: np.concatenate(list(column.blocks())) for path, column in writer.items()}
        )

    def columns(self) -> dict[str, np.ndarray]:
        """What this corpus adds to each stored column. Columns named `offsets` get lengths."""
        columns = {"offsets": self.lengths}
        for kind in ("tokens", "sequences", "texts"):
            for name, values in getattr(self, kind).items():
                path = f"{kind}/{name}"
                if isinstance(values, Ragged):
                    columns[f"{path}/values"] = values.values
                    columns[f"{path}/offsets"] = values.lengths
                elif isinstance(values, Stacked):
                    columns[f"{path}/frames"] = values.frames
                    columns[f"{path}/offsets"] = np.diff(values.offsets)
                    columns[f"{path}/count"] = np.full(len(self), values.count, np.int32)
                else:
                    columns[path] = values
        return columns

    def as_example(self) -> Example:
        """The example of a corpus that has only one sequence."""
        example = Example({**self.tokens}, texts={name: self.text(name, 0) for name in self.texts})
        for name, values in self.tokens.items():
            if isinstance(values, Ragged):
                example.tokens[name] = np.split(values.values, values.offsets[1:-1])
        for name, values in self.sequences.items():
            fields = example.ragged if isinstance(values, Ragged) else example.static
            fields[name] = values[0]
        return example

    def merged(self, other: "Corpus") -> "Corpus":
        """These sequences, with the fields that the other corpus has for them too."""
        return Corpus(
            self.offsets,
            self.tokens | other.tokens,
            self.sequences | other.sequences,
            self.texts | other.texts,
        )

    def truncated(self, length: int) -> "Corpus":
        """A copy with only the first tokens of each sequence."""
        kept = np.arange(self.size) - self.offsets[:-1].repeat(self.lengths) < length
        tokens = {
            name: values.select(kept) if isinstance(values, Ragged) else values[kept]
            for name, values in self.tokens.items()
        }
        return replace(self, offsets=offsets_of(self.lengths.clip(max=length)), tokens=tokens)

    def select(self, mask: np.ndarray) -> "Corpus":
        """A copy of the sequences at which `mask` is true."""

        def chosen(fields: dict[str, Any], kept: np.ndarray) -> dict[str, Any]:
            return {
                name: values.select(kept) if isinstance(values, Ragged | Stacked) else values[kept]
                for name, values in fields.items()
            }

        texts = {name: Ragged.of_texts(compress(self.all_texts(name), mask)) for name in self.texts}
        tokens = chosen(self.tokens, mask.repeat(self.lengths))
        return Corpus(offsets_of(self.lengths[mask]), tokens, chosen(self.sequences, mask), texts)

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
        if "id" in self.texts:
            return self.text("id", sequence)
        return f"piece {sequence} of joined text"

    def all_texts(self, name: str) -> list[str]:
        return [self.text(name, sequence) for sequence in range(len(self))]

    def by_sequence(self, per_token: np.ndarray) -> Ragged:
        """Group an array with one entry for each of the corpus's tokens."""
        return Ragged(per_token, self.offsets)

    def per_sequence(self, compute: Callable[["Corpus"], np.ndarray]) -> np.ndarray:
        """What `compute` gives for each sequence. It may take them to lie end to end."""
        return compute(self)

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


def _by_field(examples: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    for fields in examples:
        _require_same_fields(examples[0], fields)
    return {name: [fields[name] for fields in examples] for name in examples[0]}


def _join(path: str, arrays: Sequence[np.ndarray]) -> np.ndarray:
    for array in arrays:
        _require_same_type(path, arrays[0], array)
    return np.concatenate(arrays)


def _join_tokens(path: str, parts: list[Any], lengths: list[int]) -> np.ndarray | Ragged | Stacked:
    for part, length in zip(parts, lengths, strict=True):
        if len(part) != length:
            raise ValueError(f"The field {path} has {len(part)} entries, not {length}.")
    if isinstance(parts[0], list):
        values = _join(path, [np.concatenate(part) for part in parts])
        return Ragged(values, offsets_of([len(item) for part in parts for item in part]))
    if isinstance(parts[0], Stacked):
        frames = _join(path, [part.frames for part in parts])
        steps = np.concatenate([np.diff(part.offsets) for part in parts])
        return Stacked(frames, offsets_of(steps), parts[0].count)
    return _join(path, parts)


def _require_same_fields(first: Mapping[str, Any], other: Mapping[str, Any]) -> None:
    if first.keys() != other.keys():
        raise ValueError(f"Examples differ in {sorted(first.keys() ^ other.keys())}.")


def _require_same_type(path: str, first: "np.ndarray | Column", other: np.ndarray) -> None:
    if first.dtype != other.dtype or first.shape[1:] != other.shape[1:]:
        raise ValueError(
            f"{path} is {other.dtype}{other.shape[1:]} in one example "
            f"and {first.dtype}{first.shape[1:]} in another."
        )


class Column:
    """An array that is appended to, then read back in blocks."""

    def __init__(self, file: IO[bytes], like: np.ndarray) -> None:
        self.file = file
        self.dtype = like.dtype
        self.entry = like.shape[1:]
        self.count = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.count, *self.entry)

    def append(self, array: np.ndarray) -> None:
        self.file.write(array.tobytes())
        self.count += len(array)

    def remove_last(self) -> None:
        self.file.seek(-self.dtype.itemsize * math.prod(self.entry), SEEK_CUR)
        self.count -= 1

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
        _require_same_fields(self._columns, arrays)
        for path, array in arrays.items():
            column = self._columns[path]
            _require_same_type(path, column, array)
            if path in self._ends and len(array):
                array = self._ends[path] + array.cumsum()
                self._ends[path] = int(array[-1])
            column.append(array)

    def extend_last(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Add the tokens of one sequence to the sequence before it."""
        self._columns["offsets"].remove_last()
        self.append(
            {
                path: array[:0] if path.startswith(("sequences/", "texts/")) else array
                for path, array in arrays.items()
            }
        )

    def items(self) -> list[tuple[str, Column]]:
        return sorted(self._columns.items())
