"""Noise for frames in training, seeded by sequence and frame so that batching cannot change it."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from seqexp.batching.batch import Batch
from seqexp.data.kinds import Frames
from seqexp.errors import SeqexpError
from seqexp.settings import Count, Natural, NonNegative, Share


@dataclass(frozen=True)
class Masking:
    """Zeroes bands of features and spans of frames, in every token that stacks those frames.

    Attributes:
        bands: How many bands of features to mask in each sequence.
        band_share: The most of the features that one band covers.
        span_frames: The most frames that one span covers.
        span_every: One span is masked in each stretch of this many frames.
    """

    bands: Natural = 0
    band_share: Share = 0.0
    span_frames: Natural = 0
    span_every: Count = 50

    def kept(self, batch: Batch, source: Frames) -> dict[str, np.ndarray]:
        """Masks of what stays, which broadcast to (B, T, stacked frames, features)."""
        masks = {}
        if self.bands:
            size = source.size // source.stacked
            random = batch.random("bands", np.arange(self.bands))[:, :, None]
            hidden = _within(np.arange(size), random, size, round(self.band_share * size))
            masks["bands"] = (hidden.sum(axis=1) == 0)[:, None, None, :]
        if self.span_frames:
            count = (batch.width - 1) * source.stride + source.stacked
            index = batch.rows.start[:, None] * source.stride + np.arange(count)
            stretch, offset = np.divmod(index, self.span_every)
            random = batch.random("spans", stretch)
            hidden = _within(offset, random, self.span_every, self.span_frames)
            kept = sliding_window_view(~hidden, source.stacked, axis=1)[:, :: source.stride]
            masks["spans"] = kept[..., None].copy()
        return masks


def _within(index: np.ndarray, random: np.ndarray, size: int, widest: int) -> np.ndarray:
    """Whether each index lies in the interval of `range(size)` that `random` picks."""
    rest, width = np.divmod(random, min(widest, size) + 1)
    start = rest % (size - width + 1)
    return (start <= index) & (index < start + width)


@dataclass(frozen=True)
class Warping:
    """Perturbs speed and frequency, by reading the frames at shifted positions.

    A sequence keeps its number of tokens. Each frame is read from up to `frames` later, and that
    lead changes steadily from one random value to the next, so speech is faster in some stretches
    and slower in others.

    Attributes:
        frames: The greatest lead. So many of a token's stacked frames serve only to be read from.
        every: The frames between random leads. Speed changes by `frames / every` at most.
        features: The most that a sequence's features are shifted up or down, as a share of their
            number. The shift is greatest in the middle, and nothing at either end.
    """

    frames: Natural = 0
    every: Count = 50
    features: NonNegative = 0.0

    def __post_init__(self) -> None:
        if self.frames > self.every:
            raise SeqexpError(
                f"frames={self.frames} is more than every={self.every}, so time could run "
                "backwards. Speed changes by up to frames / every."
            )
        if self.features > 1 / np.pi:
            raise SeqexpError(
                f"features={self.features} would make frequency run backwards at one end. It is a "
                "share of the features, such as 0.06, and at most 0.31."
            )

    def positions(self, batch: Batch, source: Frames) -> dict[str, np.ndarray]:
        """Where to read: (B, T, K) among each token's stacked frames, and (B, F) among features."""
        found = {}
        if self.frames:
            in_token = np.arange(source.stacked - self.frames)
            index = (batch.positions * source.stride)[:, :, None] + in_token
            stretch, offset = np.divmod(index.reshape(len(batch), -1), self.every)
            before, after = self._lead(batch, stretch), self._lead(batch, stretch + 1)
            lead = before + (after - before) * offset / self.every
            found["time"] = (in_token + lead.reshape(index.shape)).astype(np.float32)
        if self.features and source.spectral:
            size = source.size // source.stacked
            shift = (batch.random("shift", np.zeros(1)) / (1 << 30) - 1) * self.features * size
            moved = np.arange(size) + shift * np.sin(np.linspace(0, np.pi, size))
            found["features"] = moved.clip(0, size - 1).astype(np.float32)
        return found

    def _lead(self, batch: Batch, stretch: np.ndarray) -> np.ndarray:
        """The lead at the start of each stretch. The first is 0, so that no frame is skipped."""
        return batch.random("leads", stretch) / (1 << 31) * self.frames * (stretch > 0)


def interpolated(values: Tensor, positions: Tensor) -> Tensor:
    """(..., K, F) linear interpolation among the rows of (..., N, F) `values`, at (..., K)."""
    distance = positions[..., None] - torch.arange(values.shape[-2], device=values.device)
    return (1 - distance.abs()).clamp(min=0) @ values
