"""Self-attention with rotary positions: causal over carried keys, or two-way."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from seqexp.errors import SeqexpError
from seqexp.models.kernels.attention import attend
from seqexp.models.rotary import Rotary


@dataclass(frozen=True)
class Attention:
    """One layer's settings, with the `rotary` table that its forward pass shares."""

    heads: int
    context: int | None
    rotary: Rotary

    def back(
        self, projected: Tensor, past: Tensor | None, missing: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Each token attends to the last `context` tokens, itself included, or with None to all.

        Gives the (B, T, H) output, and all the keys and values that it read.

        Args:
            projected: (B, T, 3H) queries, keys and values, side by side.
            past: (B, context - 1, 2H) the keys and values before them, if any are carried. Without
                a context it has any length.
            missing: (B,) how many of the first slots in `past` are empty.
        """
        size = projected.shape[2] // 3
        if past is None or missing is None:
            return self._attend(projected.chunk(3, -1), None, causal=True), projected[..., size:]
        query, seen = projected.split([size, 2 * size], dim=-1)
        seen = torch.cat([past.to(seen.dtype), seen], dim=1)
        real = torch.arange(seen.shape[1], device=seen.device) >= missing[:, None]
        return self._attend([query, *seen.chunk(2, -1)], real, causal=True), seen

    def next_past(self, seen: Tensor) -> Tensor:
        """The `past` of the call after the one that read these (B, S, 2H) keys and values."""
        if self.context is None:
            return seen
        kept = self.context - 1
        last = seen[:, max(0, seen.shape[1] - kept) :]
        return nn.functional.pad(last, (0, 0, kept - last.shape[1], 0))

    def around(self, projected: Tensor, real: Tensor) -> Tensor:
        """Each token attends to all the (B, T) `real` ones, or to those less than `context` away.

        From (B, T, 3H) queries, keys and values, side by side, to (B, T, H).
        """
        return self._attend(projected.chunk(3, -1), real, causal=False)

    def _attend(self, parts: Sequence[Tensor], real: Tensor | None, causal: bool) -> Tensor:
        query, key, value = (x.unflatten(-1, (self.heads, -1)) for x in parts)
        query = self.rotary(query, start=key.shape[1] - query.shape[1])
        return attend(query, self.rotary(key), value, real, self.context, causal).flatten(2)


def check_heads(size: int, heads: int) -> None:
    if size % (2 * heads):
        raise SeqexpError(
            f"model.hidden_size={size} must be a multiple of twice model.heads={heads}."
        )


def cache_shape(size: int, context: int | None) -> torch.Size:
    """One row's carried keys and values, for `Backbone.state_shapes`."""
    return torch.Size([-1 if context is None else context - 1, 2 * size])
