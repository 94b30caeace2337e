"""The outcome of one check, and what the checks share."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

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
