"""Documents' labels: which spellings are one label, and whether the labels have an order."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache

Key = str | float

LONGEST_NUMBER = 1e15
"""A longer run of digits is a code, which a float would round into its neighbours."""


@lru_cache(maxsize=4096)
def key_of(label: str) -> Key:
    """The same for "Low" and "low". For "2" and "2.0" it is their number."""
    label = unicodedata.normalize("NFKC", label)
    with suppress(ValueError):
        if abs(number := float(label)) < LONGEST_NUMBER and "_" not in label:
            return number
    return " ".join(label.casefold().split())


def rank_of(label: str, order: Sequence[str] | None) -> float | None:
    """Its place in `order`, from 1, or without an order its own number. None if it has none."""
    key = key_of(label)
    if order is None:
        return key if isinstance(key, float) else None
    keys = list(map(key_of, order))
    return keys.index(key) + 1.0 if key in keys else None


def tally(labels: Iterable[str], notes: Counter[str]) -> dict[str, int]:
    """Each label's count, under its commonest spelling. Numbers come first, in rising order."""
    spellings: dict[Key, Counter[str]] = defaultdict(Counter)
    for label in labels:
        spellings[key_of(label)][label] += 1
    counts = {}
    for key in sorted(spellings, key=lambda key: (isinstance(key, str), key)):
        found = spellings[key]
        usual = max(sorted(found), key=found.__getitem__)
        name = repr(key).removesuffix(".0") if isinstance(key, float) else usual
        notes[f"other spellings of the label {name!r} merged"] += found.total() - found[usual]
        counts[name] = found.total()
    return counts
