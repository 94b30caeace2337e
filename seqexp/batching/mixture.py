"""Epochs in which each of several sources has a given share of the tokens."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from seqexp.data.corpus import Corpus
from seqexp.utils.randomness import generator


def draw(
    lengths: np.ndarray, sources: np.ndarray, shares: Sequence[float], seed: int, epoch: int
) -> np.ndarray:
    """The sequences of an epoch that has as many tokens as all have together, with any repeats.

    A source is an endless stream of passes through its sequences, each in a new order. An epoch
    takes the sequences that begin in its stretch of that stream.

    Args:
        lengths: (S,) each sequence's tokens.
        sources: (S,) the index of its source among the `shares`.
    """

    def stretches() -> Iterator[np.ndarray]:
        for source, share in enumerate(shares):
            members = np.flatnonzero(sources == source)
            size = int(lengths[members].sum())
            start, stop = (round(share * int(lengths.sum()) * e) for e in (epoch, epoch + 1))
            for turn in range(start // size, -(-stop // size)):
                order = generator(seed, turn, f"source {source}").permutation(members)
                begins = turn * size + lengths[order].cumsum() - lengths[order]
                yield order[(start <= begins) & (begins < stop)]

    return np.concatenate(list(stretches()))


class Drawn(Corpus):
    """The sequences of `whole` at `indices`. A repeat is a sequence, so it has its own noise.

    No token is copied, so the `offsets` tell only where each sequence starts.
    """

    def __init__(self, whole: Corpus, indices: np.ndarray) -> None:
        fields = {name: values.take(indices, axis=0) for name, values in whole.sequences.items()}
        super().__init__(whole.offsets[np.append(indices, -1)], whole.tokens, fields)
        self.whole, self.indices, self.lengths = whole, indices, whole.lengths[indices]

    def name(self, sequence: int) -> str:
        return self.whole.name(self.indices[sequence])

    def per_sequence(self, compute: Callable[[Corpus], np.ndarray]) -> np.ndarray:
        return compute(self.whole)[self.indices]
