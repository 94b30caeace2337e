"""PyTorch's CUDA kernels for attention within packed sequences, in one call and without a mask.

Queries, keys and values are (N, heads, size). The (B + 1,) `offsets` have no empty sequence.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.backends.cuda import SDPAParams, can_use_efficient_attention, can_use_flash_attention

from seqexp.models.kernels.attention import attend
from seqexp.models.kernels.self_check import Comparison, agrees, noise

Kernel = Callable[[Tensor, Tensor, Tensor, Tensor, int, int | None, bool], Tensor]
"""It takes the queries, keys, values, offsets, longest length, context and whether it is causal."""

aten: Any = torch.ops.aten
_TRIAL_OFFSETS, _TRIAL_CONTEXT = (0, 1, 301, 338), 40


def kernel_for(x: Tensor, context: int | None, causal: bool) -> Kernel | None:
    """The kernel for queries like `x`, if there is one and it agrees with the definition."""
    if not (x.is_cuda and len(x)) or x.shape[-1] % 8 or torch.compiler.is_compiling():
        return None
    by_head = x.transpose(0, 1)[None]
    parameters = SDPAParams(by_head, by_head, by_head, None, 0.0, causal, False)
    usable: dict[Kernel, bool] = {
        _flash: can_use_flash_attention(parameters),
        _Efficient.apply: can_use_efficient_attention(parameters) and (causal or not context),
    }
    trial = x.dtype, x.shape[-1], context and _TRIAL_CONTEXT, causal
    for kernel in filter(usable.get, usable):
        if agrees("A variable-length attention kernel", _comparison, x.device, kernel, *trial):
            return kernel
    return None


def _flash(
    query: Tensor, key: Tensor, value: Tensor,
    offsets: Tensor, longest: int, context: int | None, causal: bool,
) -> Tensor:  # fmt: skip
    """What `varlen_attn` calls. That function would import the compiler, which takes seconds."""
    behind = context - 1 if context else -1
    return aten._flash_attention_forward(
        query, key, value, offsets, offsets, longest, longest, 0.0, causal, False,
        window_size_left=behind, window_size_right=0 if causal else behind,
    )[0]  # fmt: skip


class _Efficient(torch.autograd.Function):
    """It takes float32 too, but only a causal window. PyTorch's own derivative drops the window."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor,
        offsets: Tensor, longest: int, context: int | None, causal: bool,
    ) -> Tensor:  # fmt: skip
        inputs = query[None], key[None], value[None]
        output, logsumexp, seed, counter, _, _ = aten._efficient_attention_forward(
            *inputs, None, offsets, offsets, longest, longest, 0.0, int(causal), True,
            window_size=context,
        )  # fmt: skip
        ctx.save_for_backward(*inputs, output, offsets, logsumexp, seed, counter)
        ctx.settings = longest, context, causal
        return output[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, output, offsets, logsumexp, seed, counter = ctx.saved_tensors
        longest, context, causal = ctx.settings
        d_query, d_key, d_value, _ = aten._efficient_attention_backward(
            gradient[None], *inputs, None, output, offsets, offsets, longest, longest,
            logsumexp, 0.0, seed, counter, int(causal), False, window_size=context,
        )  # fmt: skip
        return d_query[0], d_key[0], d_value[0], None, None, None, None


def _comparison(
    device: torch.device, kernel: Kernel, dtype: torch.dtype,
    size: int, context: int | None, causal: bool,
) -> Comparison:  # fmt: skip
    offsets = torch.tensor(_TRIAL_OFFSETS, dtype=torch.int32, device=device)
    lengths = offsets.diff().tolist()
    one = partial(attend, real=None, context=context, causal=causal)

    def run(x: Tensor) -> list[Tensor]:
        query, key, value = x.unbind(1)
        return [kernel(query, key, value, offsets, max(lengths), context, causal)]

    def definition(x: Tensor) -> list[Tensor]:
        return [torch.cat([one(*each[None].unbind(2))[0] for each in x.split(lengths)])]

    return Comparison(
        kernel=run,
        definition=definition,
        inputs=noise((_TRIAL_OFFSETS[-1], 3, 2, size), device=device, dtype=dtype),
        tolerance=max(2e-3, 3 * torch.finfo(dtype).eps),
    )
