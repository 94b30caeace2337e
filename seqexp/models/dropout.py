"""Dropout whose masks belong to tokens, not to the batch in which they happen to be.

A whole-sequence loss under windows runs each token twice, and both passes must drop the same
units. The same property makes dropout independent of accumulation and of the process count.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from itertools import count

import torch
from torch import Tensor, nn

_MASKS = 1 << 18
_keyed: ContextVar[tuple[Tensor, Iterator[int]] | None] = ContextVar("keyed", default=None)


@contextmanager
def keyed(keys: Tensor) -> Iterator[None]:
    """Within the block, `Dropout` takes its masks from (B, T) random integers below 2**31."""
    token = _keyed.set((keys, count(1)))
    try:
        yield
    finally:
        _keyed.reset(token)


class Dropout(nn.Module):
    """Dropout on (B, T, H). Outside a `keyed` block it is PyTorch's own."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.p:
            return x
        if (context := _keyed.get()) is None:
            return nn.functional.dropout(x, self.p)
        keys, calls = context
        # Each call within a block scrambles the keys by its own odd multiplier.
        multiplier = (next(calls) * 0x9E3779B1) % (1 << 31) | 1
        starts = (keys[:, : x.shape[1]] * multiplier >> 13) & (_MASKS - 1)
        masks = _masks(self.p, x.shape[-1], x.dtype, x.device)
        return x * masks.index_select(0, starts.flatten()).view(x.shape)


@lru_cache(maxsize=32)
def _masks(p: float, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """(_MASKS, size) overlapping views of one random vector. Copying one beats drawing one."""
    uniform = torch.rand(_MASKS + size - 1, generator=torch.Generator().manual_seed(0))
    return ((uniform >= p) / (1 - p)).to(device, dtype).unfold(0, size, 1)
