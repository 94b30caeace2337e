"""What trial passes of a model share."""

import math
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy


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


@torch.no_grad()
def perturb(module: nn.Module, noise: float = 1.0) -> None:
    """Move the weights as training might. Weights near zero get noise, and the others shrink.

    Shrinking keeps a weight's sign and keeps it below 1, on which a decay may depend.
    """
    random = torch.Generator().manual_seed(0)
    for name, parameter in module.named_parameters():
        # A spectral norm keeps estimates that belong to the weights as they are.
        normed = "parametrizations." in name or name.endswith("_orig")
        if parameter.requires_grad and not (normed or is_lazy(parameter)) and parameter.numel():
            scale = 0.3 / math.sqrt(parameter[0].numel() if parameter.ndim > 1 else 1)
            drawn = torch.randn(parameter.shape, generator=random) * scale * noise
            factor = 1 - torch.rand(parameter.shape, generator=random) / 2
            small = parameter.abs() < scale / 10
            parameter.copy_(torch.where(small, parameter + drawn, parameter * factor))


def eagerly() -> AbstractContextManager[Any]:
    """Without the compiler. It is not imported just to switch it off, since that takes seconds."""
    compiled = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if compiled else nullcontext()
