"""Any strategy's batches, for a training loop of your own."""

from collections.abc import Iterator
from functools import partial

import torch

from seqexp.batching.batch import Batch
from seqexp.batching.collate import collate, collate_packed
from seqexp.batching.epochs import Epochs
from seqexp.batching.strategy import Strategy
from seqexp.batching.windowed import Windowed
from seqexp.data.corpus import Corpus
from seqexp.errors import SeqexpError


class Loader(Epochs):
    """Yields batches that cover each token once an epoch, and resumes exactly.

    It takes the place of a `DataLoader`. A batch is one gather, so it needs no workers. It has
    `steps` and no `len`: epochs differ in length, and Lightning would cut all to the first's.

    Args:
        corpus: The sequences, from `seqexp.corpus`.
        strategy: Such as `seqexp.Stateful(batch_size=16, window=20)`.
        seed: Fixes the order of each epoch.
        device: Where the batches' tensors are put.

    Yields:
        A `Batch`. A field for each token is (B, T, ...) with zeros as padding, or (N, ...) under
        `Packed`. A field for each sequence is (B, ...).
    """

    def __init__(
        self, corpus: Corpus, strategy: Strategy, seed: int = 0, device: torch.device | str = "cpu"
    ) -> None:
        if not isinstance(corpus, Corpus):
            raise SeqexpError('A Loader takes a corpus: seqexp.corpus({"x": list_of_arrays}).')
        if isinstance(strategy, Windowed) and not strategy.carry:
            raise SeqexpError("A Loader holds no state, so carry=False cannot act. Use no Carry.")
        super().__init__(strategy, corpus.lengths, seed)
        self._corpus = corpus
        self._device = device
        packed = partial(collate_packed, size=self._plan.packed_size)
        self._collate = packed if strategy.packed else collate

    def __iter__(self) -> Iterator[Batch]:
        for rows in self._pass():
            yield self._collate(self._corpus, rows, self._device, self._seed, self._epoch)
