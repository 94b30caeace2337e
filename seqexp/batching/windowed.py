"""What the two strategies that cut sequences along time have in common."""

from abc import abstractmethod
from bisect import bisect_left
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np

from seqexp.batching.plan import Plan
from seqexp.batching.strategy import Strategy
from seqexp.errors import SeqexpError
from seqexp.randomness import generator
from seqexp.settings import Count

_TRIAL_SEQUENCES = 20_000


@dataclass(frozen=True, kw_only=True)
class Windowed(Strategy):
    """A step takes up to `window` tokens from each lane, and gradients stop at its start."""

    window: Count

    windowed: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_counts("window")
        if self.max_tokens and self.max_tokens < self.window:
            raise SeqexpError(
                f"One row of window={self.window} is over max_tokens={self.max_tokens}. "
                "Raise max_tokens or lower window."
            )

    @abstractmethod
    def _lay_out(self, lengths: np.ndarray, order: np.ndarray, lanes: int) -> Plan: ...

    def _plan(self, lengths: np.ndarray, random: np.random.Generator) -> Plan:
        return self._lay_out(lengths, random.permutation(len(lengths)), self._lanes(lengths))

    def _lanes(self, lengths: np.ndarray) -> int:
        if self.batch_size:
            return self.batch_size
        if self.max_tokens:
            return self.max_tokens // self.window
        # How full a lane is depends on the lengths, so lay a sample out to find the lane count.
        # The sample ignores the seed and the epoch, which makes the count the same in all.
        assert self.tokens_per_step
        target = float(self.tokens_per_step)
        sample = lengths[generator(0, 0, "lanes").permutation(len(lengths))[:_TRIAL_SEQUENCES]]
        order = np.arange(len(sample))

        @cache
        def mean(lanes: int) -> float:
            return float(sample.sum()) / max(1, len(self._lay_out(sample, order, lanes)))

        most = max(1, min(self.tokens_per_step, len(sample)))
        enough = 1 + bisect_left(range(1, most), target, key=mean)
        return min(max(1, enough - 1), enough, key=lambda lanes: abs(mean(lanes) - target))
