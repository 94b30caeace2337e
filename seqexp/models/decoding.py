"""Sequences that grow by one token at each call, as when a model writes."""

from copy import copy
from typing import Any

import torch
from torch import Tensor, nn

from seqexp.models.rotary import Rotary
from seqexp.models.sequences import PaddedSequences


class KeyCache:
    """One layer's keys and values, as (2, B, heads, slots, size). A key is rotated only once.

    Under a context the slots are a ring, in which the newest token replaces the oldest.

    Args:
        seen: (B, S, 2H) the keys and values so far, as `Attention.back` carries them.
    """

    def __init__(self, seen: Tensor, heads: int, context: int | None, rotary: Rotary) -> None:
        key, value = seen.unflatten(-1, (2, heads, -1)).unbind(2)
        self._slots = torch.stack([rotary(key), value]).transpose(2, 3)
        self._count, self._context, self._rotary = seen.shape[1], context, rotary

    def __getitem__(self, rows: Tensor) -> "KeyCache":
        chosen = copy(self)
        chosen._slots = self._slots[:, rows]
        return chosen

    def attend(self, projected: Tensor) -> Tensor:
        """Add the next token's (B, 1, 3H) query, key and value, and give its (B, 1, H) output."""
        _, rows, heads, room, size = self._slots.shape
        if self._count == room != self._context:
            more = (
                max(room, 64) if self._context is None else min(max(room, 64), self._context - room)
            )
            self._slots = nn.functional.pad(self._slots, (0, 0, 0, more))
            room += more
        parts = projected.view(rows, 3, heads, size)
        parts[:, :2] @= self._rotary.matrix(parts, self._count)
        self._slots[:, :, :, self._count % room] = parts[:, 1:].transpose(0, 1)
        self._count += 1
        key, value = self._slots[:, :, :, : self._count]
        attended = nn.functional.scaled_dot_product_attention(parts[:, 0, :, None], key, value)
        return attended.view(rows, 1, -1)


class NextTokens(PaddedSequences):
    """(B, 1) tokens of rows that have one length so far, without gradients.

    Attention turns its `past` into a `KeyCache`, which it then changes in place.
    """

    def attend(
        self, projected: Tensor, past: Any, missing: Tensor | None,
        heads: int, context: int | None,
    ) -> tuple[Tensor, Any]:  # fmt: skip
        if not isinstance(past, KeyCache):
            assert missing is not None
            past = KeyCache(past[:, int(missing[0]) :], heads, context, self.rotary)
        return past.attend(projected), past

    def filled_after(self, filled: Tensor | None, context: int | None) -> None:
        """Each cache counts for itself."""
