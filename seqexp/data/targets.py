"""Targets that are fitted to records' `label` or `tags`, whatever their input is.

So any reader offers them by filling in those two. Each class names the fields that a head reads.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from seqexp.data.corpus import Corpus, Example
from seqexp.data.kinds import Target
from seqexp.data.labels import UNLABELLED, UNSEEN, Key, Labels, code_of, key_of, tally
from seqexp.data.limits import BOUNDED, MAGNITUDE
from seqexp.data.moments import moments
from seqexp.data.record import Record
from seqexp.data.sets import SEPARATORS, flags_in, items_of, listed, text_of
from seqexp.data.vocabulary import Vocabulary, rank_symbols, tokenize, unit_for
from seqexp.errors import SeqexpError, some

BOUNDARY = ""
"""Id 0 of a transcript: CTC's blank, and a decoder's start and end. Nothing is spelled so."""

_MATCHES: dict[str, Callable[[str], Key]] = {"value": key_of, "code": code_of, "exact": str}


@dataclass(frozen=True)
class LabelOptions:
    """What a reader knows about its labels.

    Attributes:
        name: Of their column, for messages and pictures.
        exact: Whether labels that differ only in letter case, or as 2 and 2.0 do, are different.
        separator: Between the labels of a set. By default it is the first of `|;,` that occurs.
        unit: Of a transcript, word or char. By default it is word if most have several.
    """

    name: str = "label"
    exact: bool = False
    separator: str | None = None
    unit: str | None = None


@dataclass(frozen=True, kw_only=True)
class LabelTarget(Target, ABC):
    """The fields are plain JSON values, since a codec stores them."""

    name: str = "label"

    per_token: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def fit(cls, train: Iterable[Record], options: LabelOptions, notes: Counter[str]) -> Self: ...

    @abstractmethod
    def encode(self, record: Record, length: int, notes: Counter[str]) -> Example:
        """The target's fields for a sequence of `length` tokens, which may have no labels."""

    def for_training(self, record: Record) -> list[Record]:
        return [record]

    def inspect(self, corpus: Corpus, split: str) -> None:
        """Refuse a split that cannot be scored."""

    def explain(self) -> list[str]:
        return []

    def covers(self, other: "LabelTarget") -> bool:
        """Whether a head that was trained on this target can learn the other one as it is."""
        return False

    def written_as(self, other: Self) -> Self:
        """These labels, for files that write them as the other's did."""
        return self

    def stored(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, **asdict(self)}

    @staticmethod
    def from_stored(stored: Mapping[str, Any]) -> "LabelTarget":
        fields = dict(stored)
        return LABEL_TARGETS[fields.pop("kind")](**fields)

    @classmethod
    def _cells(cls, record: Record, length: int | None = None) -> Sequence[Any]:
        """The record's label in a list, or its tags. None is a missing one."""
        if not cls.per_token:
            return [record.label]
        if record.tags is not None and length not in (None, len(record.tags)):
            raise SeqexpError(
                f"Sequence {record.id} has {length:,} tokens and {len(record.tags):,} tags. Give "
                "one tag for each token."
            )
        return [None] * (length or 0) if record.tags is None else record.tags


def _nothing(options: LabelOptions) -> SeqexpError:
    return SeqexpError(f"No training sequence has a {options.name}. Fill it in.")


@dataclass(frozen=True, kw_only=True)
class _Named(LabelTarget):
    classes: list[str]
    counts: list[int]
    """How often training has each."""
    match: str = "value"
    """Which spellings are one label: one of `_MATCHES`."""

    @cached_property
    def _ids(self) -> dict[Key, int]:
        return {self.key(name): index for index, name in enumerate(self.classes)}

    def key(self, label: str) -> Key:
        return _MATCHES[self.match](label)

    def id_of(self, label: str) -> int:
        return self._ids.get(self.key(label), UNSEEN) if label else UNLABELLED

    def covers(self, other: LabelTarget) -> bool:
        return type(other) is type(self) and all(self.id_of(c) >= 0 for c in other.classes)

    def explain(self) -> list[str]:
        return [f"{self.name}: {Labels(self.classes, self.counts, None).summary()}"]

    @staticmethod
    def _tally(labels: Iterable[str], options: LabelOptions, notes: Counter[str]) -> dict[str, Any]:
        match = "exact" if options.exact else "code"
        counts = tally(labels, notes, _MATCHES[match])
        if not counts:
            raise _nothing(options)
        shared = {"name": options.name, "match": match}
        return {"classes": list(counts), "counts": list(counts.values()), **shared}


