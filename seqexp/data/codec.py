"""The one saved object that encodes new input without the corpus."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np

from seqexp.data import limits
from seqexp.data.corpus import Corpus, Example
from seqexp.data.kinds import Input, Masked, Target
from seqexp.data.record import Record
from seqexp.data.record_batch import RecordBatch, RecordList
from seqexp.data.targets import LabelTarget
from seqexp.data.vocabulary import UnknownLimit
from seqexp.errors import SeqexpError

T = TypeVar("T", bound=Target)


@dataclass(frozen=True, kw_only=True)
class Codec(ABC):
    """Vocabularies, statistics and feature settings. The fields must be plain JSON values."""

    labelling: dict[str, Any] | None = None
    """The target that seqexp fitted to the records' labels or tags, if the task needs one."""
    settled: dict[str, Any] = field(default_factory=dict, compare=False)
    """What the reader chose from the training files, such as the order of day and month."""

    input_kind: ClassVar[type[Input] | None] = None
    """What `declare_input` gives. A codec without one suits only tasks that are written for it."""
    target_kinds: ClassVar[tuple[type[Target], ...]] = ()
    """What `declare_target` gives: the targets whose fields `encode` makes itself."""
    running: ClassVar[bool] = False
    """Whether each sequence continues the one before, as lines of text do."""
    encoding_packages: ClassVar[tuple[str, ...]] = ()
    """Packages of which another version may encode differently, such as a sentence splitter.
    Their versions are part of the cache key, and a run records them."""
    unknown_limit: ClassVar[UnknownLimit | None] = None
    """A codec with a vocabulary sets it, and defines `unknown_in`."""

    @abstractmethod
    def encode(self, record: Record, notes: Counter[str]) -> Example:
        """Turn one record into arrays, with all that needs the whole sequence, such as shifts.

        Args:
            record: As the reader gave it. Its `label` and `tags` are left to `label_target`.
            notes: Count here whatever the user should know of, such as unknown words.
        """

    def in_context(self, records: Iterable[Record]) -> Iterable[Record]:
        """Add to each record what `encode` needs of others, such as its speaker's statistics.

        Args:
            records: Those of one split or test set. They can be iterated more than once.
                Prediction does without this step.
        """
        return records

    def declare_input(self) -> Input:
        """What an encoder must know of the fields that `encode` makes."""
        raise NotImplementedError(
            f"{type(self).__name__} sets input_kind, so it needs `declare_input`."
        )

    def declare_target(self, kind: type[Target]) -> Target:
        """Describe the target of one of `target_kinds`, or raise why this data has none."""
        raise SeqexpError(f"This data does not have {kind.noun}.")

    def declare_masked(self) -> Masked:
        """What `task=masked` must know to hide the input, or raise why it cannot be hidden."""
        return Masked()

    @cached_property
    def label_target(self) -> LabelTarget | None:
        return LabelTarget.from_stored(self.labelling) if self.labelling else None

    def target_of(self, kind: type[T]) -> T:
        """What a head must know of its target."""
        if self.labelling and self.labelling["kind"] == kind.__name__:
            return cast(T, self.label_target)
        return cast(T, self.declare_masked() if kind is Masked else self.declare_target(kind))

    def inspect(self, corpus: Corpus, split: str, kind: type[Target]) -> None:
        """Refuse a split whose labels are not of the kind that the task needs."""
        return None

    def unknown_in(self, corpus: Corpus) -> np.ndarray:
        """For each piece of the corpus's text, whether it is outside the vocabulary."""
        return np.zeros(0, bool)

    def with_labels(self, example: Example, record: Record, notes: Counter[str]) -> Example:
        """Add the fields of `label_target` to the record's example."""
        if self.label_target is None:
            return example
        lengths = np.array([len(example)])
        labels = self.label_target.encode(RecordList.of([record]), lengths, notes).as_example()
        return Example(
            example.tokens | labels.tokens,
            example.static | labels.static,
            example.ragged | labels.ragged,
            example.texts | labels.texts,
        )

    def stored(self) -> dict[str, Any]:
        """The fields, as caches and checkpoints hold them."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def describe(self) -> Mapping[str, float]:
        """Figures worth showing, such as the size of the vocabulary."""
        return {}

    def explain(self) -> list[str]:
        """Lines for the log about how the data was taken."""
        return []

    def relabelled(self, fresh: Self) -> Self:
        """For fine-tuning: this codec, with the labels of one that was fitted to the new data."""
        return self

    def same_labels(self, other: Self) -> bool:
        """Whether a head that was trained under the other codec means the same under this one."""
        return self == other

    def accept(self, value: Any) -> Any:
        """Turn what a program passes to `predict` into a record's data."""
        return value

    def streamer(self) -> Callable[[Any], Example | None]:
        """Encodes one sequence that comes in pieces, and is then called with `None` for its end.

        Each call gives the tokens that later pieces can no longer change, if there are any.
        """
        raise SeqexpError("This kind of data cannot be streamed. Use predict on whole sequences.")


@dataclass(frozen=True, kw_only=True)
class BatchCodec(Codec):
    """A codec that encodes many records at once. It does without that if `encode` is overridden."""

    @abstractmethod
    def encode_batch(self, batch: RecordBatch, notes: Counter[str]) -> Corpus:
        """As `encode`, with a sequence for each record. The batch may be a `RecordList`."""

    def encode(self, record: Record, notes: Counter[str]) -> Example:
        return self.encode_batch(RecordList.of([record]), notes).as_example()


def encode(record: Record, codec: Codec, notes: Counter[str]) -> Example:
    """The record's example, with its id and the fields of the codec's `label_target`."""
    example = codec.encode(record, notes)
    check_length(record.place or f"Sequence {record.id}", len(example))
    example = codec.with_labels(example, record, notes)
    return replace(example, texts={**example.texts, "id": record.id})


def check_length(name: str, length: int) -> None:
    if not length:
        raise SeqexpError(f"{name} is empty. Remove it from the data.")
    limits.check_count(name, length, limits.TOKENS, "tokens")
