"""The whole-sequence strategies as a `batch_sampler` for any `DataLoader`."""

from collections.abc import Iterator

from numpy.typing import ArrayLike

from seqexp.batching.epochs import Epochs
from seqexp.batching.strategy import Strategy
from seqexp.errors import SeqexpError


class BatchSampler(Epochs):
    """Yields lists of indices, each index once an epoch.

    Args:
        strategy: A `Padded`, `Bucketed` or `Packed`, which sizes and orders the batches.
        lengths: (S,) the number of tokens in each of the dataset's sequences.
        seed: With the epoch, it fixes the order.

    Example:
        >>> sampler = BatchSampler(Bucketed(max_tokens=8000), lengths, seed=0)
        >>> loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=pad)
    """

    def __init__(self, strategy: Strategy, lengths: ArrayLike, seed: int = 0) -> None:
        super().__init__(strategy, lengths, seed)
        if strategy.windowed:
            raise SeqexpError(
                f"{type(strategy).__name__} cuts sequences into windows, which a list of indices "
                "cannot express. Use Padded, Packed or Bucketed, or seqexp.Loader."
            )

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[list[int]]:
        return (rows.sequence.tolist() for rows in self._pass())