@dataclass(frozen=True, kw_only=True)
class Class(_Named):
    """`label` holds each sequence's id, or `UNSEEN` or `UNLABELLED`.

    The text `reference` may hold its spelling. Classes that have `ranks` are ordinal, and `rank`
    then holds each sequence's.
    """

    ranks: list[float] | None = None

    noun = "a class for each sequence"

    @classmethod
    def fit(cls, train: Iterable[Record], options: LabelOptions, notes: Counter[str]) -> Self:
        labels = (text for record in train for text in map(text_of, cls._cells(record)) if text)
        return cls(**cls._tally(labels, options, notes))

    def encode(self, record: Record, length: int, notes: Counter[str]) -> Example:
        index = self.id_of(label := text_of(record.label))
        reference = self.classes[index] if index >= 0 else label
        return Example({}, {"label": np.int32(index)}, texts={"reference": reference})


@dataclass(frozen=True, kw_only=True)
class TokenClass(Class):
    """`tag` (T,) holds ids as `Class` does, and `tagged` whether each is one of `classes`.

    The text `unseen` may hold the spellings of a sequence's `UNSEEN` tags, a line each.
    """

    noun = "a class for each token"
    per_token = True

    def encode(self, record: Record, length: int, notes: Counter[str]) -> Example:
        tags = list(map(text_of, self._cells(record, length)))
        ids = np.array(list(map(self.id_of, tags)), np.int32)
        unseen = "\n".join(" ".join(tags[place].split()) for place in np.flatnonzero(ids == UNSEEN))
        return Example({"tag": ids, "tagged": ids >= 0}, texts={"unseen": unseen})


@dataclass(frozen=True, kw_only=True)
class NextClass(TokenClass):
    """`next_tag` and `next_tagged` (T,) are about the next token, and `past_tag` about this one."""

    noun = "the next token's class"
    is_next = True

    def encode(self, record: Record, length: int, notes: Counter[str]) -> Example:
        past = np.asarray(super().encode(record, length, notes).tokens["tag"])
        ahead = np.append(past[1:], np.int32(UNLABELLED))
        return Example({"past_tag": past, "next_tag": ahead, "next_tagged": ahead >= 0})


@dataclass(frozen=True, kw_only=True)
class Number(LabelTarget):
    """`amount` holds each sequence's number as it is, or NaN."""

    mean: float
    deviation: float

    noun = "a number for each sequence"

    @classmethod
    def fit(cls, train: Iterable[Record], options: LabelOptions, notes: Counter[str]) -> Self:
        if all(np.isnan(cls._numbers(record)).all() for record in train):
            raise _nothing(options)
        (mean,), (deviation,) = moments(cls._numbers(record)[:, None] for record in train)
        return cls(name=options.name, mean=mean, deviation=deviation)

    def encode(self, record: Record, length: int, notes: Counter[str]) -> Example:
        return Example({}, {"amount": self._numbers(record)[0]})

    def explain(self) -> list[str]:
        return [f"{self.name}: {Labels([], [], [self.mean, self.deviation]).summary()}"]

    @classmethod
    def _numbers(cls, record: Record, length: int | None = None) -> np.ndarray:
        numbers = []
        for text in map(text_of, cls._cells(record, length)):
            try:
                numbers.append(float(text or "nan"))
            except ValueError:
                numbers.append(np.inf)
            if abs(numbers[-1]) > MAGNITUDE:
                raise SeqexpError(
                    f"Sequence {record.id} has the label {text[:40]!r}, and this task needs "
                    f"numbers such as 1.5, {BOUNDED}. Fix it, or use a task for classes."
                )
        return np.array(numbers, np.float64)


@dataclass(frozen=True, kw_only=True)
class TokenNumber(Number):
    """`measure` (T,) holds standardised numbers or NaN, and `measured` whether there is one."""

    noun = "a number for each token"
    per_token = True

    def encode(self, record: Record, length: int, notes: Counter[str]) -> Example:
        standard = (self._numbers(record, length) - self.mean) / self.deviation
        return Example({"measure": standard.astype(np.float32), "measured": ~np.isnan(standard)})


