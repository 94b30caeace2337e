"""What trial passes of a model share."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import pairwise
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

Outputs = list[list[Tensor]]
"""Rows of tensors. Each column is compared on a scale of its own."""
Comparison = tuple[Outputs, Outputs]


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


def gap_beyond_noise(model: nn.Module, compare: Callable[[], Comparison], allowed: float) -> float:
    """The gap between what `compare` expects and what it finds, or 0 if that is only noise.

    A gap is measured three times, with the weights moved in their last digits. It counts if it
    shows each time, which a near tie in a router does not. It must also be well above the
    changes in the reference from one time to the next, which rounding and sampling are not.
    """
    gaps, references = [], []
    for _ in range(3):
        expected, actual = compare()
        gaps.append(largest_gap(expected, actual))
        if gaps[-1] <= allowed:
            return 0.0
        references.append(expected)
        for weight in filter(Tensor.is_floating_point, model.parameters()):
            weight.data.mul_(1 + 1e-5 * torch.randn_like(weight))
    noise = min(largest_gap(*pair) for pair in pairwise(references))
    return min(gaps) if min(gaps) > 4 * noise else 0.0


def largest_gap(expected: Outputs, actual: Outputs) -> float:
    return max(map(relative_gap, zip(*expected, strict=True), zip(*actual, strict=True)))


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


@contextmanager
def plain_pytorch() -> Iterator[None]:
    """Without the compiler, which so many shapes would exhaust, and without PyTorch's `dropout`.

    Its masks depend on the shape of the batch, which the promises allow.
    """
    attention = nn.functional.scaled_dot_product_attention

    def attend(*arguments: Any, dropout_p: float = 0.0, **rest: Any) -> Tensor:
        if len(arguments) > 4:  # The fifth is dropout_p.
            arguments = (*arguments[:4], 0.0, *arguments[5:])
        return attention(*arguments, **rest)

    names = ("dropout", "dropout1d", "dropout2d", "alpha_dropout")
    plain: dict[str, Any] = dict.fromkeys(names, lambda input, *_, **__: input)
    patches = patch.multiple(nn.functional, scaled_dot_product_attention=attend, **plain)
    # PyTorch's recurrences drop within their kernels, at the rate that this attribute gives.
    zero = property(lambda _: 0.0, lambda layer, p: vars(layer).update(dropout=p))
    with eagerly(), patches, patch.object(nn.RNNBase, "dropout", zero, create=True):
        yield


def gradients(leaves: Iterable[Tensor]) -> list[Tensor]:
    return [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]
