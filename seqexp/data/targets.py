"""The training split's labels, read both as classes and as numbers."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqexp.data.labels import Key, key_of, tally
from seqexp.data.moments import moments
from seqexp.data.series import given
from seqexp.errors import some

UNSEEN = -1
"""The class of a label that the training split lacks."""
UNLABELLED = -2

_MOST_FRACTIONS = 50
"""More distinct numbers than this are a measurement, unless all are whole."""


@dataclass(frozen=True)
class Target:
    """`classes` is empty for a measurement. `scale`, a mean and a deviation, is None for words."""

    classes: list[str]
    counts: list[int]
    scale: list[float] | None

    @classmethod
    def fit(cls, arrays: Callable[[], Iterable[np.ndarray]], notes: Counter[str]) -> "Target":
        """`arrays()` gives numbers or texts, some of which may be missing."""
        found: Counter[str] = Counter()
        numeric, fractions = True, False
        for array in arrays():
            for label, count in Counter(array[given(array)].tolist()).items():
                key = key_of(str(label))
                numeric &= isinstance(key, float)
                fractions |= isinstance(key, float) and not key.is_integer()
                if not (numeric and fractions and len(found) > _MOST_FRACTIONS):
                    found[str(label)] += count
        scale = None
        if found and numeric:
            numbers = (cls.numbers(array[given(array)])[:, None] for array in arrays())
            scale = [part for (part,) in moments(numbers)]
        measured = numeric and fractions and len(found) > _MOST_FRACTIONS
        counts = {} if measured else tally(found.elements(), notes)
        return cls(list(counts), list(counts.values()), scale)

    @property
    def exists(self) -> bool:
        return bool(self.classes or self.scale)

    @cached_property
    def _ids(self) -> dict[Key, int]:
        return {key_of(name): index for index, name in enumerate(self.classes)}

    def ids(self, labels: np.ndarray) -> np.ndarray:
        known = {x: self._ids.get(key_of(str(x)), UNSEEN) for x in set(labels.tolist())}
        ids = np.array([known.get(label, UNSEEN) for label in labels.tolist()], np.int32)
        ids[~given(labels)] = UNLABELLED
        return ids

    @staticmethod
    def numbers(labels: np.ndarray) -> np.ndarray:
        """NaN where a label is missing or is no number."""
        if labels.dtype.kind == "f":
            return labels
        return np.array([k if isinstance(k, float) else np.nan for k in map(key_of, labels)])

    def standardised(self, labels: np.ndarray) -> np.ndarray:
        assert self.scale is not None
        return (self.numbers(labels) - self.scale[0]) / self.scale[1]

    def words(self) -> str:
        """Some of the labels that are no numbers."""
        return some((repr(c[:40]) for c in self.classes if isinstance(key_of(c), str)), 3)

    def summary(self) -> str:
        if self.scale and not 0 < len(self.classes) <= 10:
            return f"numbers with mean {self.scale[0]:.4g} and deviation {self.scale[1]:.4g}"
        ranked = Counter(dict(zip(self.classes, self.counts, strict=True))).most_common()
        return some(f"{name[:40]} ({count / sum(self.counts):.1%})" for name, count in ranked)
