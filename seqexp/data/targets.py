"""Targets that are fitted to records' `label` or `tags`, whatever their input is.

So any reader offers them by filling in those two. Each class names the fields that a head reads.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from seqexp.data.corpus import Corpus, Ragged, offsets_of
from seqexp.data.kinds import Target
from seqexp.data.labels import (
    UNLABELLED,
    UNSEEN,
    Key,
    LabelColumn,
    Similar,
    bare,
    code_of,
    key_of,
    label_column,
    label_numbers,
    label_texts,
    rank_of,
    spell_number,
    tally,
    text_of,
)
from seqexp.data.limits import BOUNDED, MAGNITUDE
from seqexp.data.moments import moments
from seqexp.data.record import Record
from seqexp.data.record_batch import LabelCells, RecordBatch, RecordList, batches_of
from seqexp.data.sets import (
    find_flag_count,
    find_separator,
    members_of,
    refuse_joined,
    refuse_unsplit,
)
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
        similar: What becomes of labels that differ only in punctuation. With None it is asked.
        separator: Between the labels of a set. By default it is the first of `|;,` that occurs.
        unit: Of a transcript, word or char. By default it is word if most have several.
        ordinal: Whether classes are scores. With None they are if most are numbers.
        order: The scores from low to high, where they are not their own numbers.
    """

    name: str = "label"
    exact: bool = False
    separator: str | None = None
    unit: str | None = None
    ordinal: bool | None = False
    order: list[str] | None = None
    similar: Similar | None = None


@dataclass(frozen=True, kw_only=True)
class LabelTarget(Target, ABC):
    """The fields are plain JSON values, since a codec stores them."""

    name: str = "label"

    per_token: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def fit(cls, train: Iterable[Record], options: LabelOptions, notes: Counter[str]) -> Self:
        """Learn the target from the training records, which can be iterated more than once."""

    @abstractmethod
    def encode(self, batch: RecordBatch, lengths: np.ndarray, notes: Counter[str]) -> Corpus:
        """The target's fields for records of `lengths` (B,) tokens, which may have no labels."""

    def for_training(self, batch: RecordBatch) -> RecordBatch:
        """The records as training sees them."""
        return batch

    def inspect(self, corpus: Corpus, split: str) -> None:
        """Refuse a split that cannot be scored."""

    @abstractmethod
    def summary(self) -> str:
        """A few words on the training labels, for the log."""

    def explain(self) -> list[str]:
        return [f"{self.name}: {self.summary()}"]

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
    def _cells(
        cls, batch: RecordBatch, lengths: np.ndarray | None = None
    ) -> tuple[LabelCells, np.ndarray]:
        """The records' labels or their tags, and how many each record has."""
        if cls.per_token:
            return batch.token_labels(lengths)
        return batch.sequence_labels(), np.ones(len(batch), np.int64)


def _no_labels(options: LabelOptions) -> SeqexpError:
    return SeqexpError(f"No training sequence has a {options.name}. Fill it in.")


def _of_next_token(values: np.ndarray, offsets: np.ndarray, at_end: int) -> np.ndarray:
    shifted = np.concatenate([values[1:], values[:1]])
    shifted[offsets[1:] - 1] = at_end
    return shifted


@dataclass(frozen=True, kw_only=True)
class _Named(LabelTarget):
    """A target whose labels are names.

    Attributes:
        counts: How often training has each of `classes`.
        match: Which spellings are one label: one of `_MATCHES`.
        similar: As in `LabelOptions`.
    """

    classes: list[str]
    counts: list[int]
    match: str = "value"
    similar: Similar | None = field(default="keep", compare=False)

    @classmethod
    def _of(
        cls,
        found: Counter[str],
        match: str,
        options: LabelOptions,
        notes: Counter[str],
        **more: Any,
    ) -> Self:
        """From how often training has each spelling."""
        match = "exact" if options.exact else match
        similar = "keep" if options.exact else options.similar
        target = cls(name=options.name, classes=[], counts=[], match=match, similar=similar, **more)
        counts = tally(found, notes, target.key)
        target = replace(target, classes=list(counts), counts=list(counts.values()))
        for label in counts:
            target._refuse_similar(label)
        return target

    @cached_property
    def _ids(self) -> dict[Key, int]:
        return {self.key(name): index for index, name in enumerate(self.classes)}

    def key(self, label: str) -> Key:
        return _MATCHES[self.match](bare(label) if self.similar == "merge" else label)

    def id_of(self, label: str) -> int:
        index = self._ids.get(self.key(label), UNSEEN) if label else UNLABELLED
        if index == UNSEEN:
            self._refuse_similar(label)
        return index

    @cached_property
    def _without_punctuation(self) -> dict[Key, str]:
        return {self.key(bare(name)): name for name in self.classes}

    def _refuse_similar(self, label: str) -> None:
        other = self._without_punctuation.get(self.key(bare(label)), label)
        if self.similar is None and other != label:
            raise SeqexpError(
                f"The {self.name} is {label[:40]!r} in one place and {other[:40]!r} in another, "
                "which differ only in punctuation. If they are one label, correct it or train with "
                "dataset.similar_labels=merge. If not, train with dataset.similar_labels=keep."
            )

    def covers(self, other: LabelTarget) -> bool:
        if not isinstance(other, _Named) or other.noun != self.noun:
            return False
        ids = {self._ids.get(self.key(name), UNSEEN) for name in other.classes}
        return UNSEEN not in ids and len(ids) == len(other.classes)

    def written_as(self, other: Self) -> Self:
        return replace(self, similar=other.similar)


