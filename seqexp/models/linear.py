"""A linear layer that uses all of an AMD processor's vector width.

PyTorch's float32 products go to MKL, which uses AVX-512 only on Intel's processors. oneDNN uses it
on AMD's too, and is twice as fast there. It compiles and keeps half a megabyte for each new shape,
so rows go to it in tiles of a few sizes.
"""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from seqexp.models.kernels.choice import cpu_kernels_accept

_TILES = (2048, 1024, 512, 256, 128)
_LEAST_WEIGHTS, _LEAST_ROWS = 128 * 128, 256
"""With fewer, oneDNN's calls cost what it saves."""


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
        if traced or not (self._gains(input) and cpu_kernels_accept(input, self.weight)):
            return nn.functional.linear(input, self.weight, self.bias)
        rows = input.flatten(0, -2).contiguous()
        return _Tiled.apply(rows, self.weight, self.bias).unflatten(0, input.shape[:-1])

    def _gains(self, x: Tensor) -> bool:
        if x.numel() < _LEAST_ROWS * self.in_features:
            return False
        is_large = self.weight.numel() >= _LEAST_WEIGHTS
        fits = x.shape[-1] == self.in_features  # Otherwise PyTorch has the clearer error.
        return is_large and fits and _is_faster() and not torch.is_autocast_enabled("cpu")


@cache
def _is_faster() -> bool:
    info = Path("/proc/cpuinfo")
    is_amd = info.exists() and "AuthenticAMD" in info.read_text()
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    return is_amd and has_both and torch.backends.cpu.get_cpu_capability() == "AVX512"


class _Tiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _by_rows(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        d_y = d_y.contiguous()
        d_x = d_weight = d_bias = None
        if ctx.needs_input_grad[0]:
            d_x = _by_rows(d_y, weight.t(), None)
        if ctx.needs_input_grad[1]:
            for d_tile, tile in zip(_tiles(d_y), _tiles(x), strict=True):
                part = _product(d_tile.t(), tile.t(), None, len(tile))
                d_weight = part if d_weight is None else d_weight.add_(part)
        if ctx.needs_input_grad[2]:
            d_bias = d_y.sum(0)
        return d_x, d_weight, d_bias


def _by_rows(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    parts = [_product(tile, weight, bias, len(tile)) for tile in _tiles(x)]
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _tiles(x: Tensor) -> tuple[Tensor, ...]:
    """As many rows as possible in `_TILES`, and then the rest."""
    sizes, left = [], len(x)
    for size in _TILES:
        count, left = divmod(left, size)
        sizes += [size] * count
    return x.split([*sizes, left] if left else sizes)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None, rows: int) -> Tensor:
    # oneDNN's operator has no derivative, which the gradient of a gradient would need.
    if rows not in _TILES or torch.is_grad_enabled():
        return nn.functional.linear(x, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
