"""The size of a step and the number of epochs, where they are left to the data."""

import math
from dataclasses import dataclass, replace

import numpy as np

from seqexp.batching.strategy import Strategy
from seqexp.settings import Count

_STEPS_AN_EPOCH = 16
_SEQUENCES_A_STEP = 8
_GREATEST_GROWTH = 16
"""A step is at most this many times the suggested one, so that long sequences fit in memory."""
_MOST_EPOCHS = 100


@dataclass(frozen=True, kw_only=True)
class AutoBudget:
    """The rules behind `auto`. A run applies them again when it resumes, so they must not change.

    Attributes:
        step: Whether `batching.tokens_per_step` is `auto`.
        epochs: Whether `trainer.epochs` is.
        min_steps: The steps that a small corpus is to get.
    """

    step: bool = False
    epochs: bool = False
    min_steps: Count = 1000

    def strategy(self, suggested: Strategy, lengths: np.ndarray, per_token: bool) -> Strategy:
        """A small corpus gets smaller steps. One label a sequence needs several sequences."""
        if not self.step:
            return suggested
        usual = suggested.tokens_per_step or 1
        size = int(lengths.sum())
        tokens = min(usual, size // _STEPS_AN_EPOCH)
        if not per_token:
            several = size * min(_SEQUENCES_A_STEP, len(lengths)) // len(lengths)
            tokens = max(tokens, min(several, _GREATEST_GROWTH * usual))
        return replace(suggested, tokens_per_step=max(1, tokens))

    def epoch_count(self, suggested: int, strategy: Strategy, lengths: np.ndarray) -> int:
        """Enough epochs for `min_steps`, from the suggested number up to a limit."""
        if not self.epochs:
            return suggested
        steps: float = len(strategy.evaluation_plan(lengths))
        # The nominal steps of an epoch give all strategies the same number of epochs. Where they
        # are off by a factor of two, as for a few long sequences, the plan's own steps count.
        tokens = strategy.tokens_per_step
        if tokens and 0.5 < lengths.sum() / tokens / steps < 2:
            steps = lengths.sum() / tokens
        return max(suggested, min(_MOST_EPOCHS, math.ceil(self.min_steps / steps)))
