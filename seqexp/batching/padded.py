"""Whole sequences in random order."""

from dataclasses import dataclass

import numpy as np

from seqexp.batching.strategy import Strategy, too_long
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
        if self.pad_to and self.max_tokens and self._costs(np.array(self.pad_to)) > self.max_tokens:
            raise SeqexpError(
                f"One row of pad_to={self.pad_to} is over max_tokens={self.max_tokens}. "
                "Raise max_tokens or lower pad_to."
            )

    def misfit(self, lengths: np.ndarray) -> tuple[int, str] | None:
        return too_long(lengths, "pad_to", self.pad_to) or super().misfit(lengths)
