"""Long sequences, seen as consecutive pieces of one length."""

from dataclasses import dataclass, replace

import numpy as np

from seqexp.data.corpus import Corpus, Ragged


@dataclass(frozen=True)
class Pieces(Corpus):
    """Each piece is a sequence. Token fields are as they were, so no token is lost, and a piece's
    first input is still the token before it."""

    @classmethod
    def of(cls, corpus: Corpus, length: int) -> "Pieces":
        """A view of a corpus that has only token fields and ids."""
        counts = -(-corpus.lengths // length)
        source = np.repeat(np.arange(len(corpus)), counts)
        start = (np.arange(len(source)) - (counts.cumsum() - counts)[source]) * length
        offsets = np.append(corpus.offsets[source] + start, corpus.size)
        ids = corpus.texts["id"]
        names = _Names(ids.values, ids.offsets, source, np.where(counts[source] > 1, start, -1))
        return cls(offsets, corpus.tokens, texts={"id": names})

    def joined(self, lanes: int) -> Corpus:
        """Joining would undo the cut, so pieces stay apart under every strategy."""
        return self


@dataclass(frozen=True)
class _Names(Ragged):
    """`ID@START` for a piece of the sequence `source`, or `ID` where `start` is -1.

    They are spelled on demand, since a large corpus has millions.
    """

    source: np.ndarray
    start: np.ndarray

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, item: int) -> np.ndarray:
        suffix = b"" if self.start[item] < 0 else b"@%d" % self.start[item]
        return np.frombuffer(super().__getitem__(self.source[item]).tobytes() + suffix, np.uint8)

    def between(self, start: int, stop: int) -> Ragged:
        return replace(self, source=self.source[start:stop], start=self.start[start:stop])
