"""Whole sequences of similar length."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from seqexp.batching.cutting import arranged, even_batches, full_batches
from seqexp.batching.edges import bucket_of, equal_count_edges, optimal_edges
from seqexp.batching.plan import Plan
from seqexp.batching.strategy import Strategy
from seqexp.errors import SeqexpError
from seqexp.settings import Count

_RULES = {"optimal": optimal_edges, "equal_count": equal_count_edges}


@dataclass(frozen=True, kw_only=True)
class Bucketed(Strategy):
    """Each step is drawn at random from one bucket of lengths, and the steps are shuffled.

    Give one of `batch_size`, `max_tokens` and `tokens_per_step`, as for any `Strategy`. Its `order`
    arranges the steps, by the longest sequence of each.

    Attributes:
        buckets: How many buckets. By default 8 to 60, one for every 8 steps, so that batch-mates
            still change between epochs. A short epoch gets no more than one for every 3 steps.
        edges: `optimal` (least padding), `equal_count`, or each bucket's greatest length.
            Sequences beyond the last given edge form one more bucket.
    """

    buckets: Count | None = None
    edges: Literal["optimal", "equal_count"] | Sequence[int] = "optimal"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_counts("buckets")
        if isinstance(self.edges, str):
            if self.edges not in _RULES:
                raise SeqexpError(f"edges={self.edges} is not optimal, equal_count or a list.")
        elif any(low >= high for low, high in pairwise([0, *self.edges])):
            raise SeqexpError(f"edges={list(self.edges)} must be rising lengths above 0.")
        elif self.buckets:
            raise SeqexpError("A list of edges fixes the number of buckets: leave buckets unset.")

    def _plan(self, lengths: np.ndarray, random: np.random.Generator) -> Plan:
        if not len(lengths):
            return Plan(lengths, lengths, lengths)
        order = self._ordered(lengths, random.permutation(len(lengths)))
        bucket = bucket_of(lengths, self._edges(lengths))[order]
        order = order[np.argsort(bucket, kind="stable")]
        counts = np.bincount(bucket)

        costs = self._costs(lengths)
        tokens_per_cost = lengths.sum() / max(1, costs.sum())
        batches: list[np.ndarray] = []
        tokens = steps = 0
        for members in np.split(costs[order], np.cumsum(counts[counts > 0])[:-1]):
            if self.batch_size:
                batches.append(full_batches(len(members), self.batch_size))
            elif self.max_tokens:
                rows = max(1, int(self.max_tokens // members.max(initial=1)))
                batches.append(even_batches(len(members), -(-len(members) // rows)))
            elif self.tokens_per_step:
                # Rounding the running total keeps the buckets' errors from adding up.
                tokens += members.sum() * tokens_per_cost
                wanted = round(tokens / self.tokens_per_step) - steps
                batches.append(even_batches(len(members), wanted))
                steps += len(batches[-1])
        sizes = np.concatenate(batches)
        turns = random.permutation(len(sizes))
        if self.order not in ("random", "fixed"):
            longest = np.maximum.reduceat(lengths[order], np.cumsum(sizes) - sizes)
            turns = np.argsort(arranged(longest, turns, self.order, len(lengths) // self.bin_size))
        return Plan.of_batches(lengths, order, sizes, turns)

    def _edges(self, lengths: np.ndarray) -> np.ndarray:
        if not isinstance(self.edges, str):
            return np.asarray(self.edges)
        if self.batch_size:
            steps = len(lengths) // self.batch_size
        else:
            steps = int(lengths.sum()) // (self.max_tokens or self.tokens_per_step or 1)
        usual = min(60, max(steps // 8, min(8, steps // 3), 1))
        return _RULES[self.edges](lengths, self.buckets or usual)
