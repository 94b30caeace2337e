"""Frames: augmented in training, and then stacked or passed through a convolutional front end."""

from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from seqexp.batching.batch import Batch, HostWork
from seqexp.data.kinds import Frames
from seqexp.errors import SeqexpError
from seqexp.models.backbone import BackboneFactory, State
from seqexp.models.dropout import Dropout
from seqexp.settings import Natural, Share
from seqexp.tasks.encoders.augmentation import Masking, Warping, interpolated
from seqexp.tasks.encoders.encoder import Encoder

_REACH = 7
"""The frames, and features, that two convolutions of size 3 and stride 2 take for one output."""


class FrameEncoder(Encoder):
    """The settings are described in `conf/encoder/frames.yaml`."""

    reads = Frames
    tokenwise = True

    def __init__(
        self,
        source: Frames,
        backbone: BackboneFactory,
        masking: Masking = Masking(),
        dropout: Share = 0.0,
        warping: Warping = Warping(),
        channels: Natural = 0,
    ) -> None:
        super().__init__()
        features = source.size // source.stacked
        stacked = source.stacked - warping.frames
        needed = source.stride
        if channels:
            # The convolutions read 7, 11, 15 or more frames, which must reach the next token.
            needed = max(_REACH, needed + (_REACH - needed) % 4)
        if stacked < needed:
            raise SeqexpError(
                f"A token needs {needed} frames, and {warping.frames} more for warping.frames, but "
                f"it has {source.stacked}. Set dataset.lookahead={needed + warping.frames - 1}."
            )
        self.source, self.masking, self.warping = source, masking, warping
        self.used = replace(source, size=stacked * features, stacked=stacked)
        self.dropout = Dropout(dropout)
        self.front_end = FrontEnd(stacked, features, channels) if channels else None
        self.output_size = self.front_end.output_size if self.front_end else self.used.size

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        frames = batch["frames"].unflatten(-1, (self.source.stacked, -1))
        noise = batch.derived(self._noise) if self.training else {}
        if "time" in noise:
            frames = interpolated(frames, noise["time"])
        frames = frames[:, :, : self.used.stacked]
        if "features" in noise:
            by_feature = interpolated(frames.flatten(1, 2).mT, noise["features"])
            frames = by_feature.mT.reshape(frames.shape)
        for mask in ("bands", "spans"):
            if mask in noise:
                frames = frames * noise[mask]
        x = self.front_end(frames) if self.front_end else frames.flatten(-2)
        return self.dropout(x), batch.lengths, None

    def forward_host_work(self) -> list[HostWork]:
        return [self._noise]

    def _noise(self, batch: Batch) -> dict[str, np.ndarray]:
        return self.warping.positions(batch, self.source) | self.masking.kept(batch, self.used)


class FrontEnd(nn.Module):
    """Two convolutions of size 3 and stride 2 over each token's frames and features.

    With 7 frames in a token and a stride of 4, that is the usual subsampling of a whole utterance
    by 4. Taken token by token it needs no state, and padding and windows cannot change it.
    """

    def __init__(self, stacked: int, features: int, channels: int) -> None:
        super().__init__()
        if features < _REACH:
            raise SeqexpError(
                f"The convolutional front end needs {_REACH} features or more in a frame, and the "
                f"data has {features}. Set channels to 0."
            )
        self.first = nn.Conv2d(1, channels, 3, 2)
        self.second = nn.Conv2d(channels, channels, 3, 2)
        for layer in (self.first, self.second):
            # PyTorch's default shrinks the signal until the biases drown it, and CTC then stalls.
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.get_parameter("bias"))
        self.output_size = channels * ((stacked - 3) // 4) * ((features - 3) // 4)

    def forward(self, frames: Tensor) -> Tensor:
        """(B, T, K, F) to (B, T, D)."""
        # A CPU is much faster with the channels last.
        x = frames.flatten(0, 1)[..., None].permute(0, 3, 1, 2)
        x = self.second(self.first(x).relu()).relu()
        return x.permute(0, 2, 3, 1).reshape(*frames.shape[:2], -1)
