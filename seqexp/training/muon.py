"""Muon (Jordan et al., 2024), with steps scaled to the size of AdamW's (Liu et al., 2025).

`torch.optim.Muon` takes nothing but matrices, and multiplies in bfloat16, which most CPUs only
emulate. It would also wait for the device to learn whether loss scaling skips a step.
"""

import torch
from torch import Tensor, nn

from seqexp.models.backbone import Backbone
from seqexp.training.adamw import FusedAdamW, Group

_COEFFICIENTS = 3.4445, -4.7750, 2.0315
_ITERATIONS = 5
_ADAMW_RMS = 0.2


def hidden_matrices(model: nn.Module) -> set[nn.Parameter]:
    """The backbones' weights that map vectors to vectors, so no embedding or depthwise filter."""
    backbones = [module for module in model.modules() if isinstance(module, Backbone)]
    return {
        weight
        for backbone in backbones
        for module in backbone.modules()
        if not isinstance(module, nn.Embedding | nn.EmbeddingBag)
        for weight in module.parameters(recurse=False)
        if weight.ndim > 1 and min(weight.shape[:2]) > 1
    }


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values moved near 1, by Newton-Schulz iterations."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = _COEFFICIENTS
    x = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class MuonWithAdamW(FusedAdamW):
    """Each group says by `muon` which of the two it takes."""

    def __init__(
        self, groups: list[Group], betas: tuple[float, float], eps: float, momentum: float
    ) -> None:
        super().__init__(groups, betas, eps)
        self._momentum = momentum

    def _update(self, group: Group, skipped: Tensor | None) -> None:
        if not group["muon"]:
            super()._update(group, skipped)
            return
        beta, lr = self._momentum, group["lr"]
        for weight in group["params"]:
            buffer = self._state_of(weight, "momentum_buffer")["momentum_buffer"]
            momentum = buffer.lerp(weight.grad, 1 - beta)
            nesterov = weight.grad.lerp(momentum, beta).flatten(1)
            update = orthogonalised(nesterov).reshape(weight.shape)
            size = lr * _ADAMW_RMS * max(nesterov.shape) ** 0.5
            moved = (weight * (1 - lr * group["weight_decay"])).sub_(update, alpha=size)
            for old, new in [(buffer, momentum), (weight, moved)]:
                old.copy_(new if skipped is None else old.where(skipped > 0, new))
