"""A dictionary-encoded column, so that each distinct value is handled once."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqexp.data.vocabulary import Vocabulary


def object_array(items: Collection[Any]) -> np.ndarray:
    """(N,) Python objects. `np.array` would make further axes of items that are sequences."""
    return np.fromiter(items, object, len(items))


@dataclass(frozen=True)
class Categorical:
    """Entry i is `values[codes[i]]`. The values are distinct, and some may not occur."""

    values: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, entries: Iterable[Any]) -> "Categorical":
        """Floats come out sorted, and other values in order of first appearance."""
        if isinstance(entries, Categorical):
            return entries
        if isinstance(entries, np.ndarray) and entries.dtype.kind == "f":
            return cls(*np.unique(entries, return_inverse=True))
        entries = entries.tolist() if isinstance(entries, np.ndarray) else list(entries)
        values = dict.fromkeys(entries)
        if len(values) == len(entries):
            return cls(object_array(entries), np.arange(len(entries), dtype=np.int32))
        code_of = {value: code for code, value in enumerate(values)}
        return cls(object_array(values), np.fromiter(map(code_of.get, entries), np.int32))

    @classmethod
    def full(cls, count: int, value: Any) -> "Categorical":
        return cls(object_array([value]), np.zeros(count, np.int8))

    def __len__(self) -> int:
        return len(self.codes)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.to_numpy().tolist())

    def __getitem__(self, rows: np.ndarray | slice) -> "Categorical":
        """Where there are fewer rows than values, the values that do not occur are dropped."""
        codes = self.codes[rows]
        if len(self.values) <= len(codes):
            return Categorical(self.values, codes)
        used, codes = np.unique(codes, return_inverse=True)
        return Categorical(self.values[used], codes.astype(np.int32))

    def map(self, function: Callable[[Any], Any]) -> "Categorical":
        """Apply a function to each value. Values that come out alike are merged."""
        before = self.values.tolist()
        after = list(map(function, before))
        if after == before:
            return self
        merged = Categorical.of(after)
        return Categorical(merged.values, merged.codes[self.codes])

    def apply(self, function: Callable[[Any], Any], dtype: type) -> np.ndarray:
        """The function's result for each entry."""
        return np.fromiter(map(function, self.values.tolist()), dtype, len(self.values))[self.codes]

    def to_numpy(self) -> np.ndarray:
        return self.values[self.codes]

    def counts(self) -> Counter[Any]:
        counts = np.bincount(self.codes, minlength=len(self.values))
        used = counts > 0
        return Counter(dict(zip(self.values[used].tolist(), counts[used].tolist(), strict=True)))

    def encode(self, vocabulary: Vocabulary, notes: Counter[str], noun: str) -> np.ndarray:
        """As `Vocabulary.encode`."""
        return vocabulary.with_unknown(vocabulary.look_up(self.values)[self.codes], notes, noun)
