"""The one saved object that encodes new input without the corpus."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar, cast

from seqexp.data import limits
from seqexp.data.corpus import Corpus, Example
from seqexp.data.kinds import Input, Target
from seqexp.data.record import Record
from seqexp.data.targets import LabelTarget
from seqexp.errors import SeqexpError

T = TypeVar("T", bound=Target)


@dataclass(frozen=True, kw_only=True)
class Codec(ABC):
    """Vocabularies, statistics and feature settings. The fields must be plain JSON values."""

    labelling: dict[str, Any] | None = None
    """The target that seqexp fitted to the records' labels or tags, if the task needs one."""

    input_kind: ClassVar[type[Input] | None] = None
    """What `declare_input` gives. A codec without one suits only tasks that are written for it."""
    target_kinds: ClassVar[tuple[type[Target], ...]] = ()
    """What `declare_target` gives: the targets whose fields `encode` makes itself."""
    running: ClassVar[bool] = False
    """Whether each sequence continues the one before, as lines of text do."""
    encoding_packages: ClassVar[tuple[str, ...]] = ()
    """Packages of which another version may encode differently, such as a sentence splitter.
    Their versions are part of the cache key, and a run records them."""

    @abstractmethod
    def encode(self, record: Record, notes: Counter[str]) -> Example:
        """Do all that needs the whole sequence, such as shifting targets or stacking frames.

        Count in `notes` whatever the user should know of, such as unknown words.
        """

    def in_context(self, records: Iterable[Record]) -> Iterable[Record]:
        """A corpus's records, each with what `encode` needs of the others, such as its speaker's
        statistics. `records` can be iterated more than once. Prediction does without this step."""
        return records

    def declare_input(self) -> Input:
        """What an encoder must know of the fields that `encode` makes."""
        raise NotImplementedError(
            f"{type(self).__name__} sets input_kind, so it needs `declare_input`."
        )

    def declare_target(self, kind: type[Target]) -> Target:
        """One of `target_kinds`, or a refusal that says why this data has none."""
        raise SeqexpError(f"This data does not have {kind.noun}.")

    @cached_property
    def label_target(self) -> LabelTarget | None:
        return LabelTarget.from_stored(self.labelling) if self.labelling else None

    def target_of(self, kind: type[T]) -> T:
        """What a head must know of its target."""
        found = self.label_target if type(self.label_target) is kind else self.declare_target(kind)
        return cast(T, found)

    def inspect(self, corpus: Corpus, split: str, kind: type[Target]) -> None:
        """Refuse a split whose labels are not of the kind that the task needs."""
        return None

    def with_labels(self, example: Example, record: Record, notes: Counter[str]) -> Example:
        if self.label_target is None:
            return example
        more = self.label_target.encode(record, len(example), notes)
        return Example(*(vars(example)[name] | fields for name, fields in vars(more).items()))

    def stored(self) -> dict[str, Any]:
        """The fields, as caches and checkpoints hold them."""
        return asdict(self)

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
        """A record's data, from what a program passes to `predict`."""
        return value

    def streamer(self) -> Callable[[Any], Example | None]:
        """Encodes one sequence that comes in pieces, and is then called with `None` for its end.

        Each call gives the tokens that later pieces can no longer change, if there are any.
        """
        raise SeqexpError("This kind of data cannot be streamed. Use predict on whole sequences.")


def encode(record: Record, codec: Codec, notes: Counter[str]) -> Example:
    """The record's example, with its id."""
    example = codec.encode(record, notes)
    if not len(example):
        raise SeqexpError(f"Sequence {record.id} is empty. Remove it from the data.")
    limits.check_count(f"Sequence {record.id}", len(example), limits.TOKENS, "tokens")
    example = codec.with_labels(example, record, notes)
    return replace(example, texts={**example.texts, "id": record.id})
