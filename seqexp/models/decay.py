"""The decay `exp(-A * step)` of Mamba-2 (Dao and Gu, 2024), which gated DeltaNet shares."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

_FIRST_RATES = 1.0, 16.0
_FIRST_STEPS = 0.001, 0.1


class Decay(nn.Module):
    """A learned decay, which starts with memories of under a token up to a thousand tokens."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.log_rate = nn.Parameter(torch.empty(heads).uniform_(*_FIRST_RATES).log())
        step = torch.empty(heads).uniform_(*map(math.log, _FIRST_STEPS)).exp()
        self.step_bias = nn.Parameter(step.expm1().log())

    def forward(self, projected: Tensor) -> tuple[Tensor, Tensor]:
        """From (..., heads), the logarithm of the decay and the step, each of that shape."""
        step = softplus(projected + self.step_bias)
        return -self.log_rate.exp() * step, step
