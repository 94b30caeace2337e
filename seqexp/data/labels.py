"""Labels: which spellings are one label, and the training split's as classes and as numbers."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from seqexp.data.moments import moments
from seqexp.errors import some

Key = str | float

LONGEST_NUMBER = 1e15
"""A longer run of digits is a code, which a float would round into its neighbours."""

Label = str | float

UNSEEN = -1
"""The class of a label that the training split lacks."""
UNLABELLED = -2

_MOST_FRACTIONS = 50
"""More distinct numbers than this are a measurement, unless all are whole."""


@lru_cache(maxsize=4096)
def key_of(label: str) -> Key:
    """The same for "Low" and "low". For "2" and "2.0" it is their number."""
    label = unicodedata.normalize("NFKC", label)
    with suppress(ValueError):
        if abs(number := float(label)) < LONGEST_NUMBER and "_" not in label:
            return number
    return " ".join(label.casefold().split())


def code_of(label: str) -> Key:
    """As `key_of`, but "042" is not "42", nor "250.10" "250.1", since they may be codes."""
    key = key_of(label)
    plain = isinstance(key, str) or label in (repr(key), repr(key).removesuffix(".0"))
    return key if plain else label


def rank_of(label: str, order: Sequence[str] | None) -> float | None:
    """Its place in `order`, from 1, or without an order its own number. None if it has none."""
    key = key_of(label)
    if order is None:
        return key if isinstance(key, float) else None
    keys = list(map(key_of, order))
    return keys.index(key) + 1.0 if key in keys else None


def tally(
    labels: Iterable[str], notes: Counter[str], match: Callable[[str], Key] = key_of
) -> dict[str, int]:
    """Each label's count, under its commonest spelling. Numbers come first, in rising order."""
    spellings: dict[Key, Counter[str]] = defaultdict(Counter)
    for label in labels:
        spellings[match(label)][label] += 1
    counts = {}
    for key in sorted(spellings, key=lambda key: (isinstance(key, str), key)):
        found = spellings[key]
        usual = max(sorted(found), key=found.__getitem__)
        name = repr(key).removesuffix(".0") if isinstance(key, float) else usual
        notes[f"other spellings of the label {name!r} merged"] += found.total() - found[usual]
        counts[name] = found.total()
    return counts


def given(labels: np.ndarray) -> np.ndarray:
    """Where numbers or texts are not missing."""
    return ~np.isnan(labels) if labels.dtype.kind == "f" else labels != ""


def distinct(labels: np.ndarray) -> list[Label]:
    """The different labels, however each is spelled, without the missing."""
    spellings = dict.fromkeys(labels[given(labels)].tolist())
    return list({key_of(str(label)): label for label in spellings}.values())


@dataclass(frozen=True)
class Labels:
    """`classes` is empty for a measurement. `scale`, a mean and a deviation, is None for words."""

    classes: list[str]
    counts: list[int]
    scale: list[float] | None

    @classmethod
    def fit(cls, arrays: Callable[[], Iterable[np.ndarray]], notes: Counter[str]) -> "Labels":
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
