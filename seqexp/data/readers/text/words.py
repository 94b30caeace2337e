"""Words or characters to ids, as the input for a target that comes from labels."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from seqexp.data.codec import Codec
from seqexp.data.corpus import Corpus, Example
from seqexp.data.kinds import Words
from seqexp.data.record import Record
from seqexp.data.vocabulary import UnknownLimit, Vocabulary, rank_symbols, tokenize
from seqexp.errors import SeqexpError

_LONGEST_SPELLING = 32
"""Of a longer word, such as a link, only the two ends are spelled."""


@dataclass(frozen=True, kw_only=True)
class WordCodec(Codec):
    """A record's data is a text, or a list of its tokens.

    Gives `inputs` (T,), the text `words`, and for words their ragged `characters`. Spellings keep
    their letter case even under `lowercase`.
    """

    unit: str
    lowercase: bool
    symbols: list[str]
    frequencies: list[int]
    letters: list[str]

    input_kind = Words
    unknown_limit = UnknownLimit("a lower dataset.min_count and no dataset.max_vocabulary")

    @classmethod
    def fit(
        cls,
        train: Iterable[Record],
        unit: str,
        lowercase: bool,
        min_count: int,
        max_vocabulary: int | None,
    ) -> Self:
        spellings = Counter(token for record in train for token in _tokens(record.data, unit))
        counts: Counter[str] = Counter()
        letters: Counter[str] = Counter()
        for token, count in spellings.items():
            counts[token.lower() if lowercase else token] += count
            letters.update(dict.fromkeys(token, count))
        symbols = rank_symbols(counts, (), min_count, max_vocabulary)
        return cls(
            unit=unit,
            lowercase=lowercase,
            symbols=symbols,
            frequencies=[counts[symbol] for symbol in symbols],
            letters=rank_symbols(letters, (), min_count=2) if unit == "word" else [],
        )

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.symbols)

    @cached_property
    def alphabet(self) -> Vocabulary:
        return Vocabulary(self.letters)

    def declare_input(self) -> Words:
        unknown = self.vocabulary.unknown
        return Words(self.symbols, unknown, self.lowercase, len(self.letters), self.frequencies)

    def unknown_in(self, corpus: Corpus) -> np.ndarray:
        """A model can read a new word from its spelling, if it knows the letters."""
        if "characters" in corpus.tokens:
            return corpus.tokens["characters"].values == self.alphabet.unknown
        return corpus.tokens["inputs"] == self.vocabulary.unknown

    def describe(self) -> dict[str, int]:
        return {f"{self.unit} vocabulary": len(self.symbols)}

    def encode(self, record: Record, notes: Counter[str]) -> Example:
        words = _tokens(record.data, self.unit)
        folded = [word.lower() for word in words] if self.lowercase else words
        tokens: dict[str, Any] = {"inputs": self.vocabulary.encode(folded, notes, "tokens")}
        if self.letters:
            tokens["characters"] = list(map(self._spelling, words))
        return Example(tokens, texts={"words": "\n".join(words)})

    def _spelling(self, word: str) -> np.ndarray:
        half = _LONGEST_SPELLING // 2
        return self.alphabet.encode(word[:half] + word[half:][-half:], Counter(), "characters")

    def accept(self, value: Any) -> Any:
        listed = isinstance(value, list | tuple) and all(isinstance(w, str) and w for w in value)
        if not (isinstance(value, str) or listed):
            raise SeqexpError("Give a text as a str or a list of its tokens, or a file as a Path.")
        return value


def _tokens(data: Any, unit: str) -> list[str]:
    tokens = tokenize(unicodedata.normalize("NFC", data), unit) if isinstance(data, str) else data
    return [unicodedata.normalize("NFC", token).replace("\n", " ") for token in tokens]
