"""RMS normalisation (Zhang and Sennrich, 2019) over the last dimension, in float32 at least."""

import torch
from torch import Tensor, nn

from seqexp.models.kernels.choice import kernels_for, takes


def normalise(x: Tensor, epsilon: float) -> Tensor:
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    if takes(x):
        return kernels_for("norm", x.device).Normalise.apply(x, epsilon)
    return x * (x.square().mean(-1, keepdim=True) + epsilon).rsqrt()


class RMSNorm(nn.Module):
    def __init__(self, size: int, epsilon: float) -> None:
        super().__init__()
        self.weight, self.epsilon = nn.Parameter(torch.ones(size)), epsilon

    def forward(self, x: Tensor) -> Tensor:
        return self.weight * normalise(x, self.epsilon)
