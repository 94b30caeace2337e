"""A causal transformer with rotary positions, whose attention reaches a fixed distance back."""

import torch
from torch import Tensor, nn

from seqexp.errors import SeqexpError
from seqexp.models.backbone import Backbone, State
from seqexp.models.dropout import Dropout
from seqexp.settings import Count, Share

_SHORTEST_BLOCK = 128
_ROTARY_BASE = 10_000


class Transformer(Backbone):
    """In each layer a token attends to the last `context` tokens, itself included.

    That holds under every strategy. The state is each layer's last `context - 1` keys and values,
    and how many of those places are filled.
    """

    merges_windows = True

    def __init__(
        self,
        input_size: int,
        hidden_size: Count = 128,
        num_layers: Count = 2,
        dropout: Share = 0.0,
        heads: Count = 4,
        context: Count = 64,
    ) -> None:
        super().__init__()
        if hidden_size % (2 * heads):
            raise SeqexpError(
                f"model.hidden_size={hidden_size} must be a multiple of twice model.heads={heads}."
            )
        self.embed = nn.Linear(input_size, hidden_size)
        self.layers = nn.ModuleList(
            _Layer(hidden_size, heads, context, dropout) for _ in range(num_layers)
        )
        self.norm, self.dropout = nn.LayerNorm(hidden_size), Dropout(dropout)
        self.kept, self.output_size = context - 1, hidden_size

    def forward(
        self, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[Tensor, Tensor, State]:
        filled, pasts = state or (torch.zeros_like(lengths), [None] * len(self.layers))
        missing = None if state is None else self.kept - filled
        x, after = self.embed(x), []
        for layer, past in zip(self.layers, pasts, strict=True):
            x, seen = layer(x, past, missing)
            last = seen[:, max(0, seen.shape[1] - self.kept) :]
            after.append(nn.functional.pad(last, (0, 0, self.kept - last.shape[1], 0)))
        return self.dropout(self.norm(x)), lengths, ((filled + lengths).clamp(max=self.kept), after)


class _Layer(nn.Module):
    def __init__(self, size: int, heads: int, context: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.context = heads, context
        self.project = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 3 * size))
        self.merge = nn.Linear(size, size)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(size), nn.Linear(size, 4 * size), nn.GELU(), nn.Linear(4 * size, size)
        )
        self.dropout = Dropout(dropout)

    def forward(
        self, x: Tensor, past: Tensor | None, missing: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The output, and the keys and values side by side, the past ones first."""
        query, seen = self.project(x).split([x.shape[2], 2 * x.shape[2]], dim=-1)
        if past is not None:
            seen = torch.cat([past.to(seen.dtype), seen], dim=1)
        query, key, value = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in (query, *seen.chunk(2, -1))
        )
        attended = attend(query, key, value, missing, self.context)
        x = x + self.dropout(self.merge(attended.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.feed_forward(x)), seen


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
