"""Whole sequences in random order."""

from dataclasses import dataclass

import numpy as np

from seqexp.batching.plan import Plan
from seqexp.batching.strategy import Strategy, even_batches, full_batches, too_long
from seqexp.errors import SeqexpError
from seqexp.settings import Count


@dataclass(frozen=True, kw_only=True)
class Padded(Strategy):
    """Whole sequences in random order, padded to the longest in the step.

    Give one of `batch_size`, `max_tokens` and `tokens_per_step`, as for any `Strategy`.

    Attributes:
        pad_to: A fixed length to pad to instead. A longer training sequence is refused.
    """

    pad_to: Count | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_counts("pad_to")
        if self.pad_to and self.max_tokens and self.pad_to > self.max_tokens:
            raise SeqexpError(
                f"One row of pad_to={self.pad_to} is over max_tokens={self.max_tokens}. "
                "Raise max_tokens or lower pad_to."
            )

    def misfit(self, lengths: np.ndarray) -> tuple[int, str] | None:
        return too_long(lengths, "pad_to", self.pad_to) or super().misfit(lengths)

    def _plan(self, lengths: np.ndarray, random: np.random.Generator) -> Plan:
        order = random.permutation(len(lengths))
        if self.batch_size:
            sizes = full_batches(len(order), self.batch_size)
        elif self.tokens_per_step:
            sizes = even_batches(len(order), round(lengths.sum() / self.tokens_per_step))
        else:
            assert self.max_tokens
            sizes = _fill(np.maximum(lengths[order], self.pad_to or 1), self.max_tokens)
        steps = np.arange(len(sizes))
        return Plan.of_batches(lengths, order, sizes, steps, pad_to=self.pad_to or 0)


def _fill(lengths: np.ndarray, budget: int) -> np.ndarray:
    """Batch sizes that take sequences in order for as long as the padded batch fits."""
    sizes = []
    rows = width = 0
    for length in lengths.tolist():
        if length > width:
            width = length
        if rows and (rows + 1) * width > budget:
            sizes.append(rows)
            rows, width = 0, length
        rows += 1
    return np.array([*sizes, rows] if rows else [], dtype=np.int64)
