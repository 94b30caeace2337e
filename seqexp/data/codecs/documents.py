"""Documents to sentences of word ids, with their paragraphs and a label."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from seqexp.data.codec import Codec, Record
from seqexp.data.corpus import Example
from seqexp.data.labels import Key, key_of, rank_of
from seqexp.data.segmentation import Breaks, sentences
from seqexp.data.vocabulary import Vocabulary
from seqexp.errors import SeqexpError, some

UNSEEN = -1
"""The label of a document that has none, or one that the training split lacks."""


@dataclass(frozen=True)
class Document:
    """`place` is its file and row, for messages. Input for prediction has no `label`."""

    text: str
    label: str | None
    place: str


def log_sizes(spelled: list[tuple[int, list[str]]]) -> np.ndarray:
    """The logarithms of a document's word count and of its mean sentence length."""
    count = sum(len(words) for _, words in spelled)
    return np.log([count, count / len(spelled)])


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

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.symbols)

    @cached_property
    def ranks(self) -> np.ndarray:
        """The number that each label stands for, if they are `ordinal`."""
        return np.array([rank_of(label, self.order) for label in self.labels], np.float64)

    @cached_property
    def _label_ids(self) -> dict[Key, int]:
        return {key_of(label): index for index, label in enumerate(self.labels)}

    def describe(self) -> dict[str, int]:
        kind = "ordinal scores" if self.ordinal else "classes"
        return {"vocabulary": len(self.symbols), kind: len(self.labels)}

    def relabelled(self, fresh: Self) -> Self:
        """The words and the sizes' statistics stay. So does the head, if the labels are its own."""
        if (fresh.labels, fresh.ordinal, fresh.order) == (self.labels, self.ordinal, self.order):
            return self
        return replace(
            self, labels=fresh.labels, counts=fresh.counts, ordinal=fresh.ordinal, order=fresh.order
        )

    def accept(self, value: Any) -> Document:
        if not isinstance(value, str):
            raise SeqexpError("Give a document as a str, or a file as a pathlib.Path.")
        return Document(value, None, "The document")

    def spell(self, document: Document) -> list[tuple[int, list[str]]]:
        """Each sentence's paragraph and words."""
        found = list(sentences(document.text, self.breaks, self.language))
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
            "among ordinal scores. Mend it, list all labels from low to high in "
            "dataset.order=[...], or make them classes with dataset.ordinal=false."
        )

    def encode(self, record: Record, notes: Counter[str]) -> Example:
        document: Document = record.data
        words: list[np.ndarray] = []
        paragraphs: list[int] = []
        spelled = self.spell(document)
        sizes = ((log_sizes(spelled) - self.size_mean) / self.size_deviation).astype(np.float32)
        for paragraph, sentence in spelled:
            ids = self.vocabulary.encode(sentence, notes, "words")
            pieces = math.ceil(len(ids) / self.max_words)
            notes["sentences divided by max_words, with no word lost"] += pieces > 1
            words += np.array_split(ids, pieces) if pieces > 1 else [ids]
            paragraphs += [paragraph] * pieces
        label, reference = UNSEEN, document.label or ""
        if document.label is not None:
            label = self._label_ids.get(key_of(reference), UNSEEN)
            notes["labels unseen in training, scored as wrong and left out of the loss"] += (
                label == UNSEEN
            )
        return Example(
            tokens={"words": words, "paragraph": np.array(paragraphs, np.int32)},
            static={
                "sizes": sizes,
                "label": np.int32(label),
                "rank": np.float64(self.rank(document)),
            },
            texts={"reference": reference if label == UNSEEN else self.labels[label]},
        )
