"""Pen points, alone or with a window that moves along their text (Graves, 2013)."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch, mask_of
from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import PenPoints
from seqexp.errors import SeqexpError
from seqexp.models.backbone import BackboneFactory, State
from seqexp.settings import Count
from seqexp.tasks.encoders.encoder import Encoder
from seqexp.tasks.plots.pen import draw_window
from seqexp.utils.pictures import middling

_FEATURES = 5
_CONTEXT = 3


class PenEncoder(Encoder):
    reads = PenPoints
    tokenwise = True

    def __init__(self, source: PenPoints, backbone: BackboneFactory) -> None:
        super().__init__()
        self.output_size = _FEATURES * source.stacked

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        points = batch["points"].unflatten(-1, (-1, 3))
        return _features(points).flatten(-2), batch.lengths, None


def _features(points: Tensor) -> Tensor:
    """(..., 3) to (..., 5). Jumps dwarf the moves in a stroke, so both get a scale to suit."""
    moves, pen = points.split([2, 1], dim=-1)
    return torch.cat([moves.asinh(), (10 * moves).asinh() / 2, pen], dim=-1)


class PenAndTextEncoder(Encoder):
    """A further backbone tracks the pen and moves the window. Both are joined to the points."""

    reads = PenPoints
    keeps_length = True

    def __init__(
        self,
        source: PenPoints,
        backbone: BackboneFactory,
        window_components: Count = 3,
        embedding_size: Count = 64,
    ) -> None:
        super().__init__()
        self.tracker = backbone(_FEATURES)
        size = self.tracker.output_size
        self.window = TextWindow(
            size, source.characters, embedding_size, window_components, source.pace
        )
        self.output_size = _FEATURES + size + embedding_size

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        tracking, position = state or (None, None)
        x = _features(batch["points"])
        tracked, _, tracking = self.tracker(x, batch.lengths, tracking)
        read, position = self.window(tracked, batch["text"], batch["text_lengths"], position)
        return torch.cat([x, tracked, read], dim=-1), batch.lengths, (tracking, position)

    def inspect(self, corpus: Corpus, split: str) -> None:
        if split == "train" and corpus.sequences["text"].lengths.max() == 1:
            raise SeqexpError(
                "No training line has text, which task=synthesis needs. Use task=pen."
            )

    def draw(self, corpus: Corpus, folder: Path) -> None:
        line = np.array(middling(corpus.lengths)[:1])
        batch = collate(corpus, Rows.whole(line, corpus.lengths), self.window.context.bias.device)
        tracked, _, _ = self.tracker(_features(batch["points"]), batch.lengths)
        weights, _ = self.window.weights(tracked, batch["text_lengths"], batch["text"].shape[1])
        draw_window(weights[0].cpu().numpy(), corpus.text("text", line[0]), folder / "window.png")


class TextWindow(nn.Module):
    """A mixture of K Gaussians over the characters' positions, each of which only moves forward.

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
