"""RMS normalisation (Zhang and Sennrich, 2019) over the last dimension, in float32 at least."""

import torch
from torch import Tensor, nn

from seqexp.models.kernels.choice import cpu_kernels_accept, kernels_for


def normalise(x: Tensor, weight: Tensor, epsilon: float, gate: Tensor | None = None) -> Tensor:
    """Normalise (..., H), or else `x * silu(gate)`, and scale it by the (H,) weight."""
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    if cpu_kernels_accept(x, weight, x if gate is None else gate):
        return kernels_for("norm", x.device).normalise(x, weight, epsilon, gate)
    if gate is not None:
        x = x * nn.functional.silu(gate)
    return weight * x * (x.square().mean(-1, keepdim=True) + epsilon).rsqrt()


class RMSNorm(nn.Module):
    def __init__(self, size: int, epsilon: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(size))
        self.epsilon = epsilon

    def forward(self, x: Tensor, gate: Tensor | None = None) -> Tensor:
        return normalise(x, self.weight, self.epsilon, gate)
