"""Cross-entropy over a large vocabulary, in one (N, V) buffer where autograd would use four."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable


def softmax_loss(head: nn.Linear, y: Tensor, targets: Tensor) -> Tensor:
    """(N,) negative log-probabilities of the `targets` under `softmax(head(y))`."""
    if torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu"):
        return nn.functional.cross_entropy(head(y), targets, reduction="none")
    return _SoftmaxLoss.apply(y, head.weight, head.bias, targets[:, None])


class _SoftmaxLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
        logits = torch.addmm(bias, y, weight.t())
        logits -= logits.amax(dim=1, keepdim=True)
        chosen = logits.gather(1, targets)
        totals = logits.exp_().sum(dim=1, keepdim=True)
        # The gradient is softmax minus one-hot. This is that, times each row's total.
        logits.scatter_(1, targets, logits.gather(1, targets) - totals)
        ctx.save_for_backward(y, weight, logits, totals)
        return (totals.log() - chosen).squeeze(1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_losses: Tensor) -> tuple[Tensor | None, ...]:
        y, weight, errors, totals = ctx.saved_tensors
        # Scaling the (N, H) side of each product saves a pass over the buffer.
        scale = d_losses[:, None] / totals
        return (errors @ weight) * scale, errors.t() @ (y * scale), errors.t().mv(scale[:, 0]), None
