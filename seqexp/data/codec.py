"""The one saved object that encodes new input without the corpus."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from seqexp.data import limits
from seqexp.data.corpus import Example
from seqexp.errors import SeqexpError

SPLITS = ("train", "valid", "test")


@dataclass
class Record:
    """One sequence as a reader found it.

    Attributes:
        id: Names the sequence in outputs and messages.
        data: Whatever the codec expects. It must survive pickling.
        split: One of `SPLITS`. Data that is not divided is all "train".
        group: Its speaker, writer or the like. A held-out split takes whole groups.
    """

    id: str
    data: Any
    split: str = "train"
    group: str | None = None


@dataclass(frozen=True, kw_only=True)
class Codec(ABC):
    """Vocabularies, statistics and feature settings. The fields must be plain JSON values."""

    running: ClassVar[bool] = False
    """Whether each sequence continues the one before, as lines of text do."""

    @abstractmethod
    def encode(self, record: Record, notes: Counter[str]) -> Example:
        """Do all that needs the whole sequence, such as shifting targets or stacking frames.

        Count in `notes` whatever the user should know of, such as unknown words.
        """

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
    return replace(example, texts={**example.texts, "id": record.id})
