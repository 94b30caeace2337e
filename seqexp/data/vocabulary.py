"""Symbols and their ids."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from seqexp.errors import SeqexpError

UNKNOWN = "<unk>"


class Vocabulary:
    """Ids follow the order of `symbols`, which must include `UNKNOWN`."""

    def __init__(self, symbols: Sequence[str]) -> None:
        self.symbols = symbols
        self.ids = {symbol: index for index, symbol in enumerate(symbols)}
        self.unknown = self.ids[UNKNOWN]

    def __len__(self) -> int:
        return len(self.symbols)

    def encode(self, symbols: Sequence[str], notes: Counter[str], noun: str) -> np.ndarray:
        """The int32 ids. Symbols without one become `UNKNOWN`, and are counted as `noun`."""
        ids = [self.ids.get(symbol, -1) for symbol in symbols]
        if -1 in ids:
            notes[f"{noun} outside the vocabulary"] += ids.count(-1)
            ids = [self.unknown if index < 0 else index for index in ids]
        return np.array(ids, np.int32)

    def look_up(self, symbols: Iterable[str]) -> np.ndarray:
        """The int32 ids, with -1 for symbols that have none. `with_unknown` replaces those."""
        return np.fromiter(map(self.ids.get, symbols, repeat(-1)), np.int32)

    def with_unknown(self, ids: np.ndarray, notes: Counter[str], noun: str) -> np.ndarray:
        """In place, each -1 becomes the id of `UNKNOWN`, and is counted as `noun`."""
        missing = ids < 0
        if missing.any():
            notes[f"{noun} outside the vocabulary"] += int(missing.sum())
            ids[missing] = self.unknown
        return ids

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self.symbols[index] for index in ids]


@dataclass(frozen=True)
class UnknownLimit:
    """How much of a split may be `UNKNOWN`, before a score says nothing about its text.

    Attributes:
        advice: The settings under which a new run would know more of it.
        fewest: A split with fewer tokens is not judged.
    """

    advice: str
    share: float = 0.75
    fewest: int = 100

    def check(self, place: str, unknown: int, total: int, is_fitted_here: bool) -> None:
        if total < self.fewest or unknown <= self.share * total:
            return
        fix = "Give more training text, or set"
        if not is_fitted_here:
            fix = "The vocabulary is the earlier run's. Train a new run on such text, or one with"
        raise SeqexpError(
            f"{unknown / total:.0%} of {place} is outside the vocabulary and would be read as "
            f"{UNKNOWN}, so a score would say nothing about that text. {fix} {self.advice}."
        )


def rank_symbols(
    counts: Counter[str],
    reserved: Sequence[str] = (),
    min_count: int = 1,
    max_size: int | None = None,
) -> list[str]:
    """`reserved`, then `UNKNOWN`, then the other symbols by falling count and by spelling."""
    fixed = [*reserved, UNKNOWN]
    kept = sorted(s for s, count in counts.items() if count >= min_count and s not in fixed)
    kept.sort(key=counts.__getitem__, reverse=True)
    if max_size is not None:
        kept = kept[: max(0, max_size - len(fixed))]
    return fixed + kept


def covering_count(counts: Counter[str], share: float = 0.98) -> int:
    """The highest `min_count` that keeps this share of the text.

    It is 2 at least, so that the words which occur once train `UNKNOWN`.
    """
    falling = np.sort(np.fromiter(counts.values(), np.int64))[::-1]
    return max(2, int(falling[np.searchsorted(falling.cumsum(), share * falling.sum())]))


def tokenize(line: str, unit: str) -> list[str]:
    """The line's words, or its characters with one space between words."""
    words = line.split()
    return words if unit == "word" else list(" ".join(words))


def unit_for(texts: Iterable[str]) -> str:
    """Words if most texts have several, and otherwise characters."""
    several = Counter(len(text.split()) > 1 for text in texts)
    return "word" if several[True] > several[False] else "char"
