"""Frames as they come, with masking augmentation in the manner of SpecAugment."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from seqexp.batching.batch import Batch, HostWork
from seqexp.data.kinds import Frames
from seqexp.models.backbone import BackboneFactory, State
from seqexp.models.dropout import Dropout
from seqexp.settings import Count, Natural, Share
from seqexp.tasks.encoders.encoder import Encoder


@dataclass(frozen=True)
class Masking:
    """Zeroes bands of features and spans of frames.

    The masks are drawn for the sequence's own frames, so they are the same in every window,
    and a masked frame is masked in every token into which it is stacked.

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
            stretch, place = np.divmod(index, self.span_every)
            hidden = _within(
                place, batch.random("spans", stretch), self.span_every, self.span_frames
            )
            kept = sliding_window_view(~hidden, source.stacked, axis=1)[:, :: source.stride]
            masks["spans"] = kept[..., None].copy()
        return masks


def _within(place: np.ndarray, random: np.ndarray, size: int, widest: int) -> np.ndarray:
    """Whether each place lies in the interval of `range(size)` that `random` picks."""
    rest, width = np.divmod(random, min(widest, size) + 1)
    start = rest % (size - width + 1)
    return (start <= place) & (place < start + width)


class FrameEncoder(Encoder):
    """The settings are described in `conf/encoder/frames.yaml`."""

    reads = Frames
    inline = True

    def __init__(
        self,
        source: Frames,
        backbone: BackboneFactory,
        masking: Masking = Masking(),
        dropout: Share = 0.0,
    ) -> None:
        super().__init__()
        self.source, self.masking, self.dropout = source, masking, Dropout(dropout)
        self.output_size = source.size

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        frames = batch["frames"]
        for mask in batch.derived(self._masks).values() if self.training else ():
            frames = (frames.unflatten(-1, (self.source.stacked, -1)) * mask).flatten(-2)
        return self.dropout(frames), batch.lengths, None

    def forward_host_work(self) -> list[HostWork]:
        return [self._masks]

    def _masks(self, batch: Batch) -> dict[str, np.ndarray]:
        return self.masking.kept(batch, self.source)
