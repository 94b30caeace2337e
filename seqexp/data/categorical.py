"""A dictionary-encoded column, so that each distinct value is handled once."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqexp.data.vocabulary import Vocabulary


@dataclass(frozen=True)
class Categorical:
    """Entry i is `values[codes[i]]`. The values are distinct, and some may not occur."""

    values: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, entries: "Sequence[Any] | np.ndarray | Categorical") -> "Categorical":
        if isinstance(entries, Categorical):
            return entries
        if isinstance(entries, np.ndarray):
            if entries.dtype.kind == "f":
                return cls(*np.unique(entries, return_inverse=True))
            entries = entries.tolist()
        numbers: dict[Any, int] = {}
        codes = [numbers.setdefault(entry, len(numbers)) for entry in entries]
        return cls(np.fromiter(numbers, object, len(numbers)), np.array(codes, np.int32))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: np.ndarray | slice) -> "Categorical":
        """Where there are fewer rows than values, the values that do not occur are dropped."""
        codes = self.codes[rows]
        if len(self.values) <= len(codes):
            return Categorical(self.values, codes)
        used, codes = np.unique(codes, return_inverse=True)
        return Categorical(self.values[used], codes.astype(np.int32))

    def map(self, function: Callable[[Any], Any]) -> "Categorical":
        """Values that come out alike are merged."""
        before = self.values.tolist()
        if (after := list(map(function, before))) == before:
            return self
        merged = Categorical.of(after)
        return Categorical(merged.values, merged.codes[self.codes])

    def entries(self) -> np.ndarray:
        return self.values[self.codes]

    def counts(self) -> Counter[Any]:
        counts = np.bincount(self.codes, minlength=len(self.values))
        return Counter(
            dict(zip(self.values[counts > 0].tolist(), counts[counts > 0].tolist(), strict=True))
        )

    def ids(self, vocabulary: Vocabulary, notes: Counter[str], noun: str) -> np.ndarray:
        """As `Vocabulary.encode`."""
        ids = np.array([vocabulary.ids.get(value, -1) for value in self.values], np.int32)
        ids = ids[self.codes]
        if (unknown := ids < 0).any():
            notes[f"{noun} outside the vocabulary"] += int(unknown.sum())
            ids[unknown] = vocabulary.unknown
        return ids
