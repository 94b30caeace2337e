"""The units of a language model. Each turns many texts into ids at once, and ids back into text.

Id 0 is `END` in all but a pretrained model's, and is left to the codec.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from seqexp.data.readers.text.batches import TextBatch
from seqexp.data.vocabulary import Vocabulary
from seqexp.errors import SeqexpError

if TYPE_CHECKING:
    from seqexp.data.readers.text.word_table import WordTable

_FEW_WORDS = 20_000
"""A dict is fast for this many, and a `WordTable` takes a second or two to compile."""

END = "\n"
"""Id 0. No line holds it, so it collides with no real word or character."""


class Encoded(NamedTuple):
    """The texts' ids end to end, and how many each has.

    Attributes:
        sizes: For a lossless unit, each token's bytes of UTF-8. They are -1 throughout a text that
            its tokens do not give back after all.
    """

    ids: np.ndarray
    lengths: np.ndarray
    sizes: np.ndarray | None = None


class Unit(ABC):
    unknown = 0
    """The id that stands for any token."""
    start = end = 0
    """The ids that begin and end a text."""

    @abstractmethod
    def encode(self, batch: TextBatch, notes: Counter[str]) -> Encoded: ...

    @abstractmethod
    def decode(self, ids: list[int]) -> str: ...

    def encode_stored(self, ids: np.ndarray, name: str, notes: Counter[str]) -> Encoded:
        """Encode the ids of a token file."""
        raise SeqexpError(f"{name} holds ids, and this run's unit needs text. Give it a text file.")


class _Listed(Unit):
    """A vocabulary from the training text. White space only separates words."""

    separator: str

    def __init__(self, symbols: list[str]) -> None:
        self.vocabulary = Vocabulary(symbols)
        self.unknown = self.vocabulary.unknown

    def decode(self, ids: list[int]) -> str:
        return self.separator.join("<eos>" if s == END else s for s in self.vocabulary.decode(ids))


class Words(_Listed):
    separator = " "

    @staticmethod
    def count(batches: Iterable[TextBatch]) -> Counter[str]:
        counts: Counter[str] = Counter()
        rest = iter(batches)
        for batch in rest:
            counts.update(chain.from_iterable(map(str.split, batch.texts)))
            if len(counts) > _FEW_WORDS:
                break
        else:
            return counts
        table = _table_of(list(counts))
        times = np.array(list(counts.values()))
        for batch in rest:
            ids = table.add(batch.texts)
            if table.size > len(times):
                times = np.pad(times, (0, table.size))
            np.add.at(times, ids, 1)
        return Counter(dict(zip(table.words(), times[: table.size].tolist(), strict=True)))

    @cached_property
    def _table(self) -> "WordTable":
        """It lacks `END`, which is white space, so its ids are lower by one."""
        return _table_of(self.vocabulary.symbols)

    def encode(self, batch: TextBatch, notes: Counter[str]) -> Encoded:
        if len(self.vocabulary) > _FEW_WORDS:
            ids, lengths = self._table.find(batch.texts)
            return Encoded(self.vocabulary.with_unknown(ids + (ids >= 0), notes, "tokens"), lengths)
        words = [text.split() for text in batch.texts]
        ids = self.vocabulary.look_up(chain.from_iterable(words))
        return Encoded(self.vocabulary.with_unknown(ids, notes, "tokens"), lengths_of(words))

    def encode_stored(self, ids: np.ndarray, name: str, notes: Counter[str]) -> Encoded:
        """Each id is a word."""
        present, inverse = np.unique(ids, return_inverse=True)
        found = self.vocabulary.look_up(map(str, present.tolist()))[inverse]
        return Encoded(self.vocabulary.with_unknown(found, notes, "tokens"), lengths_of([ids]))


class Characters(_Listed):
    """Each character is a token, with one space between words."""

    separator = ""

    @classmethod
    def count(cls, batches: Iterable[TextBatch]) -> Counter[str]:
        counts: Counter[str] = Counter()
        for batch in batches:
            times = np.bincount(_code_points(cls._spaced(batch)))
            counts.update({chr(point): int(times[point]) for point in np.flatnonzero(times)})
        return counts

    @staticmethod
    def _spaced(batch: TextBatch) -> list[str]:
        texts = [" ".join(text.split()) for text in batch.texts]
        return [f" {texts[0]}"] if batch.continues and texts[0] else texts

    def encode(self, batch: TextBatch, notes: Counter[str]) -> Encoded:
        texts = self._spaced(batch)
        points = _code_points(texts)
        present = np.flatnonzero(np.bincount(points))
        table = np.empty(points.max(initial=0) + 1, np.int32)
        table[present] = self.vocabulary.look_up(map(chr, present.tolist()))
        return Encoded(
            self.vocabulary.with_unknown(table[points], notes, "tokens"), lengths_of(texts)
        )


class Bytes(Unit):
    """The bytes of UTF-8. Byte b has the id b + 1."""

    symbols = (END, *(f"<0x{byte:02X}>" for byte in range(256)))

    def encode(self, batch: TextBatch, notes: Counter[str]) -> Encoded:
        texts = [text.encode() for text in batch.texts]
        ids = np.frombuffer(b"".join(texts), np.uint8).astype(np.int32) + 1
        return Encoded(ids, lengths_of(texts), np.ones(len(ids), np.int8))

    def decode(self, ids: list[int]) -> str:
        spelled = (bytes([index - 1]) if index else b"<eos>" for index in ids)
        return b"".join(spelled).decode(errors="replace")


def _table_of(words: Sequence[str]) -> "WordTable":
    from seqexp.data.readers.text.word_table import WordTable

    table = WordTable()
    table.add([" ".join(words)])
    return table


def lengths_of(items: Collection[Any]) -> np.ndarray:
    return np.fromiter(map(len, items), np.int64, len(items))


def _code_points(texts: list[str]) -> np.ndarray:
    return np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<i4")
