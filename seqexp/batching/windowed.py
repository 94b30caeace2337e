"""The base of the two strategies for truncated backpropagation through time (TBPTT)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from seqexp.batching.plan import Plan, windows_in
from seqexp.batching.strategy import Strategy
from seqexp.errors import SeqexpError
from seqexp.settings import Count
from seqexp.utils.randomness import generator

_TRIAL_SEQUENCES = 20_000
_TRIAL_LENGTH = 30
"""A trial plan lasts this many times as long as its longest sequence."""


@dataclass(frozen=True, kw_only=True)
class Windowed(Strategy, ABC):
    """A step takes up to `window` tokens from each lane, and gradients stop at its start.

    Attributes:
        window: The tokens in a row. `batch_size` is then the number of lanes.
        carry: False starts every training window afresh, to measure what carrying is worth.
            Evaluation always carries.
        start_window: The window with which a length warm-up starts. It takes `ramp_epochs`.
    """

    window: Count
    carry: bool = True
    start_window: Count | None = None

    windowed: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_counts("window", "start_window")
        if (self.start_window or 0) > self.window:
            raise SeqexpError(f"start_window={self.start_window} is over window={self.window}.")
        if self.order == "fixed":
            raise SeqexpError("order=fixed is for whole sequences: use padded, packed or bucketed.")
        if self.max_tokens and self.max_tokens < self.window:
            raise SeqexpError(
                f"One row of window={self.window} is over max_tokens={self.max_tokens}. "
                "Raise max_tokens or lower window."
            )

    def _for_training(self, plan: Plan, random: np.random.Generator, joined: bool) -> Plan:
        plan.carries, plan.max_tokens = self.carry, self.max_tokens
        return plan

    @abstractmethod
    def _lay_out(self, lengths: np.ndarray, order: np.ndarray, lanes: int) -> Plan: ...

    def _plan(self, lengths: np.ndarray, random: np.random.Generator) -> Plan:
        order = self._ordered(lengths, random.permutation(len(lengths)))
        return self._lay_out(lengths, order, self._lanes(lengths))

    def _lanes(self, lengths: np.ndarray) -> int:
        if self.batch_size:
            return self.batch_size
        if self.max_tokens:
            return self.max_tokens // self.window
        assert self.tokens_per_step
        return self._lanes_for(self.tokens_per_step, lengths)

    def _lanes_for(self, target: int, lengths: np.ndarray) -> int:
        """How full a lane is depends on the lengths, so find the count by laying trials out.

        The trials ignore the seed and the epoch, which makes the count the same in all.
        """
        if not lengths.any():
            return 1
        # A trial must last long beside its longest sequence, during whose end lanes stand empty.
        steps = _TRIAL_LENGTH * int(windows_in(lengths.max(), self.window))
        size = min(len(lengths), max(_TRIAL_SEQUENCES, int(steps * target / lengths.mean())))
        random = generator(0, 0, "lanes")
        repeats = min(8, max(1, _TRIAL_SEQUENCES // size))
        trials = [random.choice(lengths, size, replace=False) for _ in range(repeats)]
        tokens = max(1, sum(int(trial.sum()) for trial in trials))
        ordered = [(trial, self._ordered(trial, np.arange(size))) for trial in trials]

        means: dict[int, float] = {}
        lanes = min(size, max(1, round(target / self.window)))
        while lanes not in means and len(means) < 8:
            means[lanes] = tokens / sum(len(self._lay_out(*each, lanes)) for each in ordered)
            lanes = min(size, max(1, round(lanes * target / means[lanes])))
        return min(means, key=lambda count: abs(means[count] - target))
