"""Documents to sentences of word ids, with their paragraphs."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import regex
import sentencex

from seqexp.data.codec import Codec
from seqexp.data.corpus import Corpus, Example
from seqexp.data.kinds import Sentences
from seqexp.data.record import Record
from seqexp.data.targets import Class
from seqexp.data.vocabulary import UnknownLimit, Vocabulary
from seqexp.errors import SeqexpError

Breaks = Literal["line", "blank_line", "none"]
"""What ends a paragraph."""

# As in GloVe's vocabularies, "isn't" is "is" and "n't", and each punctuation mark is a word.
# Chinese and Japanese have no spaces to split at, so there a character is a word. Nor have Thai,
# Lao, Khmer and Burmese, where it is a letter with its marks.
WORD_PATTERN = r"""(?V1xi)
    n't\b | (?<=\w)'(?:s|m|d|re|ve|ll)\b
    | \d+(?:[.,:]\d+)+
    | (?=\p{Line_Break=Complex_Context}) \X
    | [\w--\p{Han}--\p{Hiragana}--\p{Katakana}--\p{Line_Break=Complex_Context}]+ (?!(?<=n)'t\b)
    | [\S--\p{Cf}]
    """
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


@dataclass(frozen=True)
class Document:
    """A record's data for `Documents`.

    Attributes:
        label: The same as the record's. Input for prediction has none.
        place: Its file and row, for messages.
    """

    text: str
    label: str | None
    place: str


def log_sizes(segmented: list[tuple[int, list[str]]]) -> np.ndarray:
    """The logarithms of a document's word count and of its mean sentence length."""
    count = sum(len(words) for _, words in segmented)
    return np.log([count, count / len(segmented)])


@dataclass(frozen=True, kw_only=True)
class DocumentCodec(Codec):
    """A token is a sentence.

    Gives the ragged `words` and a `paragraph` number for each token, and for each document its
    standardised `sizes` and the text `words`, with a line for each.
    """

    language: str
    lowercase: bool
    breaks: Breaks
    word_pattern: str
    """What a word is, for the `regex` package."""
    max_words: int
    symbols: list[str]
    has_paragraphs: bool
    size_mean: list[float]
    size_deviation: list[float]

    input_kind = Sentences
    encoding_packages = ("sentencex",)
    unknown_limit = UnknownLimit("dataset.min_count=1 and no dataset.max_vocabulary")

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.symbols)

    def declare_input(self) -> Sentences:
        unknown = self.vocabulary.unknown
        sizes = len(self.size_mean)
        return Sentences(self.symbols, unknown, self.lowercase, self.has_paragraphs, sizes)

    def unknown_in(self, corpus: Corpus) -> np.ndarray:
        return corpus.tokens["words"].values == self.vocabulary.unknown

    def describe(self) -> dict[str, int]:
        figures = {"vocabulary": len(self.symbols)}
        if isinstance(self.label_target, Class):
            kind = "classes" if self.label_target.ranks is None else "ordinal scores"
            figures[kind] = len(self.label_target.classes)
        return figures

    def accept(self, value: Any) -> Document:
        if not isinstance(value, str):
            raise SeqexpError("Give a document as a str, or a file as a pathlib.Path.")
        return Document(value, None, "The document")

    def segment(self, document: Document) -> list[tuple[int, list[str]]]:
        """Each sentence's paragraph and words."""
        found = list(sentences(document.text, self.breaks, self.language, self.word_pattern))
        if not found:
            raise SeqexpError(f"{document.place} has no text. Fill it in or remove it.")
        return [(p, [w.lower() for w in words]) for p, words in found] if self.lowercase else found

    def encode(self, record: Record, notes: Counter[str]) -> Example:
        words: list[np.ndarray] = []
        paragraphs: list[int] = []
        segmented = self.segment(record.data)
        sizes = ((log_sizes(segmented) - self.size_mean) / self.size_deviation).astype(np.float32)
        for paragraph, sentence in segmented:
            ids = self.vocabulary.encode(sentence, notes, "words")
            pieces = math.ceil(len(ids) / self.max_words)
            notes["sentences divided by max_words, with no word lost"] += pieces > 1
            words += np.array_split(ids, pieces) if pieces > 1 else [ids]
            paragraphs += [paragraph] * pieces
        return Example(
            tokens={"words": words, "paragraph": np.array(paragraphs, np.int32)},
            static={"sizes": sizes},
            texts={"words": "\n".join(word for _, sentence in segmented for word in sentence)},
        )


def sentences(
    text: str, breaks: Breaks, language: str, word_pattern: str = WORD_PATTERN
) -> Iterator[tuple[int, list[str]]]:
    """Each sentence's paragraph, counted from 0, and its words. None is empty."""
    text = unicodedata.normalize("NFC", text).translate(_STRAIGHT_QUOTES)
    word = regex.compile(word_pattern)
    number = 0
    for paragraph in _paragraphs(text, breaks):
        segmented = map(word.findall, sentencex.segment(language, " ".join(paragraph.split())))
        found = list(filter(None, segmented))
        if found:
            yield from ((number, words) for words in found)
            number += 1


def _paragraphs(text: str, breaks: Breaks) -> list[str]:
    if breaks == "none":
        return [text]
    lines = [line.strip() for line in text.splitlines()]
    return lines if breaks == "line" else "\n".join(lines).split("\n\n")
