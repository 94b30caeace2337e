"""The outcome of one check."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Finding:
    """`gap` is a difference that the promise says is zero, up to `tolerance` for rounding."""

    promise: str
    claim: str
    gap: float
    tolerance: float = 1e-5

    @property
    def holds(self) -> bool:
        return self.gap <= self.tolerance


def relative_gap(expected: Iterable[Tensor], actual: Iterable[Tensor]) -> float:
    """The largest difference, as a share of the largest expected value."""
    pairs = [
        (e.detach().double(), a.detach().double()) for e, a in zip(expected, actual, strict=True)
    ]
    if any(e.shape != a.shape for e, a in pairs):
        return math.inf
    if not any(e.numel() for e, _ in pairs):
        return 0.0
    wanted, found = (torch.cat([t.flatten() for t in side]) for side in zip(*pairs, strict=True))
    # Equal infinities, as in an attention mask, neither differ nor set the scale.
    gap = (wanted - found).where(wanted != found, 0).abs().max()
    scale = wanted.nan_to_num(0, 0, 0).abs().max().clamp(min=1e-30)
    return float((gap / scale).nan_to_num(math.inf, math.inf))


def without_global_dropout(module: nn.Module) -> None:
    """Switch off PyTorch's own dropout, whose masks depend on the shape of the batch."""
    for part in module.modules():
        if isinstance(part, nn.Dropout | nn.Dropout1d | nn.Dropout2d | nn.AlphaDropout):
            part.p = 0.0
        elif isinstance(part, nn.RNNBase | nn.MultiheadAttention):
            part.dropout = 0.0


def gradients(module: nn.Module) -> list[Tensor]:
    return [torch.zeros_like(p) if p.grad is None else p.grad for p in module.parameters()]