@dataclass(frozen=True, kw_only=True)
class Class(_Named):
    """`label` holds each sequence's id, or `UNSEEN` or `UNLABELLED`.

    The text `reference` may hold its spelling. Classes that have `ranks` are ordinal, and `rank`
    then holds each sequence's. The ranks are positions in `order`, or else the labels' numbers.
    """

    ranks: list[float] | None = None
    order: list[str] | None = None

    noun = "a class for each sequence"

    @classmethod
    def fit(cls, train: Iterable[Record], options: LabelOptions, notes: Counter[str]) -> Self:
        columns = (label_column(cls._cells(batch)[0]) for batch in batches_of(train))
        return cls.from_labels(columns, options, notes)

    @classmethod
    def from_labels(
        cls, columns: Iterable[LabelColumn], options: LabelOptions, notes: Counter[str]
    ) -> Self:
        """As `fit`. "042" and "42" are one class, unless training has both."""
        found: Counter[str] = Counter()
        for column in columns:
            found.update(label_texts(column).counts())
        del found[""]
        if not found:
            raise _no_labels(options)
        if _are_scores(found, options, notes):
            return cls._ordinal(found, options, notes)
        has_codes = len(set(map(code_of, found))) > len(set(map(key_of, found)))
        return cls._of(found, "code" if has_codes else "value", options, notes)

    @classmethod
    def _ordinal(cls, found: Counter[str], options: LabelOptions, notes: Counter[str]) -> Self:
        """A label without a rank is refused when it is encoded, where its record is known."""
        counts = tally(found, notes)
        ranks = {label: rank_of(label, options.order) or 0.0 for label in counts}
        labels = sorted(counts, key=ranks.__getitem__)
        keys = zip(labels, map(key_of, labels), strict=True)
        return cls(
            name=options.name,
            classes=[spell_number(key) if isinstance(key, float) else label for label, key in keys],
            counts=[counts[label] for label in labels],
            ranks=[ranks[label] for label in labels],
            order=options.order,
        )

    def ids(self, labels: LabelColumn) -> np.ndarray:
        """Each label's int32 id, or `UNSEEN` or `UNLABELLED`."""
        return label_texts(labels).apply(self.id_of, np.int32)

    def encode(self, batch: RecordBatch, lengths: np.ndarray, notes: Counter[str]) -> Corpus:
        labels = label_texts(label_column(batch.sequence_labels()))
        sequences = {"label": self.ids(labels)}
        if self.ranks is not None:
            sequences["rank"] = labels.apply(self._rank, float)
            self._require_ranks(batch, sequences["rank"])
        references = Ragged.of_texts(labels.map(self._usual_spelling))
        return Corpus(offsets_of(lengths), {}, sequences, {"reference": references})

    def summary(self) -> str:
        ranked = Counter(dict(zip(self.classes, self.counts, strict=True))).most_common()
        total = sum(self.counts)
        return some(f"{name[:40]} ({count / total:.1%})" for name, count in ranked)

    def covers(self, other: LabelTarget) -> bool:
        if not isinstance(other, Class) or other.order != self.order:
            return False
        return (other.ranks is None) == (self.ranks is None) and super().covers(other)

    def _usual_spelling(self, label: str) -> str:
        index = self.id_of(label)
        return self.classes[index] if index >= 0 else label

    def _rank(self, label: str) -> float:
        rank = rank_of(label, self.order) if label else 0.0
        return np.nan if rank is None else rank

    def _require_ranks(self, batch: RecordBatch, ranks: np.ndarray) -> None:
        if not np.isnan(ranks).any():
            return
        index = int(np.isnan(ranks).argmax())
        label = text_of(list(batch.sequence_labels())[index])
        cause = f"is not in dataset.order ({some(self.order)})" if self.order else "is no number"
        raise SeqexpError(
            f"{batch.name(index)}: the label {label[:40]!r} {cause}, so it has no place among "
            "ordinal scores. Fix it, list all labels from low to high in dataset.order=[...], or "
            "make them classes with dataset.ordinal=false."
        )


