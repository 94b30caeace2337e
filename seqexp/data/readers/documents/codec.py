"""Documents to sentences of word ids, with their paragraphs and a label."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import regex
import sentencex

from seqexp.data.codec import Codec
from seqexp.data.corpus import Example
from seqexp.data.kinds import Sentences, Target
from seqexp.data.labels import UNSEEN, Key, code_of, key_of, rank_of
from seqexp.data.record import Record
from seqexp.data.targets import Class
from seqexp.data.vocabulary import Vocabulary
from seqexp.errors import SeqexpError, some

Breaks = Literal["line", "blank_line", "none"]
"""What ends a paragraph."""

# As in GloVe's vocabularies, "isn't" is "is" and "n't", and each punctuation mark is a word.
# Chinese and Japanese have no spaces to split at, so there a character is a word.
_PATTERN = r"""(?V1xi)
    n't\b | (?<=\w)'(?:s|m|d|re|ve|ll)\b
    | \d+(?:[.,:]\d+)+
    | (?=UNSPACED) \X
    | [\w--\p{Han}--\p{Hiragana}--\p{Katakana}--UNSPACED]+ (?!(?<=n)'t\b)
    | [\S--\p{Cf}]
    """
# Nor have Thai, Lao, Khmer, Burmese and their kin, where it is a letter with its marks.
_WORD = regex.compile(_PATTERN.replace("UNSPACED", r"\p{Line_Break=Complex_Context}"))
_OLDER_WORD = regex.compile(_PATTERN.replace("UNSPACED", r"[^\s\S]"))
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


@dataclass(frozen=True)
class Document:
    """`place` is its file and row, for messages. Input for prediction has no `label`."""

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

    Gives ragged `words` and a `paragraph` number for each token, and for each document its
    standardised `sizes`, its `label`, its `rank` (0 where there is none) and the text `reference`.
    """

    language: str
    lowercase: bool
    breaks: Breaks
    max_words: int
    symbols: list[str]
    has_paragraphs: bool
    size_mean: list[float]
    size_deviation: list[float]
    labels: list[str]
    """Those of the training split, in order of rank if they are `ordinal`."""
    counts: list[int]
    """The training documents with each label."""
    ordinal: bool
    order: list[str] | None
    cuts_unspaced: bool = False
    """Whether scripts such as Thai are cut into letters. An older run took each run as a word."""
    spellings: bool = False
    """Whether the text `words` has a line for each word, so that baselines need no vocabulary."""
    codes: bool = False
    """Whether training has labels such as both 042 and 42, which then are two classes."""

    input_kind = Sentences
    target_kinds = (Class,)
    encoding_packages = ("sentencex",)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.symbols)

    @cached_property
    def ranks(self) -> np.ndarray:
        """The number that each label stands for, if they are `ordinal`."""
        return np.array([rank_of(label, self.order) for label in self.labels], np.float64)

    def _key(self, label: str) -> Key:
        return (code_of if self.codes else key_of)(label)

    @cached_property
    def _label_ids(self) -> dict[Key, int]:
        return {self._key(label): index for index, label in enumerate(self.labels)}

    def declare_input(self) -> Sentences:
        words = self.symbols, self.vocabulary.unknown, self.lowercase
        return Sentences(*words, self.has_paragraphs, len(self.size_mean))

    def declare_target(self, kind: type[Target]) -> Class:
        ranks = self.ranks.tolist() if self.ordinal else None
        return Class(classes=self.labels, counts=self.counts, ranks=ranks)

    def describe(self) -> dict[str, int]:
        kind = "ordinal scores" if self.ordinal else "classes"
        return {"vocabulary": len(self.symbols)} | ({kind: len(self.labels)} if self.labels else {})

    def relabelled(self, fresh: Self) -> Self:
        """The words and the sizes' statistics stay. So does the head, if the labels are its own."""
        if (fresh.labels, fresh.ordinal, fresh.order) == (self.labels, self.ordinal, self.order):
            return self
        names = ("labels", "counts", "ordinal", "order", "codes")
        return replace(self, **{name: getattr(fresh, name) for name in names})

    def accept(self, value: Any) -> Document:
        if not isinstance(value, str):
            raise SeqexpError("Give a document as a str, or a file as a pathlib.Path.")
        return Document(value, None, "The document")

    def segment(self, document: Document) -> list[tuple[int, list[str]]]:
        """Each sentence's paragraph and words."""
        word = _WORD if self.cuts_unspaced else _OLDER_WORD
        found = list(sentences(document.text, self.breaks, self.language, word))
        if not found:
            raise SeqexpError(f"{document.place} has no text. Fill it in or remove it.")
        return [(p, [w.lower() for w in words]) for p, words in found] if self.lowercase else found

    def rank(self, document: Document) -> float:
        if not self.ordinal or document.label is None:
            return 0.0
        if (rank := rank_of(document.label, self.order)) is not None:
            return rank
        cause = f"is not in dataset.order ({some(self.order)})" if self.order else "is no number"
        raise SeqexpError(
            f"{document.place}: the label {document.label[:40]!r} {cause}, so it has no place "
            "among ordinal scores. Fix it, list all labels from low to high in "
            "dataset.order=[...], or make them classes with dataset.ordinal=false."
        )

    def encode(self, record: Record, notes: Counter[str]) -> Example:
        document: Document = record.data
        words: list[np.ndarray] = []
        paragraphs: list[int] = []
        segmented = self.segment(document)
        sizes = ((log_sizes(segmented) - self.size_mean) / self.size_deviation).astype(np.float32)
        for paragraph, sentence in segmented:
            ids = self.vocabulary.encode(sentence, notes, "words")
            pieces = math.ceil(len(ids) / self.max_words)
            notes["sentences divided by max_words, with no word lost"] += pieces > 1
            words += np.array_split(ids, pieces) if pieces > 1 else [ids]
            paragraphs += [paragraph] * pieces
        label, reference = UNSEEN, document.label or ""
        if document.label is not None and self.labels:
            label = self._label_ids.get(self._key(reference), UNSEEN)
            notes["labels unseen in training, scored as wrong and left out of the loss"] += (
                label == UNSEEN
            )
        texts = {"reference": reference if label == UNSEEN else self.labels[label]}
        if self.spellings:
            texts["words"] = "\n".join(word for _, sentence in segmented for word in sentence)
        return Example(
            tokens={"words": words, "paragraph": np.array(paragraphs, np.int32)},
            static={
                "sizes": sizes,
                "label": np.int32(label),
                "rank": np.float64(self.rank(document)),
            },
            texts=texts,
        )


def sentences(
    text: str, breaks: Breaks, language: str, word: regex.Pattern[str] = _WORD
) -> Iterator[tuple[int, list[str]]]:
    """Each sentence's paragraph, counted from 0, and its words. None is empty."""
    text = unicodedata.normalize("NFC", text).translate(_STRAIGHT_QUOTES)
    number = 0
    for paragraph in _paragraphs(text, breaks):
        segmented = map(word.findall, sentencex.segment(language, " ".join(paragraph.split())))
        if found := list(filter(None, segmented)):
            yield from ((number, words) for words in found)
            number += 1


def _paragraphs(text: str, breaks: Breaks) -> list[str]:
    if breaks == "none":
        return [text]
    lines = [line.strip() for line in text.splitlines()]
    return lines if breaks == "line" else "\n".join(lines).split("\n\n")
