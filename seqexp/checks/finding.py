"""The outcome of one check, and what the checks share."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from seqexp.errors import SeqexpError


@dataclass(frozen=True)
class Finding:
    """`gap` is a difference that the promise says is zero, up to `tolerance` for rounding."""

    promise: str
    claim: str
    gap: float
    tolerance: float = 1e-5
    error: str | None = None
    """What the component raised, if the gap could not be measured."""

    @property
    def holds(self) -> bool:
        return self.gap <= self.tolerance


def measure(
    promise: str,
    claim: str,
    gaps: Callable[[], Iterable[float]],
    tolerance: float = 1e-5,
    dropout: bool = False,
) -> Finding:
    """The largest of the gaps. A component that raises has broken the claim too."""
    try:
        with plain_pytorch(dropout):
            return Finding(promise, claim, max(gaps()), tolerance)
    except SeqexpError:
        raise
    except Exception as error:
        return Finding(promise, claim, math.inf, tolerance, f"{type(error).__name__}: {error}")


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


@contextmanager
def plain_pytorch(dropout: bool = False) -> Iterator[None]:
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
    with torch.compiler.set_stance("force_eager"), nullcontext() if dropout else patches:
        yield


def without_builtin_dropout(module: nn.Module) -> None:
    """Switch off the dropout within PyTorch's recurrences, which `plain_pytorch` cannot reach."""
    for part in module.modules():
        if isinstance(part, nn.RNNBase):
            part.dropout = 0.0


def gradients(module: nn.Module) -> list[Tensor]:
    return [torch.zeros_like(p) if p.grad is None else p.grad for p in module.parameters()]
