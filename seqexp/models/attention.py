"""Causal self-attention over the last `context` tokens, with rotary positions."""

import torch
from torch import Tensor, nn

_SHORTEST_BLOCK = 128
_ROTARY_BASE = 10_000


def attend(
    query: Tensor, key: Tensor, value: Tensor, missing: Tensor | None, context: int
) -> Tensor:
    """(B, heads, T, size) outputs, in memory that grows with T and not with its square.

    Args:
        query: For the T new tokens.
        key: Not yet rotated. Like `value`, it may start with carried tokens.
        missing: (B,) how many of the carried places are empty, if there are such places.
    """
    tokens, carried = query.shape[2], key.shape[2] - query.shape[2]
    block = max(context, _SHORTEST_BLOCK)
    outputs = []
    for start in range(carried, carried + tokens, block):
        first, stop = max(0, start - context + 1), min(start + block, carried + tokens)
        keys_at = torch.arange(first, stop, device=query.device)
        mask = None
        if missing is not None or stop > context:
            distance = keys_at[start - first :, None] - keys_at
            mask = (distance >= 0) & (distance < context)
        if mask is not None and missing is not None:
            mask = mask & (keys_at >= missing[:, None, None, None])
        # Only distances matter, so each block counts from zero and no angle grows large.
        outputs.append(
            nn.functional.scaled_dot_product_attention(
                _rotate(query[:, :, start - carried : stop - carried], start - first),
                _rotate(key[:, :, first:stop], 0),
                value[:, :, first:stop],
                attn_mask=mask,
                is_causal=mask is None,
            )
        )
    return torch.cat(outputs, dim=2)


def _rotate(x: Tensor, position: int) -> Tensor:
    """Turn each pair of features by an angle in proportion to its token's position."""
    tokens, half = x.shape[2], x.shape[3] // 2
    speeds = _ROTARY_BASE ** (-torch.arange(half, device=x.device) / half)
    angles = torch.arange(position, position + tokens, device=x.device)[:, None] * speeds
    cos, sin, (real, imaginary) = angles.cos(), angles.sin(), x.chunk(2, dim=-1)
    return torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], -1).to(x.dtype)
