"""Which spellings count as one label, and the training labels as classes or as numbers."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from seqexp.data.categorical import Categorical
from seqexp.data.moments import moments
from seqexp.errors import SeqexpError, some

Key = str | float

LONGEST_NUMBER = 1e15
"""A longer run of digits is a code, which a float would round into its neighbours."""

Label = str | float
LabelColumn = np.ndarray | Categorical
"""Numbers, of which NaN is missing, or texts, of which "" is."""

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
    for label, count in Counter(labels).items():
        spellings[match(label)][label] += count
    counts = {}
    for key in sorted(spellings, key=lambda key: (isinstance(key, str), key)):
        found = spellings[key]
        usual = max(sorted(found), key=found.__getitem__)
        name = repr(key).removesuffix(".0") if isinstance(key, float) else usual
        notes[f"other spellings of the label {name!r} merged"] += found.total() - found[usual]
        counts[name] = found.total()
    return counts


def withheld_labels(files: Mapping[Any, tuple[str, set[bool]]]) -> SeqexpError | None:
    """The error for a file whose labels are all -1, as GLUE writes those that it keeps secret.

    Args:
        files: For each file, its split and the set of `label == -1` over its labels.
    """
    trained = [are for split, are in files.values() if split == "train"]
    if trained and not any(map(any, trained)):
        for path in (path for path, (_, are) in files.items() if are == {True}):
            return SeqexpError(
                f"Every label in {path} is -1, and none in training is, so its labels are "
                "withheld and it cannot be scored. Keep it in another folder, and give it to the "
                "predict command. A split is then held out of the training data."
            )
    return None


def given(labels: LabelColumn) -> np.ndarray:
    """A mask that is true where a number or a text is not missing."""
    if isinstance(labels, Categorical):
        return given(labels.values)[labels.codes]
    return ~np.isnan(labels) if labels.dtype.kind == "f" else labels != ""


@dataclass(frozen=True)
class Labels:
    """The training split's labels.

    Attributes:
        classes: Empty if the labels are a continuous measurement.
        scale: Their mean and standard deviation, or None if some are not numbers.
        codes: Whether training has labels such as both 042 and 42, which then are two classes.
    """

    classes: list[str]
    counts: list[int]
    scale: list[float] | None
    codes: bool = False

    @classmethod
    def fit(cls, columns: Sequence[LabelColumn], notes: Counter[str]) -> "Labels":
        found: Counter[str] = Counter()
        numeric, fractions, measured = True, False, False
        for column in columns:
            if measured and isinstance(column, np.ndarray) and column.dtype.kind == "f":
                column = column[np.abs(column) >= LONGEST_NUMBER]
            for label, count in Categorical.of(column[given(column)]).counts().items():
                key = key_of(str(label))
                numeric &= isinstance(key, float)
                fractions |= isinstance(key, float) and not key.is_integer()
                if not (measured := numeric and fractions and len(found) > _MOST_FRACTIONS):
                    found[str(label)] += count
        scale = None
        if found and numeric:
            scale = [part for (part,) in moments(cls.numbers(own)[:, None] for own in columns)]
        if numeric and fractions and len(found) > _MOST_FRACTIONS:
            return cls([], [], scale)
        codes = len(set(map(code_of, found))) > len(set(map(key_of, found)))
        counts = tally(found, notes, code_of if codes else key_of)
        return cls(list(counts), list(counts.values()), scale, codes)

    def stored(self) -> dict[str, Any]:
        return {name: own for name, own in asdict(self).items() if name != "codes" or own}

    @property
    def exists(self) -> bool:
        return bool(self.classes or self.scale)

    def _key(self, label: Label) -> Key:
        return (code_of if self.codes else key_of)(str(label))

    @cached_property
    def _ids(self) -> dict[Key, int]:
        return {self._key(name): index for index, name in enumerate(self.classes)}

    def ids(self, labels: LabelColumn) -> np.ndarray:
        ids = np.full(len(labels), UNSEEN, np.int32)
        if self.classes:
            coded = Categorical.of(labels)
            known = [self._ids.get(self._key(x), UNSEEN) for x in coded.values.tolist()]
            ids = np.array(known, np.int32)[coded.codes]
        ids[~given(labels)] = UNLABELLED
        return ids

    @classmethod
    def numbers(cls, labels: LabelColumn) -> np.ndarray:
        """NaN where a label is missing or is no number."""
        if isinstance(labels, Categorical):
            return cls.numbers(labels.values)[labels.codes]
        if labels.dtype.kind == "f":
            return labels
        return np.array([k if isinstance(k, float) else np.nan for k in map(key_of, labels)])

    def standardised(self, labels: LabelColumn) -> np.ndarray:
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