def _are_scores(found: Counter[str], options: LabelOptions, notes: Counter[str]) -> bool:
    if options.order is not None or options.ordinal is not None:
        return options.ordinal is not False
    digits = Counter(key_of(label) for label in found if label.isascii() and label.isdecimal())
    if alike := sum(count for count in digits.values() if count > 1):
        note = "labels that differ only in leading zeros, kept apart as classes"
        notes[f"{note} (dataset.ordinal=true gives scores)"] = alike
        return False
    # Most, not all: a slip among scores is then refused, and does not make them classes.
    numbers = sum(count for label, count in found.items() if isinstance(key_of(label), float))
    if 2 * numbers <= found.total():
        return False
    note = "numeric labels taken as ordinal scores (dataset.ordinal=false gives classes)"
    notes[note] = len(set(map(key_of, found)))
    return True


@dataclass(frozen=True, kw_only=True)
class TokenClass(Class):
    """`tag` (T,) holds ids as `Class` does, and `tagged` whether each is one of `classes`.

    The text `unseen` may hold the spellings of a sequence's `UNSEEN` tags, a line each.
    """

    noun = "a class for each token"
    per_token = True

    def encode(self, batch: RecordBatch, lengths: np.ndarray, notes: Counter[str]) -> Corpus:
        tags = label_texts(label_column(batch.token_labels(lengths)[0]))
        ids = self.ids(tags)
        offsets = offsets_of(lengths)
        unseen: list[list[str]] = [[] for _ in lengths]
        for row in np.flatnonzero(ids == UNSEEN):
            spelling = " ".join(tags.values[tags.codes[row]].split())
            unseen[offsets.searchsorted(row, "right") - 1].append(spelling)
        tokens = {"tag": ids, "tagged": ids >= 0}
        return Corpus(offsets, tokens, texts={"unseen": Ragged.of_texts(map("\n".join, unseen))})


@dataclass(frozen=True, kw_only=True)
class NextClass(TokenClass):
    """`next_tag` and `next_tagged` (T,) are about the next token, and `past_tag` about this one."""

    noun = "the next token's class"
    is_next = True

    def encode(self, batch: RecordBatch, lengths: np.ndarray, notes: Counter[str]) -> Corpus:
        ids = self.ids(label_column(batch.token_labels(lengths)[0]))
        offsets = offsets_of(lengths)
        following = _of_next_token(ids, offsets, UNLABELLED)
        tokens = {"past_tag": ids, "next_tag": following, "next_tagged": following >= 0}
        return Corpus(offsets, tokens)


@dataclass(frozen=True, kw_only=True)
class Number(LabelTarget):
    """`amount` holds each sequence's number as it is, or NaN."""

    mean: float
    deviation: float

    noun = "a number for each sequence"

    @classmethod
    def fit(cls, train: Iterable[Record], options: LabelOptions, notes: Counter[str]) -> Self:
        return cls.from_numbers([cls._numbers(batch) for batch in batches_of(train)], options)

    @classmethod
    def from_numbers(cls, columns: list[np.ndarray], options: LabelOptions) -> Self:
        """As `fit`, from floats with NaN where a label is missing."""
        if all(np.isnan(column).all() for column in columns):
            raise _no_labels(options)
        (mean,), (deviation,) = moments(column[:, None] for column in columns)
        return cls(name=options.name, mean=mean, deviation=deviation)

    def encode(self, batch: RecordBatch, lengths: np.ndarray, notes: Counter[str]) -> Corpus:
        return Corpus(offsets_of(lengths), {}, {"amount": self._numbers(batch)})

    def standardised(self, numbers: np.ndarray) -> np.ndarray:
        return (numbers - self.mean) / self.deviation

    def summary(self) -> str:
        return f"numbers with mean {self.mean:.4g} and deviation {self.deviation:.4g}"

    @classmethod
    def _numbers(cls, batch: RecordBatch, lengths: np.ndarray | None = None) -> np.ndarray:
        cells, counts = cls._cells(batch, lengths)
        numbers = label_numbers(label_column(cells))
        faulty = np.abs(numbers) > MAGNITUDE
        if faulty.any():
            index = faulty.argmax()
            name = batch.name(int(counts.cumsum().searchsorted(index, "right")))
            raise SeqexpError(
                f"{name} has the label {text_of(list(cells)[index])[:40]!r}, and this task needs "
                f"numbers such as 1.5, {BOUNDED}. Fix it, or use a task for classes."
            )
        return numbers


