"""The base of the strategies that cut one line of whole sequences into batches."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from seqexp.batching.cuts import equal_cost_batches, even_batches, full_batches
from seqexp.batching.plan import Plan
from seqexp.batching.strategy import Strategy


@dataclass(frozen=True, kw_only=True)
class Whole(Strategy):
    def _plan(self, lengths: np.ndarray, random: np.random.Generator) -> Plan:
        order = self._ordered(lengths, random.permutation(len(lengths)))
        if self.batch_size:
            sizes = full_batches(len(order), self.batch_size)
        elif self.tokens_per_step:
            steps = round(lengths.sum() / self.tokens_per_step)
            if self.order == "random" and self.cost == "linear":
                sizes = even_batches(len(order), steps)
            else:
                sizes = equal_cost_batches(self._costs(lengths[order]), steps)
        else:
            assert self.max_tokens
            order, sizes = self._fill(lengths, order, self.max_tokens)
        plan = Plan.of_batches(lengths, order, sizes, self._turns(len(sizes), random))
        plan.packed = self.packed
        return plan

    @abstractmethod
    def _fill(
        self, lengths: np.ndarray, order: np.ndarray, budget: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The sequences batch by batch, and the size of each batch."""
