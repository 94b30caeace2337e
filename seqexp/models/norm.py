"""RMS normalisation (Zhang and Sennrich, 2019) over the last dimension, in float32 at least."""

import torch
from torch import Tensor, nn

from seqexp.models.kernels.choice import kernels_for, takes


def normalise(x: Tensor, weight: Tensor, epsilon: float, gate: Tensor | None = None) -> Tensor:
    """With a gate, `x * silu(gate)` is what is normalised."""
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    if takes(x, weight, x if gate is None else gate):
        return kernels_for("norm", x.device).normalise(x, weight, epsilon, gate)
    if gate is not None:
        x = x * nn.functional.silu(gate)
    return weight * x * (x.square().mean(-1, keepdim=True) + epsilon).rsqrt()


class RMSNorm(nn.Module):
    def __init__(self, size: int, epsilon: float) -> None:
        super().__init__()
        self.weight, self.epsilon = nn.Parameter(torch.ones(size)), epsilon

    def forward(self, x: Tensor, gate: Tensor | None = None) -> Tensor:
        return normalise(x, self.weight, self.epsilon, gate)
