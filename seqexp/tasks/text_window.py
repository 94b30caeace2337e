"""Graves's attention window, which moves along the text as the pen writes it."""

import math

import torch
from torch import Tensor, nn

from seqexp.batching.batch import mask_of

_CONTEXT = 3


class TextWindow(nn.Module):
    """A mixture of K Gaussians over the characters' places, each of which only moves forward.

    The moves depend on the input alone and not on what the window has read, so one cumulative
    sum gives the positions at all tokens.
    """

    def __init__(
        self, input_size: int, symbols: int, size: int, components: int, pace: float
    ) -> None:
        super().__init__()
        self.components = components
        self.embedding = nn.Embedding(symbols, size)
        self.context = nn.Linear(_CONTEXT * size, size)
        self.controls = nn.Linear(input_size, 3 * components)
        # Starting at the data's mean pace puts the window near the right character from the first.
        with torch.no_grad():
            self.controls.weight *= 0.1
            self.controls.bias.zero_()[:components] = math.log(math.expm1(min(pace, 10)))

    def weights(
        self, x: Tensor, lengths: Tensor, width: int, position: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """(B, T, L) weights on texts of (B,) `lengths`, and the (B, K) position after `x`."""
        move, sharpness, share = self.controls(x).float().chunk(3, dim=-1)
        centre = nn.functional.softplus(move).cumsum(dim=1)
        if position is not None:
            centre = centre + position[:, None]
        distance = centre[..., None] - (torch.arange(width, device=x.device) + 0.5)
        closeness = -nn.functional.softplus(sharpness + 1)[..., None] * distance.square()
        closeness = closeness.masked_fill(~mask_of(lengths, width)[:, None, None], -math.inf)
        weights = (share.softmax(dim=-1)[..., None] * closeness.softmax(dim=-1)).sum(dim=2)
        return weights, centre[:, -1]

    def forward(
        self, x: Tensor, text: Tensor, lengths: Tensor, position: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """What the window reads of the (B, L) text at each token, (B, T, H), and its position."""
        weights, position = self.weights(x, lengths, text.shape[1], position)
        characters = self.embedding(text) * mask_of(lengths, text.shape[1])[..., None]
        neighbours = nn.functional.pad(characters, (0, 0, 1, 1)).unfold(1, _CONTEXT, 1)
        return weights @ self.context(neighbours.flatten(2)), position
