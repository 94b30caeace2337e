"""Self-attention with rotary positions (Su et al., 2021): causal over carried keys, or two-way."""

from typing import Any

import torch
from torch import Tensor, nn

from seqexp.errors import SeqexpError

_SHORTEST_BLOCK, _LONGEST_MASKED_BLOCK = 128, 1024
_ROTARY_BASE = 10_000


def check_heads(size: int, heads: int) -> None:
    if size % (2 * heads):
        raise SeqexpError(
            f"model.hidden_size={size} must be a multiple of twice model.heads={heads}."
        )


def cache_shape(size: int, context: int | None) -> torch.Size:
    """One row's carried keys and values, for `Backbone.state_shapes`."""
    return torch.Size([-1 if context is None else context - 1, 2 * size])


def trim_caches(
    pasts: list[Any], filled: Tensor | None, context: int | None
) -> tuple[list[Any], Tensor | None]:
    """Each layer's `past` for `attend_back`, and the (B,) `missing` that they share.

    Each row of the (B, S, 2H) caches holds keys and values in its last (B,) `filled` slots.
    """
    if filled is None:
        return pasts, None
    if context is None:
        # This waits for the device. Without it, lanes would keep ended sequences' slots for ever.
        used = max(filled.tolist(), default=0)
        pasts = [past[:, past.shape[1] - used :] for past in pasts]
    return pasts, pasts[0].shape[1] - filled


def filled_after(filled: Tensor | None, lengths: Tensor, context: int | None) -> Tensor:
    """The (B,) slots of a cache that are filled after so many more tokens."""
    filled = lengths.clone() if filled is None else filled + lengths
    return filled if context is None else filled.clamp(max=context - 1)


def attend_back(
    projected: Tensor, past: Tensor | None, missing: Tensor | None, heads: int, context: int | None
) -> tuple[Tensor, Tensor]:
    """Each token attends to the last `context` tokens, itself included, or with None to them all.

    Gives the (B, T, H) output, and the next call's `past`.

    Args:
        projected: (B, T, 3H) queries, keys and values, side by side.
        past: (B, context - 1, 2H) the keys and values before them, if any are carried. Without
            a context it has any length, and grows by T.
        missing: (B,) how many of the first slots in `past` are empty.
    """
    attended, seen = attend_with_past(projected, past, missing, heads, context)
    if context is None:
        return attended, seen
    kept = context - 1
    last = seen[:, max(0, seen.shape[1] - kept) :]
    return attended, nn.functional.pad(last, (0, 0, kept - last.shape[1], 0))


def attend_with_past(
    projected: Tensor, past: Tensor | None, missing: Tensor | None, heads: int, context: int | None
) -> tuple[Tensor, Tensor]:
    """The output of `attend_back`, and all the keys and values that it read."""
    size = projected.shape[2] // 3
    query, seen = projected.split([size, 2 * size], dim=-1)
    if past is not None:
        seen = torch.cat([past.to(seen.dtype), seen], dim=1)
    query, key, value = (_by_head(part, heads) for part in (query, *seen.chunk(2, -1)))
    attended = attend(query, key, value, missing, context or seen.shape[1])
    return attended.transpose(1, 2).flatten(2), seen


def attend_around(projected: Tensor, real: Tensor, heads: int, context: int | None) -> Tensor:
    """Each token attends to all the (B, T) `real` ones, or to those less than `context` away.

    From (B, T, 3H) queries, keys and values, side by side, to (B, T, H).
    """
    query, key, value = (_by_head(part, heads) for part in projected.chunk(3, dim=-1))
    tokens = real.shape[1]
    reach = tokens if context is None else context
    block = max(reach, _SHORTEST_BLOCK)
    outputs = []
    for start in range(0, tokens, block):
        first, stop = max(0, start - reach + 1), min(start + block + reach - 1, tokens)
        mask = real[:, None, None, first:stop]
        if reach < tokens:
            keys_at = torch.arange(first, stop, device=real.device)
            distance = (keys_at[start - first :][:block, None] - keys_at).abs()
            # Padding attends to itself, since a token that attends to nothing may give NaN.
            mask = mask & (distance < reach) | (distance == 0)
        outputs.append(
            nn.functional.scaled_dot_product_attention(
                _rotate(query[:, :, start : start + block], start - first),
                _rotate(key[:, :, first:stop], 0),
                value[:, :, first:stop],
                attn_mask=mask,
            )
        )
    return torch.cat(outputs, dim=2).transpose(1, 2).flatten(2)


def _by_head(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def attend(
    query: Tensor, key: Tensor, value: Tensor, missing: Tensor | None, context: int
) -> Tensor:
    """(B, heads, T, size) outputs, in memory that grows with T and not with its square.

    Args:
        query: (B, heads, T, size), not yet rotated.
        key: (B, heads, carried + T, size), not yet rotated.
        value: The same shape as `key`.
        missing: (B,) how many of the carried slots are empty, if any are carried.
    """
    tokens, carried = query.shape[2], key.shape[2] - query.shape[2]
    block = max(context, _SHORTEST_BLOCK)
    if missing is not None:
        block = min(block, _LONGEST_MASKED_BLOCK)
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
    cos, sin = angles.cos(), angles.sin()
    real, imaginary = x.chunk(2, dim=-1)
    return torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], -1).to(x.dtype)