@dataclass(frozen=True, kw_only=True)
class TokenNumber(Number):
    """`measure` (T,) holds standardised numbers or NaN, and `measured` whether there is one."""

    noun = "a number for each token"
    per_token = True

    def encode(self, batch: RecordBatch, lengths: np.ndarray, notes: Counter[str]) -> Corpus:
        standard = self.standardised(self._numbers(batch, lengths))
        tokens = {"measure": standard.astype(np.float32), "measured": ~np.isnan(standard)}
        return Corpus(offsets_of(lengths), tokens)


@dataclass(frozen=True, kw_only=True)
class LabelSet(_Named):
    """`label_set` (K,) holds 1 for each of a sequence's labels, and `unseen_labels` counts those
    that training lacks. `has_set` is false where nothing is known.

    A label is a text with separators, a list of texts, or a row of zeros and ones.

    Attributes:
        total: The number of sets in training.
        flags: The length of the rows of zeros and ones, if the sets are written so.
    """

    total: int
    separator: str | None = field(default=None, compare=False)
    flags: int | None = field(default=None, compare=False)

    noun = "a set of labels for each sequence"

    @classmethod
    def fit(cls, train: Iterable[Record], options: LabelOptions, notes: Counter[str]) -> Self:
        def named_cells() -> Iterator[tuple[str, Any]]:
            for batch in batches_of(train):
                yield from (pair for pair in cls._named_cells(batch) if pair[1] is not None)

        separator = options.separator or find_separator(cell for _, cell in named_cells())
        flags = find_flag_count((cell for _, cell in named_cells()), separator)
        found: Counter[str] = Counter()
        total = filled = 0
        for name, cell in named_cells():
            members = members_of(cell, separator, flags, name)
            found.update(members)
            filled += bool(members)
            total += 1
        if not found:
            raise _no_labels(options)
        if not options.separator:
            refuse_joined(found, has_several=found.total() > filled)
        return cls._of(found, "code", options, notes, total=total, separator=separator, flags=flags)

    def encode(self, batch: RecordBatch, lengths: np.ndarray, notes: Counter[str]) -> Corpus:
        return Corpus(offsets_of(lengths), {}, self._sets(batch, lengths, notes))

    def written_as(self, other: Self) -> Self:
        return replace(super().written_as(other), separator=other.separator, flags=other.flags)

    def id_of(self, label: str) -> int:
        index = super().id_of(label)
        if index == UNSEEN and self.similar is None:
            refuse_unsplit(label, self.classes, self.separator)
        return index

    def summary(self) -> str:
        labels = f"{len(self.classes):,} labels"
        if self.separator:
            labels += f", separated by {self.separator!r} (dataset.label_separator)"
        return f"{labels}, {sum(self.counts) / self.total:.2f} in a set on average"

    @classmethod
    def _named_cells(
        cls, batch: RecordBatch, lengths: np.ndarray | None = None
    ) -> list[tuple[str, Any]]:
        """Each set as it is written, after its record's name."""
        cells, counts = cls._cells(batch, lengths)
        names = np.array([batch.name(index) for index in range(len(batch))], object)
        return list(zip(names.repeat(counts), cells, strict=True))

    def _sets(
        self, batch: RecordBatch, lengths: np.ndarray, notes: Counter[str]
    ) -> dict[str, np.ndarray]:
        cells = self._named_cells(batch, lengths)
        hot = np.zeros((len(cells), len(self.classes)), np.uint8)
        unseen = np.zeros(len(cells), np.int32)
        for row, (name, cell) in enumerate(cells):
            for index in map(self.id_of, members_of(cell, self.separator, self.flags, name)):
                if index >= 0:
                    hot[row, index] = 1
                else:
                    unseen[row] += 1
        known = np.array([cell is not None for _, cell in cells], bool)
        empty = known & ~hot.any(axis=1) & (unseen == 0)
        note = "labels unseen in training, scored as missed and left out of the loss"
        notes[note] += int(unseen.sum())
        notes["sets without any label"] += int(empty.sum())
        return {"label_set": hot, "unseen_labels": unseen, "has_set": known}


