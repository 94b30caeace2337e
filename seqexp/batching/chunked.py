"""Truncated backpropagation through time, over batches of whole sequences."""

from dataclasses import dataclass

import numpy as np

from seqexp.batching.cutting import full_batches
from seqexp.batching.plan import Plan, windows_in
from seqexp.batching.windowed import Windowed


@dataclass(frozen=True, kw_only=True)
class Chunked(Windowed):
    """A random batch is cut into windows. The next batch starts when its longest row ends.

    Give `window`, and one of `batch_size`, `max_tokens` and `tokens_per_step`, as for `Windowed`.
    """

    def _lay_out(self, lengths: np.ndarray, order: np.ndarray, lanes: int) -> Plan:
        sizes = full_batches(len(order), lanes)
        longest = np.maximum.reduceat(lengths[order], np.cumsum(sizes) - sizes)
        steps = windows_in(longest, self.window)
        return Plan.of_batches(lengths, order, sizes, np.cumsum(steps) - steps, self.window)
