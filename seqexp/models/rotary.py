"""Rotary positions (Su et al., 2021)."""

import torch
from torch import Tensor

BASE = 10_000


class Rotary:
    """Turns each pair of a head's features by an angle in proportion to its token's position.

    One serves a whole forward pass, so that the layers share its table of angles.
    """

    def __init__(self) -> None:
        self._tables: dict[int, Tensor] = {}
        self._matrix: tuple[object, Tensor] | None = None

    def __call__(self, x: Tensor, start: int = 0) -> Tensor:
        """Rotate (B, T, heads, size), whose first token is at the position `start`."""
        stop = start + x.shape[1]
        return _turned(x, self._table(x, stop)[:, start:stop])

    def at(self, x: Tensor, positions: Tensor, longest: int) -> Tensor:
        """Rotate (N, heads, size), whose (N,) positions are less than `longest`."""
        return _turned(x, self._table(x, longest)[:, positions])

    def matrix(self, x: Tensor, position: int) -> Tensor:
        """(size, size), by which a product rotates the (..., size) `x` of one position."""
        size = x.shape[-1]
        if self._matrix is None or self._matrix[0] != (position, size):
            table = self._table(x, 1 << position.bit_length())[:, position]
            self._matrix = (position, size), _turned(torch.eye(size, device=x.device), table)
        return self._matrix[1]

    def _table(self, x: Tensor, tokens: int) -> Tensor:
        """(2, at least `tokens`, 1, size) cosines and signed sines."""
        size = x.shape[-1]
        if size not in self._tables or self._tables[size].shape[1] < tokens:
            half = size // 2
            speeds = BASE ** (-torch.arange(half, device=x.device) / half)
            # In float32, an angle at position 100,000 would be off by 0.004.
            angles = torch.arange(tokens, device=x.device, dtype=torch.float64)[:, None] * speeds
            cos, sin = angles.cos(), angles.sin()
            table = torch.stack([cos, cos, -sin, sin]).to(
                torch.promote_types(x.dtype, speeds.dtype)
            )
            self._tables[size] = table.unflatten(0, (2, 2)).transpose(1, 2).flatten(2)[:, :, None]
        return self._tables[size]


def _turned(x: Tensor, table: Tensor) -> Tensor:
    cos, sin = table
    return (x * cos).addcmul(x.roll(x.shape[-1] // 2, -1), sin).to(x.dtype)