@dataclass(frozen=True, kw_only=True)
class TokenLabelSet(LabelSet):
    """The fields of `LabelSet`, for each token."""

    noun = "a set of labels for each token"
    per_token = True

    def encode(self, batch: RecordBatch, lengths: np.ndarray, notes: Counter[str]) -> Corpus:
        return Corpus(offsets_of(lengths), self._sets(batch, lengths, notes))


@dataclass(frozen=True, kw_only=True)
class NextLabelSet(TokenLabelSet):
    """The fields of `TokenLabelSet` are about the next token, and `past_set` about this one.

    Attributes:
        is_input: Whether the sets are the input already, as a piano roll's are.
    """

    is_input: bool = False

    noun = "the next token's set of labels"
    is_next = True

    def encode(self, batch: RecordBatch, lengths: np.ndarray, notes: Counter[str]) -> Corpus:
        offsets = offsets_of(lengths)
        return Corpus(offsets, self.shifted(self._sets(batch, lengths, notes), offsets))

    @staticmethod
    def shifted(sets: dict[str, np.ndarray], offsets: np.ndarray) -> dict[str, np.ndarray]:
        """This target's fields, from those of `TokenLabelSet`."""
        following = {name: _of_next_token(values, offsets, 0) for name, values in sets.items()}
        return {**following, "past_set": sets["label_set"]}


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
        texts = [text for record in train for text in _references(record.label)]
        unit = options.unit or unit_for(texts)
        counts = Counter(symbol for text in texts for symbol in tokenize(text, unit))
        if not counts:
            raise _no_labels(options)
        longest = max(len(tokenize(text, unit)) for text in texts)
        symbols = rank_symbols(counts, [BOUNDARY])
        return cls(name=options.name, symbols=symbols, unit=unit, longest=longest)

    def encode(self, batch: RecordBatch, lengths: np.ndarray, notes: Counter[str]) -> Corpus:
        references = [_references(record.label) for record in batch]
        notes["sequences with several references"] += sum(len(texts) > 1 for texts in references)
        symbols = [tokenize(texts[0], self.unit) for texts in references]
        labels = Ragged.of([self.vocabulary.encode(each, notes, "labels") for each in symbols])
        texts = {"reference": Ragged.of_texts(map("\n".join, references))}
        return Corpus(offsets_of(lengths), {}, {"labels": labels}, texts)

    def inspect(self, corpus: Corpus, split: str) -> None:
        empty = np.flatnonzero(corpus.sequences["labels"].lengths == 0)
        if len(empty):
            raise SeqexpError(
                f"{len(empty):,} {split} sequence(s) have no {self.name}: "
                f"{some(map(corpus.name, empty.tolist()))}. Fill it in, or remove them."
            )

    def for_training(self, batch: RecordBatch) -> RecordBatch:
        """Each right answer becomes a record of its own."""
        records = []
        for record in batch:
            first, *others = _references(record.label)
            records.append(replace(record, label=first) if others else record)
            for number, text in enumerate(others, 2):
                records.append(replace(record, id=f"{record.id}#{number}", label=text))
        return RecordList.of(records)

    def summary(self) -> str:
        return f"{len(self.symbols) - 2:,} different labels, a {self.unit} each"

    def covers(self, other: LabelTarget) -> bool:
        if not isinstance(other, Transcript) or other.unit != self.unit:
            return False
        return set(other.symbols) <= set(self.symbols)

    def pieces(self, ids: list[int]) -> list[str]:
        """What each label adds to the text."""
        gap = " " if self.unit == "word" else ""
        return [gap + symbol for symbol in self.vocabulary.decode(ids)]

    def decode(self, ids: list[int]) -> str:
        return " ".join("".join(self.pieces(ids)).split())


def _references(label: Any) -> list[str]:
    labels = label if isinstance(label, list) else [label]
    references = dict.fromkeys(" ".join(text_of(each).split()) for each in labels)
    return list(references) or [""]


LABEL_TARGETS: dict[str, type[LabelTarget]] = {
    "Class": Class,
    "Number": Number,
    "LabelSet": LabelSet,
    "Transcript": Transcript,
    "TokenClass": TokenClass,
    "TokenNumber": TokenNumber,
    "TokenLabelSet": TokenLabelSet,
    "NextClass": NextClass,
    "NextLabelSet": NextLabelSet,
}