@dataclass(frozen=True, kw_only=True)
class LabelSet(_Named):
    """`label_set` (K,) holds 1 for each of a sequence's labels, and `unseen_labels` counts those
    that training lacks. `has_set` is false where nothing is known.

    A label is a text with separators, a list of texts, or a row of zeros and ones.
    """

    total: int
    """The number of sets in training."""
    separator: str | None = field(default=None, compare=False)
    flags: int | None = field(default=None, compare=False)
    """The length of the rows of zeros and ones, if the sets are written so."""

    noun = "a set of labels for each sequence"

    @classmethod
    def fit(cls, train: Iterable[Record], options: LabelOptions, notes: Counter[str]) -> Self:
        def cells() -> Iterator[tuple[Record, Any]]:
            return ((r, cell) for r in train for cell in cls._cells(r) if cell is not None)

        texts = {text_of(cell) for _, cell in cells() if isinstance(cell, str | bytes)}
        texts = {text for text in texts if listed(text) is None}
        found = (mark for mark in SEPARATORS if any(mark in text for text in texts))
        separator = options.separator or next(found, None)
        flags = _length_of_flags((cell for _, cell in cells()), separator)
        labels = (name for r, cell in cells() for name in _members(cell, separator, flags, r))
        fields = cls._tally(labels, options, notes)
        return cls(**fields, total=sum(1 for _ in cells()), separator=separator, flags=flags)

    def encode(self, record: Record, length: int, notes: Counter[str]) -> Example:
        sets = self._sets(record, length, notes)
        return Example({}, {name: values[0] for name, values in sets.items()})

    def written_as(self, other: Self) -> Self:
        return replace(self, separator=other.separator, flags=other.flags)

    def explain(self) -> list[str]:
        how = (
            f", separated by {self.separator!r} (dataset.label_separator)" if self.separator else ""
        )
        mean = sum(self.counts) / self.total
        return [f"{self.name}: {len(self.classes):,} labels{how}, {mean:.2f} in a set on average"]

    def _sets(self, record: Record, length: int, notes: Counter[str]) -> dict[str, np.ndarray]:
        cells = self._cells(record, length)
        hot, unseen = np.zeros((len(cells), len(self.classes)), np.uint8), np.zeros(len(cells))
        for place, cell in enumerate(cells):
            ids = np.array(
                [*map(self.id_of, _members(cell, self.separator, self.flags, record))], int
            )
            hot[place, ids[ids >= 0]], unseen[place] = 1, (ids < 0).sum()
        notes["labels unseen in training, scored as missed and left out of the loss"] += int(
            unseen.sum()
        )
        known = np.array([cell is not None for cell in cells], bool)
        notes["sets without any label"] += int((known & (hot.sum(axis=1) + unseen == 0)).sum())
        return {"label_set": hot, "unseen_labels": unseen.astype(np.int32), "has_set": known}


def _length_of_flags(cells: Iterable[Any], separator: str | None) -> int | None:
    """Numeric arrays are rows of flags. So are lists of 0 and 1 that make no sense as sets."""
    lengths, repeats = set(), False
    for cell in cells:
        if isinstance(cell, np.ndarray) and cell.dtype.kind in "biuf":
            return cell.shape[-1] if cell.ndim else 1
        if (flags := flags_in(items_of(cell, separator))) is None:
            return None
        lengths.add(len(flags))
        repeats |= len(set(flags)) < len(flags)
    return max(lengths) if repeats or lengths - {0} == {2} else None


def _members(cell: Any, separator: str | None, flags: int | None, record: Record) -> list[str]:
    if flags is None or not (isinstance(cell, np.ndarray) or items_of(cell, separator)):
        return list(dict.fromkeys(items_of(cell, separator)))
    row = cell if isinstance(cell, np.ndarray) else np.array(flags_in(items_of(cell, separator)))
    if row.shape != (flags,) or not np.isin(row, (0, 1)).all():
        raise SeqexpError(
            f"Sequence {record.id} has a set of labels that is not a row of {flags} zeros and ones."
        )
    return list(map(str, np.flatnonzero(row)))


@dataclass(frozen=True, kw_only=True)
class TokenLabelSet(LabelSet):
    """The fields of `LabelSet`, for each token."""

    noun = "a set of labels for each token"
    per_token = True

    def encode(self, record: Record, length: int, notes: Counter[str]) -> Example:
        return Example({**self._sets(record, length, notes)})


@dataclass(frozen=True, kw_only=True)
class NextLabelSet(TokenLabelSet):
    """The fields of `TokenLabelSet` are about the next token, and `past_set` about this one."""

    is_input: bool = False
    """Whether the sets are the input already, as a piano roll's are."""

    noun = "the next token's set of labels"
    is_next = True

    def encode(self, record: Record, length: int, notes: Counter[str]) -> Example:
        return Example({**self.shifted(self._sets(record, length, notes))})

    @staticmethod
    def shifted(sets: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        ahead = {name: np.concatenate([v[1:], np.zeros_like(v[:1])]) for name, v in sets.items()}
        return {**ahead, "past_set": sets["label_set"]}


@dataclass(frozen=True, kw_only=True)
class Transcript(LabelTarget):
    """The ragged `labels` holds ids into `symbols`. The text `reference` has a line for each right
    answer, of which `labels` is the first. A record's label is a text, or a list of them.

    Attributes:
        longest: The most labels in training. A decoder may always give that many.
        delay: The first tokens, at which a model may not answer yet.
        item: What to call a sequence in messages.
        advice: How to get more tokens for each label.
        token_seconds: From one token to the next, where the input is audio.
    """

    symbols: list[str]
    unit: str
    longest: int = 0
    delay: int = 0
    item: str = "sequence"
    advice: str = "Use task=seq2seq"
    token_seconds: float | None = None

    noun = "a string of labels for each sequence"

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.symbols)

    @classmethod
    def fit(cls, train: Iterable[Record], options: LabelOptions, notes: Counter[str]) -> Self:
        def texts() -> Iterator[str]:
            return (text for record in train for text in _references(record))

        unit = options.unit or unit_for(texts())
        counts = Counter(symbol for text in texts() for symbol in tokenize(text, unit))
        if not counts:
            raise _nothing(options)
        longest = max(len(tokenize(text, unit)) for text in texts())
        symbols = rank_symbols(counts, [BOUNDARY])
        return cls(name=options.name, symbols=symbols, unit=unit, longest=longest)

    def encode(self, record: Record, length: int, notes: Counter[str]) -> Example:
        references = _references(record)
        notes["sequences with several references"] += len(references) > 1
        labels = self.vocabulary.encode(tokenize(references[0], self.unit), notes, "labels")
        return Example({}, ragged={"labels": labels}, texts={"reference": "\n".join(references)})

    def inspect(self, corpus: Corpus, split: str) -> None:
        if len(empty := np.flatnonzero(corpus.sequences["labels"].lengths == 0)):
            raise SeqexpError(
                f"{len(empty):,} {split} sequence(s) have no {self.name}: "
                f"{some(map(corpus.name, empty.tolist()))}. Fill it in, or remove them."
            )

    def for_training(self, record: Record) -> list[Record]:
        first, *others = _references(record)
        more = [replace(record, id=f"{record.id}#{n}", label=t) for n, t in enumerate(others, 2)]
        return [replace(record, label=first), *more]

    def explain(self) -> list[str]:
        return [f"{self.name}: {len(self.symbols) - 2:,} different labels, a {self.unit} each"]

    def covers(self, other: LabelTarget) -> bool:
        same = isinstance(other, Transcript) and other.unit == self.unit
        return same and set(other.symbols) <= set(self.symbols)  # type: ignore[attr-defined]

    def pieces(self, ids: list[int]) -> list[str]:
        """What each label adds to the text."""
        gap = " " if self.unit == "word" else ""
        return [gap + symbol for symbol in self.vocabulary.decode(ids)]

    def decode(self, ids: list[int]) -> str:
        return " ".join("".join(self.pieces(ids)).split())


def _references(record: Record) -> list[str]:
    labels = record.label if isinstance(record.label, list) else [record.label]
    return list(dict.fromkeys(" ".join(text_of(label).split()) for label in labels)) or [""]


LABEL_TARGETS: dict[str, type[LabelTarget]] = {
    kind.__name__: kind
    for kinds in (
        (Class, Number, LabelSet, Transcript),
        (TokenClass, TokenNumber, TokenLabelSet, NextClass, NextLabelSet),
    )
    for kind in kinds
}
